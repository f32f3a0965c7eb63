"""Data that is read a chunk at a time: arrays, memory-mapped arrays and iterables of batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdrop.checks import Shape
from jaxdrop.runner.programs import is_traced

Check = Callable[[str, PyTree], PyTree]  # It takes a name and a batch, and returns the batch.


class Batches:
    """An iterable of batches, each checked as it is read. `first` is at hand from the start."""

    def __init__(self, name: str, source: Iterable[PyTree], check: Check) -> None:
        if is_traced():
            raise ValueError(f"under jit, vmap or grad, {name} must be arrays, not batches")
        self.name, self.source, self.check = name, source, check
        self.repeatable = not isinstance(source, Iterator)
        rest = self._read()
        self.first = next(rest)
        self._begun: Iterator[PyTree] | None = itertools.chain([self.first], rest)

    def __iter__(self) -> Iterator[PyTree]:
        begun, self._begun = self._begun, None
        return begun or self._read()

    def _read(self) -> Iterator[PyTree]:
        number = -1
        for number, batch in enumerate(self.source):
            if isinstance(batch, list) and all(map(_holds_rows, batch)):
                batch = batch[0] if len(batch) == 1 else tuple(batch)  # PyTorch's loaders do this.
            checked = self.check(f"batch {number} of {self.name}", batch)
            yield jax.tree.map(np.array, checked)  # The source may fill its buffer again.
        if number < 0:
            raise ValueError(f"{self.name} must give at least one batch each time it is read")


def is_batched(data: object) -> bool:
    """Return whether `data` is an iterable of batches, and not an array or a pytree of arrays."""
    if isinstance(data, list):  # A list of vectors is a list of rows.
        first = jax.tree.leaves(data[:1])
        return any(isinstance(leaf, Mapping) or np.ndim(leaf) > 1 for leaf in first)
    whole = hasattr(data, "shape") or isinstance(data, str | bytes | range | Mapping)
    return isinstance(data, Iterable) and not whole and jax.tree_util.all_leaves([data])


def as_stream(name: str, data: PyTree, check: Check) -> PyTree | Batches:
    """Return the checked arrays, or `Batches` if `data` is an iterable of batches."""
    return Batches(name, data, check) if is_batched(data) else check(name, data)


def count_rows(data: PyTree) -> int:
    return len(jax.tree.leaves(data)[0])


def known_rows(data: PyTree | Batches) -> int | None:
    """Return the number of rows, or None for batches, which would have to be read for that."""
    return None if isinstance(data, Batches) else count_rows(data)


def first_batch(data: PyTree | Batches) -> PyTree:
    return data.first if isinstance(data, Batches) else data


def row_shapes(batch: PyTree) -> tuple[Shape, ...]:
    return tuple(array.shape[1:] for array in jax.tree.leaves(batch))


def with_rows(batch: PyTree, rows: int) -> PyTree:
    """Return the shapes and dtypes that `batch` would have with this many rows."""
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype), batch)


def take_rows(batch: PyTree, chosen: slice | np.ndarray | jax.Array) -> PyTree:
    return jax.tree.map(lambda array: array[chosen], batch)


def chunks(batches: Iterable[PyTree], size: int) -> Iterator[PyTree]:
    """Yield the rows in order, `size` at a time, as NumPy arrays.

    A chunk is shorter where the rows end, or where their shape changes.
    """
    for _, alike in itertools.groupby(batches, row_shapes):
        parts, room = [], size
        for batch in alike:
            batch, start = jax.tree.map(np.asarray, batch), 0
            while count := min(room, count_rows(batch) - start):
                parts.append(take_rows(batch, slice(start, start + count)))
                start, room = start + count, room - count
                if not room:
                    yield _concatenate(parts)
                    parts, room = [], size
        if parts:
            yield _concatenate(parts)


def side_by_side(x: Batches, others: PyTree) -> Iterator[tuple[PyTree, ...]]:
    """Yield each batch of `x` with its rows of the `others`, which are whole arrays."""
    lengths, stop = set(map(len, jax.tree.leaves(others))), 0
    for batch in x:
        start, stop = stop, stop + count_rows(batch)
        if any(length < stop for length in lengths):
            break
        yield batch, *take_rows(others, slice(start, stop))
    if lengths - {stop}:
        raise ValueError("y must have as many rows as the batches of x have together")


def _concatenate(parts: list[PyTree]) -> PyTree:
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _holds_rows(part: object) -> bool:
    return isinstance(part, Mapping) or getattr(part, "ndim", 0) > 0
