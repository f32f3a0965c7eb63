"""Run a function of independent rows on chunks of a few fixed sizes.

So another number of rows seldom compiles anything, and only two chunks are in memory at a time.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from jaxdrop.checks import AnyArray, Shape
from jaxdrop.runner import devices, streams
from jaxdrop.runner.compiling import compiled
from jaxdrop.runner.programs import is_traced
from jaxdrop.runner.streams import Batches, count_rows

CELLS = 2**21  # An intermediate array of this many values stays in a processor's cache.
_FREE_CELLS = 2**17  # Making this many values takes no longer than a call does.
# The large sizes avoid powers of two, whose strides collide in the cache.
_SIZES = (1, 2, 8, 32, 128, 520, 2080)


class Task(NamedTuple):
    """The work on a chunk of rows, which is `function(*settings, *check(*chunk))`.

    Attributes:
        function: A pure function, in which no row's result depends on another row.
        settings: Its first arguments, which all rows share.
        width: How many values of its largest array belong to one row.
        repeats: How often it makes that array.
        check: What the rows go through on the host first.
        skips_padding: Whether `function` takes a last argument that is False at padded rows, and
            spends nothing on those.
    """

    function: Callable[..., PyTree]
    settings: tuple[PyTree, ...]
    width: int
    repeats: float = 1
    check: Callable[..., tuple[PyTree, ...]] = lambda *rows: rows
    skips_padding: bool = False


def chunk_size(rows: int, width: int, repeats: float = 1) -> int:
    """Return the largest size that fits in the cache and wastes little work on padding.

    >>> [chunk_size(rows, width=800, repeats=100) for rows in (1, 100, 600, 10**6)]
    [2, 128, 128, 2080]
    """

    def suits(size: int) -> bool:
        padding = -rows % size
        is_cheap = padding <= rows / 3 or size * width * repeats <= 2 * _FREE_CELLS
        return size == 1 or (size * width <= CELLS and is_cheap)

    return max(filter(suits, _SIZES))


def _size_for(task: Task, rows: int) -> int:
    if not task.skips_padding:
        return chunk_size(rows, task.width, task.repeats)
    largest = chunk_size(10**9, task.width)
    return min(size for size in _SIZES if size >= min(rows, largest))


def _padded(task: Task, rows: tuple[PyTree, ...], size: int) -> tuple[PyTree, ...]:
    real = np.arange(size) < count_rows(rows)
    return (*pad(rows, size), real) if task.skips_padding else pad(rows, size)


def round_up(rows: int) -> int:
    """Return the next of four sizes in each octave, for work that cannot be cut into chunks.

    >>> [round_up(rows) for rows in (3, 100, 112, 113)]
    [4, 112, 112, 128]
    """
    step = 2 ** max(rows.bit_length() - 3, 2)
    return step * math.ceil(rows / step)


def pad(rows: PyTree, size: int) -> PyTree:
    """Repeat the rows until there are `size`. Unlike zeros, they are sure to be valid inputs."""
    count = count_rows(rows)
    return rows if count == size else streams.take_rows(rows, np.arange(size) % count)


@devices.takes_mesh
def run(
    plan: Callable[[PyTree], Task],
    x: PyTree | Batches,
    *others: PyTree,
    mesh: Mesh | None = None,
    axis: int = 0,
) -> PyTree:
    """Do the task `plan(x)` on all rows of `x` and the `others`, and join the results on `axis`.

    Batches may have rows of several shapes. Each shape then gets a task of its own, and shorter
    results are padded at their ends with zeros.
    """
    if is_traced():
        task = plan(x)
        kernel = compiled(_map_chunks, task.function, task.settings, task.width, mesh, axis)
        data = _padded(task, task.check(x, *others), count_rows(x))
        return devices.constrain(kernel(data), mesh)
    rows = streams.known_rows(x)
    batches = streams.side_by_side(x, others) if rows is None else [(x, *others)]
    results = _one_ahead(_run_chunks(plan, batches, rows, mesh, axis))
    return jax.device_put(_join(map(jax.device_get, results), rows, axis))


def _run_chunks(
    plan: Callable[[PyTree], Task],
    batches: Iterable[PyTree],
    rows: int | None,
    mesh: Mesh | None,
    axis: int,
) -> Iterator[tuple[int, PyTree]]:
    """Yield the number of real rows in each chunk, and the chunk's result."""
    shares, prepared = devices.count_devices(mesh), {}
    for shape, alike in itertools.groupby(batches, lambda batch: streams.row_shapes(batch[0])):
        first = next(alike)
        if shape not in prepared:
            task = plan(first[0])
            settings = task.function, mesh, axis, task.settings
            prepared[shape] = task, compiled(devices.divide_rows, *settings, mesh=mesh)
        (task, kernel), size = prepared[shape], 0
        checked = itertools.starmap(task.check, itertools.chain([first], alike))  # noqa: B031
        # A stream's length is unknown, so its first stretch decides the size of the chunks.
        for stretch in streams.chunks(checked, rows or shares * chunk_size(10**9, task.width)):
            share = math.ceil(count_rows(stretch) / shares)
            size = size or shares * _size_for(task, share)
            for chunk in streams.chunks([stretch], size):
                yield count_rows(chunk), kernel(devices.place(_padded(task, chunk, size), mesh, 0))


def _one_ahead(results: Iterator[PyTree]) -> Iterator[PyTree]:
    """Start each chunk before the last one's result is read, so that the device does not wait."""
    return (result for result, _ in itertools.pairwise(itertools.chain(results, [None])))


def _join(results: Iterable[tuple[int, PyTree]], rows: int | None, axis: int) -> PyTree:
    """Copy the real rows of each result into arrays of all the rows."""
    results = iter(results)
    # With a known number of rows, no more than one result need wait for the arrays to be made.
    waiting = list(itertools.islice(results, None if rows is None else 1))
    rows = rows or sum(count for count, _ in waiting)

    def allocate(*parts: np.ndarray) -> np.ndarray:
        shape = np.max([part.shape for part in parts], axis=0)
        shape[axis] = rows
        return aligned_zeros(tuple(shape), parts[0].dtype)

    joined, start = jax.tree.map(allocate, *(result for _, result in waiting)), 0
    released = (waiting.pop(0) for _ in range(len(waiting)))
    for count, result in itertools.chain(released, results):
        for whole, part in zip(jax.tree.leaves(joined), jax.tree.leaves(result), strict=True):
            real = part.swapaxes(0, axis)[:count]
            whole.swapaxes(0, axis)[start:][tuple(map(slice, real.shape))] = real
        start += count
    return joined


def aligned_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Return zeros that take no memory until written, and that JAX can use without a copy."""
    raw = np.zeros(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, offset=-raw.ctypes.data % 64)


def _map_chunks(
    function: Callable[..., PyTree],
    settings: PyTree,
    width: int,
    mesh: Mesh | None,
    axis: int,
    data: tuple[AnyArray, ...],
) -> PyTree:
    """Under a transformation, the loop over the chunks is part of the program."""
    rows, shares = count_rows(data), devices.count_devices(mesh)
    steps = math.ceil(rows / (shares * min(max(CELLS // width, 1), _SIZES[-1])))
    size = shares * math.ceil(rows / (steps * shares))
    stacked = jax.tree.map(lambda a: a.reshape(steps, size, *a.shape[1:]), pad(data, steps * size))

    def join(parts: Array) -> Array:
        whole = jax.lax.collapse(jnp.moveaxis(parts, 0, axis), axis, axis + 2)
        return jax.lax.slice_in_dim(whole, 0, rows, axis=axis)

    results = jax.lax.map(lambda c: devices.divide_rows(function, mesh, axis, settings, c), stacked)
    return jax.tree.map(join, results)
