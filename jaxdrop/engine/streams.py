"""Data that is read a chunk at a time: arrays, memory-mapped arrays and iterables of batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxdrop.engine.rows import between, count_rows, with_rows
from jaxdrop.mapped import read

Check = Callable[[str, Any], Any]  # from a name and a batch to the checked batch


class Batches:
    """An iterable of batches, each checked as it is read. `first` is at hand from the start."""

    def __init__(self, name: str, source: Iterable, check: Check) -> None:
        self.name, self.source, self.check = name, source, check
        self.repeatable = not isinstance(source, Iterator)
        rest = self._read()
        self.first = next(rest)
        self._begun: Iterator | None = itertools.chain([self.first], rest)

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return begun or self._read()

    def _read(self) -> Iterator[Any]:
        number = -1
        for number, raw in enumerate(self.source):
            name = f"batch {number} of {self.name}"
            if isinstance(raw, list) and all(getattr(part, "ndim", 0) for part in raw):
                raw = raw[0] if len(raw) == 1 else tuple(raw)  # PyTorch's loaders give lists
            batch = jax.tree.map(np.array, self.check(name, raw))  # the source may refill its own
            ours, first = (
                jax.tree.map(lambda part: list(part.shape[1:]), each)
                for each in (batch, getattr(self, "first", batch))
            )
            if ours != first:
                raise ValueError(f"{name} has rows of shape {ours}, but the first had {first}")
            yield batch
        if number < 0:
            raise ValueError(f"{self.name} must give at least one batch each time it is read")


def is_batched(data: Any) -> bool:
    if isinstance(data, list):  # of rows, unless it holds arrays of rows
        return bool(data) and any(np.ndim(leaf) > 1 for leaf in jax.tree.leaves(data[0]))
    plain = hasattr(data, "shape") or isinstance(data, str | bytes | range)
    return isinstance(data, Iterable) and not plain and jax.tree_util.all_leaves([data])


def as_stream(name: str, data: Any, check: Check) -> Any:
    """The checked arrays, or `Batches` if `data` is an iterable of batches."""
    return Batches(name, data, check) if is_batched(data) else check(name, data)


def known_rows(data: Any, axis: int = 0) -> int | None:
    return None if isinstance(data, Batches) else count_rows(data, axis)


def like(data: Any, rows: int = 1) -> Any:
    """The shapes of this many rows of arrays or of batches."""
    return with_rows(data.first if isinstance(data, Batches) else data, rows)


def chunks(data: Any, size: int, axis: int = 0) -> Iterator[Any]:
    """The rows in order, `size` at a time, as NumPy arrays. The last chunk has what is left."""
    held: list[Any] = []
    room = size
    for batch in data if isinstance(data, Batches) else [data]:
        arrays, structure = jax.tree.flatten(batch)
        arrays, start = list(map(np.asarray, arrays)), 0
        while count := min(room, count_rows(arrays, axis) - start):
            parts = [read(between(array, start, start + count, axis)) for array in arrays]
            held.append(jax.tree.unflatten(structure, parts))
            start, room = start + count, room - count
            if not room:
                yield _joined(held, axis)
                held, room = [], size
    if held:
        yield _joined(held, axis)


def _joined(parts: list[Any], axis: int) -> Any:
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *parts)
