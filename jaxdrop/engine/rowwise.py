"""Run a function of independent rows on chunks of a few fixed sizes.

So another number of rows seldom compiles anew, and only two chunks are in memory at a time.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxdrop.engine import devices
from jaxdrop.engine.rows import CELLS, between, count_cells, count_rows, pad, room_for
from jaxdrop.engine.streams import Batches, chunks, known_rows, like
from jaxdrop.engine.xla import describe, is_traced, kernel

# The large ones are not powers of two, whose strides collide in a CPU's cache.
_SIZES = (1, 2, 8, 32, 128, 520, 2080, 8320, 33_280, 133_120)
# In multiply-adds, measured on a CPU: making one value, and one call from the host.
PER_VALUE, _PER_CALL = 200, 4e7


class Cost(NamedTuple):
    """Of one row, roughly: multiply-adds, and the values that a chunk must hold."""

    work: float
    cells: int


class Footprint(NamedTuple):
    """Of one row in a model: its output's shape, its largest array, and its multiply-adds."""

    shape: tuple[int, ...]
    width: int
    work: float


def footprint(function: Callable, x: Any, *shared: Any) -> Footprint:
    """That of `function(x, *shared)`, which returns one array."""
    many = 2**16  # with this many rows, the arrays that do not grow with them are negligible
    try:
        outputs, largest = describe(function, like(x, many), *shared)
    except (ValueError, TypeError):
        try:  # again, so that the message has the shape that was given
            describe(function, x.first if isinstance(x, Batches) else x, *shared)
        except (ValueError, TypeError) as error:
            if isinstance(x, Batches):
                error.add_note("x was read as batches of rows. For a list of rows, use np.stack.")
            raise error from None
        raise
    width = math.ceil(max(largest, outputs.size) / many)
    return Footprint(outputs.shape[1:], width, count_cells(shared) + PER_VALUE * width)


def chunk_size(rows: int | None, cost: Cost) -> int:
    """The size that covers the rows soonest. Padding that costs less than a call is free.

    >>> [chunk_size(rows, Cost(1e8, 784)) for rows in (1, 100, 600, 10**6)]
    [1, 128, 128, 2080]
    """
    free = _PER_CALL / cost.work
    fitting = [size for size in _SIZES if size * cost.cells <= CELLS] or [1]
    if rows is None:
        return fitting[-1]
    least = max(size for size in fitting if size <= max(free, 1))
    return min(
        (size for size in fitting if size >= least),
        # Larger chunks share more work, such as the gathering of weights.
        key=lambda size: math.ceil(rows / size) * (size + free) * size**-0.12,
    )


def rowwise(*axes: int, out_axes: Any = 0, ndim: int = 1) -> Callable[[Callable], Callable]:
    """Compile a function whose first arguments have rows on these `axes`.

    Its results have them on `out_axes`, which can be a prefix of their tree. A first argument
    with fewer than `ndim` axes is a single row. The compiled function also takes a `mesh`, and a
    `cost`, which by default is that of reading the rows.
    """

    def decorate(function: Callable) -> Callable:
        @kernel
        @functools.wraps(function)
        def run(mesh: Mesh | None, *arguments: Any) -> Any:
            if mesh is None:
                return function(*arguments)
            return devices.over_rows(function, mesh, axes, out_axes, *arguments)

        @devices.takes_mesh
        @functools.wraps(function)
        def call(*arguments: Any, cost: Cost | None = None, mesh: Mesh | None = None) -> Any:
            if getattr(arguments[0], "ndim", ndim) < ndim:
                return run(None, *arguments)
            if is_traced():
                if isinstance(arguments[0], Batches):
                    raise ValueError("under jit, vmap or grad, x must be an array, not batches")
                return run(mesh, *arguments)
            data, shared = arguments[: len(axes)], devices.place(arguments[len(axes) :], mesh)
            rows, shards = known_rows(data[0], axes[0]), devices.count_shards(mesh)
            if cost is None:
                cells = count_cells(data[0]) // count_rows(data[0], axes[0])
                cost = Cost(PER_VALUE * (cells + 8), cells)
            size = shards * chunk_size(rows and math.ceil(rows / shards), cost)

            def on_chunk(*chunk: Any) -> Any:
                placed = map(devices.place, chunk, itertools.repeat(mesh), axes)
                return run(mesh, *placed, *shared)

            if rows == size and mesh is None:
                return jax.block_until_ready(on_chunk(*data))  # the caller may reuse its buffer
            return jax.device_put(in_chunks(on_chunk, data, size, axes, out_axes))

        return call

    return decorate


def in_chunks(
    function: Callable, data: Sequence[Any], size: int, axes: Sequence[int], out_axes: Any = 0
) -> Any:
    """`function(*data)` in NumPy arrays, from calls that all have `size` rows."""
    rows = known_rows(data[0], axes[0])
    results = one_ahead(
        (count_rows(chunk[0], axes[0]), function(*map(pad, chunk, itertools.repeat(size), axes)))
        for chunk in _side_by_side(data, size, axes)
    )
    if rows is None:
        waiting = [(count, jax.device_get(result)) for count, result in results][::-1]
        rows = sum(count for count, _ in waiting)
        results = (waiting.pop() for _ in range(len(waiting)))

    start = 0
    for count, result in results:
        parts, structure = jax.tree.flatten(result)
        if not start:
            places = jax.tree.leaves(jax.tree.broadcast(out_axes, result))
            wholes = [
                room_for(part, rows, axis, np.empty)
                for part, axis in zip(parts, places, strict=True)
            ]
        for whole, part, axis in zip(wholes, parts, places, strict=True):
            between(whole, start, start + count, axis)[...] = between(
                np.asarray(part), 0, count, axis
            )
        start += count
    return jax.tree.unflatten(structure, wholes)


def _side_by_side(data: Sequence[Any], size: int, axes: Sequence[int]) -> Iterator[list[Any]]:
    """A chunk of each argument. One without arrays, such as None, stays as it is."""
    filled = [index for index, part in enumerate(data) if jax.tree.leaves(part)]
    for parts in itertools.zip_longest(*(chunks(data[i], size, axes[i]) for i in filled)):
        found = dict(zip(filled, parts, strict=True))
        if len({part is not None and count_rows(part, axes[i]) for i, part in found.items()}) > 1:
            raise ValueError("y must have as many rows as the batches of x have together")
        yield [found.get(index, part) for index, part in enumerate(data)]


def one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Start each call before reading the last one's result, so the device does not wait."""
    return (item for item, _ in itertools.pairwise(itertools.chain(items, [None])))
