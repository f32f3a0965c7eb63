"""Reading memory-mapped arrays without keeping the pages that were read."""

import mmap
from collections.abc import Iterator

import numpy as np

_WINDOW, _HUGE_PAGE = 2**24, 2**21  # bytes


def windows(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The first row's number and the rows, of slices of a few megabytes."""
    rows = max(_WINDOW // array[:1].nbytes, 1)
    for start in range(0, len(array), rows):
        yield start, array[start : start + rows]
        _release(array[start : start + rows])


def take(array: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Copy `array[rows]` to `out`. A file is read from front to back."""
    if _mapping(array) is not None:
        order = rows.argsort()
        rows = rows[order]
        for start, window in windows(array):
            inside = slice(*rows.searchsorted([start, start + len(window)]))
            out[order[inside]] = window[rows[inside] - start]
    elif array.flags.c_contiguous:  # or `take` would first copy all of it
        array.take(rows, 0, out, mode="clip")  # the only mode that needs no buffer
    else:
        out[...] = array[rows]


def read(view: np.ndarray) -> np.ndarray:
    """The view itself or, if it is of a file, a copy."""
    if _mapping(view) is None:
        return view
    copy = np.array(view)
    _release(view)
    return copy


def _release(view: np.ndarray) -> None:
    """Give the pages under a view of a file back. They are read again if they are needed."""
    if (mapping := _mapping(view)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        start, stop = (address - origin for address in np.lib.array_utils.byte_bounds(view))
        start -= start % _HUGE_PAGE  # reading also maps the pages around
        mapping.madvise(mmap.MADV_DONTNEED, start, stop - start)


def _mapping(array: np.ndarray) -> mmap.mmap | None:
    while isinstance(array.base, np.ndarray):
        array = array.base
    # In copy-on-write mode, the pages may hold changes that the file does not.
    shared = isinstance(array, np.memmap) and array.mode != "c"
    return array.base if shared and isinstance(array.base, mmap.mmap) else None
