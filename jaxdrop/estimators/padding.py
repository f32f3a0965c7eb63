"""A few fixed array sizes, so that folds and batches of other sizes do not compile anew."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdrop.data import Rows

_CHUNK = 256


def padded(rows: Rows, multiple: int) -> Rows:
    """Repeat rows up to the next of two sizes an octave. Column 1 of `y` weighs the repeats 0."""
    count = len(rows.x)
    step = max(multiple, 2 ** (count.bit_length() - 2))
    order = np.arange(step * math.ceil(count / step))
    weights = (order < count) * len(order) / count
    x, y = rows.take(order % count)
    return Rows(x, np.stack([y, weights], axis=1).astype(np.float32))


def repeated(*arrays: np.ndarray) -> list[np.ndarray]:
    """Repeat rows up to a power of two, and so many times that they weigh almost alike."""
    order = np.arange(max(4096, 2 ** (8 * len(arrays[0])).bit_length())) % len(arrays[0])
    return [array[order] for array in arrays]


def in_chunks(function: Callable[[np.ndarray], Any], x: np.ndarray) -> Any:
    """`function(x)` in float64, from calls that all have the same number of rows."""
    chunks = (
        x.take(range(start, start + _CHUNK), axis=0, mode="clip")
        for start in range(0, len(x), _CHUNK)
    )
    return jax.tree.map(
        lambda *parts: np.concatenate(parts, dtype=float)[: len(x)], *map(function, chunks)
    )
