"""Run a function of independent rows on chunks of a few fixed sizes.

So another number of rows seldom compiles anew, and only two chunks are in memory at a time.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxdrop.engine import devices
from jaxdrop.engine.costs import PER_VALUE, Cost, chunk_size
from jaxdrop.engine.rows import between, count_cells, count_rows, pad, room_for
from jaxdrop.engine.streams import Batches, chunks, known_rows
from jaxdrop.engine.xla import is_traced, kernel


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
            real = between(np.asarray(part), 0, count, axis)
            between(whole, start, start + count, axis)[...] = real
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
