"""These helpers let each measure be written once, for both NumPy and JAX.

Values that can be read are computed in NumPy's float64, which needs no compilation. Values that
`jit`, `vmap` or `grad` trace are computed in JAX, in at least float32.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeAlias, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxdrop.checks import is_concrete


@runtime_checkable
class SupportsArray(Protocol):
    """NumPy can read this object as an array. A data frame is an example."""

    def __array__(self) -> np.ndarray: ...


# A public function accepts any of these, and checks the shape and the values itself.
ArrayInput: TypeAlias = jax.typing.ArrayLike | SupportsArray | Sequence[object]

if TYPE_CHECKING:
    # The measures use only what both libraries offer, so mypy checks them against one.
    Array: TypeAlias = np.ndarray
else:
    Array = jax.Array | np.ndarray | np.generic

# True marks a real row and False marks padding. None means that every row is real.
Mask: TypeAlias = Bool[Array, "..."] | None

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# This many float64 values, and the temporary arrays made from them, fit in a processor's cache.
BLOCK_VALUES = 2**15


def namespace(*arrays: object) -> ModuleType:
    """Return `jax.numpy` if any of the arrays is a JAX array, and `numpy` if none is."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)) else np


def keeps_jax_arrays(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a measure return JAX arrays when its arrays of floats are all JAX arrays."""

    @functools.wraps(function)
    def measure(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result = function(*args, **kwargs)
        arrays = [a for a in (*args, *kwargs.values()) if isinstance(a, np.ndarray | jax.Array)]
        floats = [a for a in arrays if a.ndim and jnp.issubdtype(a.dtype, jnp.floating)]
        if floats and all(isinstance(array, jax.Array) for array in floats):
            return jax.device_put(result) if is_concrete(result) else result
        return jax.tree.map(lambda a: a[()] if isinstance(a, np.ndarray) else a, result)

    return measure


def is_rounded_by_jax(values: Array, tolerance: float) -> bool:
    """Tell whether JAX's type for `values` would move one by this share of their range."""
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    if not is_concrete(values) or dtype == values.dtype:
        return False
    finite = np.asarray(values)[np.isfinite(values)]
    with np.errstate(over="ignore"):
        error = np.abs(finite.astype(dtype).astype(float) - finite).max(initial=0)
    if dtype.kind != "f" or np.isinf(error):
        return bool(error > 0)
    # Numbers of ordinary size are always acceptable, even if they are nearly equal.
    return bool(error > 1e-6 and error > tolerance * np.ptp(finite) > 0)


def in_namespace(xp: ModuleType, values: Array) -> Array:
    """Return `values` in the library `xp` and in its working precision."""
    if xp is np:
        return np.asarray(values, float if values.dtype.kind == "f" else None)
    if is_rounded_by_jax(values, tolerance=1e-3):
        raise ValueError(
            f"values as large as {np.nanmax(np.abs(values)):.3g} would lose their differences in "
            "the 32 bits that jit, vmap and grad use; subtract their offset or enable x64"
        )
    return xp.asarray(values)


def masked(values: Array, where: Mask, fill: float | int) -> Array:
    """Replace the padding by `fill`. Doing so before any arithmetic protects gradients too."""
    if where is None:
        return values
    xp = namespace(values, where)
    return xp.where(where, values if xp is np else in_namespace(xp, values), fill)


def nan_unless(valid: Array | bool, values: Float[Array, "..."]) -> Float[Array, "..."]:
    """Make `values`, and their gradients, NaN where they are not `valid`."""
    xp = namespace(valid, values)
    values = in_namespace(xp, values)
    # The product spoils the gradient. It is not enough alone, because XLA takes False * NaN for 0.
    return xp.where(valid, values * xp.where(valid, 1, np.nan).astype(values.dtype), np.nan)[()]


def at_least(values: Array, floor: float | int) -> Array:
    """Raise values to a floor, and keep each NaN, which XLA's maximum of a large array does not."""
    xp = namespace(values)
    return np.maximum(values, floor) if xp is np else xp.where(values < floor, floor, values)


def count_real(values: Array, where: Mask) -> Array | int:
    """Count the entries of `values` that are not padding."""
    return values.size if where is None else where.sum()


def average(values: Array, where: Mask = None) -> Float[Array, ""]:
    """Return the mean of the entries that are not padding."""
    values = masked(in_namespace(namespace(values), values), where, 0)
    return values.sum() / count_real(values, where)


def sort_real(values: Float[Array, "..."], where: Mask) -> Float[Array, " rows"]:
    """Sort all entries into one vector, with the padding at its end as infinities."""
    values = masked(values, where, np.inf)
    return namespace(values).sort(values.ravel())


def map_items(function: Callable[[Array], Array], items: Array) -> Array:
    """Stack `function(item)` for each of the items, with one of them in memory at a time."""
    if namespace(items) is np:
        return np.stack([function(item) for item in items])
    # Without the checkpoint, a gradient would store the work of all items.
    return jax.lax.map(jax.checkpoint(function), items)


def map_blocks(function: Callable[[Array], Array], rows: Array, step: int) -> Array:
    """Apply a function with one result for each of these row numbers, to `step` of them at once."""
    step = max(step, 1)
    # Blocks of one size share their compiled code, so the last one is filled with repeats.
    blocks = namespace(rows).resize(rows, (math.ceil(rows.size / step), step))
    return map_items(function, blocks).ravel()[: rows.size]


def map_rows(
    function: Callable[..., Array], rows: tuple[int, ...], *arrays: Array, axis: int = 0
) -> Array:
    """Apply a function that treats each row alone, in the working precision.

    In each array, the axes from `axis` on start with the shape `rows`. The function sees these as
    one axis, and returns an array with the rows first. NumPy arrays reach it a block at a time, so
    that a large input is never copied to float64 as a whole.
    """
    count, xp = math.prod(rows), namespace(*arrays)
    flat = [a.reshape(*a.shape[:axis], count, *a.shape[axis + len(rows) :]) for a in arrays]
    if xp is not np:
        result = function(*(in_namespace(xp, array) for array in flat))
        return result.reshape((*rows, *result.shape[1:]))
    step = max(1, BLOCK_VALUES * count // flat[0].size)
    for start in range(0, count, step):
        block = slice(start, start + step)
        part = function(*(_in_float64(array[*[slice(None)] * axis, block]) for array in flat))
        if start == 0:
            result = np.empty((count, *part.shape[1:]), part.dtype)
        result[block] = part
    return result.reshape((*rows, *result.shape[1:]))


def _in_float64(block: np.ndarray) -> np.ndarray:
    if block.dtype.kind != "f" or block.shape[-1] > 64:
        return in_namespace(np, block)
    # NumPy reduces a short last axis several times faster if that axis is first in memory.
    return np.ascontiguousarray(block.swapaxes(0, -1), float).swapaxes(0, -1)
