"""What a row costs, and so how many rows a chunk should have."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxdrop.engine.rows import CELLS, count_cells
from jaxdrop.engine.streams import Batches, like
from jaxdrop.engine.xla import describe

FULL_CHUNK = 2080  # rows: enough to pay for making a member's masks and weights
# The large ones are not powers of two, whose strides collide in a CPU's cache.
_SIZES = (1, 2, 8, 32, 128, 520, FULL_CHUNK, 8320, 33_280, 133_120)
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
        # Up to a point, larger chunks share more work, such as the gathering of weights.
        key=lambda size: math.ceil(rows / size) * (size + free) * min(size, FULL_CHUNK) ** -0.12,
    )
