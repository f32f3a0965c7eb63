"""Arrays of rows: counting, padding, and loops over them inside a kernel."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

CELLS = 2**21  # values in the largest intermediate array: small enough to stay in a CPU's cache


def count_rows(data: Any, axis: int = 0) -> int:
    return jax.tree.leaves(data)[0].shape[axis]


def count_cells(tree: Any) -> int:
    return sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(tree))


def with_rows(data: Any, rows: int) -> Any:
    """The shapes of `data`, if it had this many rows."""
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype), data)


def round_up(rows: int) -> int:
    """The next of four sizes an octave, for work that cannot be cut into chunks.

    >>> [round_up(rows) for rows in (3, 100, 112, 113)]
    [4, 112, 112, 128]
    """
    step = 2 ** max(rows.bit_length() - 3, 2)
    return step * math.ceil(rows / step)


def pad(data: Any, size: int, axis: int = 0) -> Any:
    """Repeat the rows up to `size`: unlike zeros, they are sure to be valid inputs."""

    def repeated(array: Any) -> Any:
        rows = array.shape[axis]
        if rows == size or not isinstance(array, np.ndarray):
            return array if rows == size else array.take(np.arange(size) % rows, axis)
        padded = room_for(array, size, axis, np.empty)
        between(padded, 0, rows, axis)[...] = array
        while count := min(rows, size - rows):  # doubling is far quicker than indexing
            between(padded, rows, rows + count, axis)[...] = between(padded, 0, count, axis)
            rows += count
        return padded

    return jax.tree.map(repeated, data)


def room_for(like: Any, rows: int, axis: int = 0, make: Callable = np.zeros) -> np.ndarray:
    """An array that takes no memory until written, aligned so that a CPU device can share it."""
    shape = (*like.shape[:axis], rows, *like.shape[axis + 1 :])
    raw = make(math.prod(shape) * like.dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, like.dtype, raw, offset=-raw.ctypes.data % 64)


def between(array: Any, start: int, stop: int, axis: int = 0) -> Any:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def even_chunk(rows: int, most: int) -> int:
    """The chunk size of at most `most` that covers the rows with the least overlap."""
    return math.ceil(rows / math.ceil(rows / max(most, 1)))


def map_rows(
    function: Callable[[Any], Any], data: Any, chunk: int, axis: int, needed: Any = None
) -> Any:
    """Call `function` on chunks of rows, and join its results along `axis`.

    Chunks past the first `needed` rows are skipped, and give zeros.
    """
    rows = count_rows(data)
    if chunk >= rows:
        return function(data)

    def take(start: Array | int) -> Any:
        return jax.tree.map(lambda part: jax.lax.dynamic_slice_in_dim(part, start, chunk), data)

    def allocate(part: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((*part.shape[:axis], rows, *part.shape[axis + 1 :]), part.dtype)

    def fill(step: Array, joined: Any) -> Any:
        start = jnp.minimum(step * chunk, rows - chunk)  # the last chunk overlaps: no padding
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, start, axis),
            joined,
            function(take(start)),
        )

    function = jax.jit(function)  # so that finding its shapes does not trace it a second time
    empty = jax.tree.map(allocate, jax.eval_shape(function, take(0)))
    return jax.lax.fori_loop(0, -(-(rows if needed is None else needed) // chunk), fill, empty)
