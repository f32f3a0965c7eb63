"""Checks of arguments.

Shapes are always checked. Values cannot be read under `jit`, `vmap` or `grad`, so there a bad
value becomes NaN, and so does every result that depends on it.
"""

import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    AnyArray: TypeAlias = Any  # The two kinds mix freely, but their libraries' stubs do not say so.
else:
    AnyArray = jax.Array | np.ndarray | np.generic
Scalar: TypeAlias = float | jax.Array
Shape: TypeAlias = tuple[int, ...]

_WINDOW_BYTES = 2**24


def is_concrete(tree: PyTree) -> bool:
    """Return whether the values can be read now, which is not so under `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require(name: str, values: ArrayLike, valid: ArrayLike, expected: str, start: int = 0) -> None:
    """Raise for the first entry of `values` that is not `valid`. Rows count from `start`."""
    if not np.all(valid):
        place = tuple(np.argwhere(~np.asarray(valid))[0].tolist())
        where = f"{name}{[start + place[0], *place[1:]]}" if place else name
        raise ValueError(f"{name} must be {expected}, but {where} is {np.asarray(values)[place]!s}")


def nan_unless(valid: bool | AnyArray, value: Scalar) -> Scalar:
    """Return `value`, or NaN where it is traced and not `valid`."""
    return value if is_concrete(valid) else jnp.where(valid, value, jnp.nan)


def check_key(key: object) -> None:
    dtype = getattr(key, "dtype", bool)
    if not (jnp.issubdtype(dtype, jax.dtypes.prng_key) or dtype == jnp.uint32):
        got = repr(key) if is_concrete(key) else f"a value of type {dtype}"
        raise ValueError(f"key must be a random key, like jax.random.key(0), got {got}")


def check_count(name: str, count: object, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    """Return `count` as an int, if it is a whole number from `minimum` to `maximum`."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {count!r}")
    if int(count) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {count:,}")
    return int(count)


def check_rate(name: str, rate: object) -> None:
    if not _is_one_number(rate):
        raise ValueError(f"{name} must be one number in [0, 1), got {rate!r}")
    if is_concrete(rate):
        rate = np.asarray(rate)
        require(name, rate, (rate >= 0) & (rate < 1), "a probability of dropping in [0, 1)")


def check_positive(name: str, value: Scalar, *, or_zero: bool = False) -> Scalar:
    """Return `value`, if it is one finite number above 0."""
    if not _is_one_number(value):
        raise ValueError(f"{name} must be one number, got {value!r}")
    valid = ((value >= 0) if or_zero else (value > 0)) & (value < np.inf)
    if is_concrete(valid):
        require(name, value, valid, "finite and at least 0" if or_zero else "finite and positive")
    return nan_unless(valid, value)


def check_labels(name: str, labels: AnyArray, classes: int) -> None:
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(f"{name} must hold integer class labels, got dtype {labels.dtype}")
    if is_concrete(labels):
        labels = np.asarray(labels)
        valid = (labels >= 0) & (labels < classes)
        require(name, labels, valid, f"class labels from 0 to {classes - 1}")


def check_finite(name: str, array: AnyArray) -> None:
    """Refuse NaN and infinity in the precision that JAX will use, where 1e39 is infinite."""
    if is_concrete(array) and jnp.issubdtype(array.dtype, jnp.inexact):
        for start, _, narrowed in _narrowed(array):
            require(name, narrowed, np.isfinite(narrowed), "finite", start)


def check_integers_fit(name: str, array: AnyArray) -> None:
    """Refuse 64-bit integers that JAX would wrap around."""
    if _is_narrowed(array) and array.dtype.kind in "iu":
        expected = "within 32 bits (convert it to floats and scale it, or turn on jax_enable_x64)"
        for start, window, narrowed in _narrowed(array):
            require(name, window, narrowed == window, expected, start)


def check_digits_fit(name: str, array: AnyArray, scale: ArrayLike | None = None) -> None:
    """Refuse columns whose differences float32 would round away, such as timestamps.

    Rounding may take 1% of `scale`, which by default is the range of each column.
    """
    has_more_digits = array.dtype.kind in "iu" or _is_narrowed(array)
    if (
        not (has_more_digits and is_concrete(array) and array.ndim)
        or jnp.result_type(float) == jnp.float64
    ):
        return
    array = np.asarray(array)
    if max(array.max(), -int(array.min())) < 2**15:
        return
    errors = (np.abs(window - np.float32(window)).max(0) for _, window, _ in _narrowed(array))
    error = np.max(list(errors), axis=0)
    scale = np.ptp(array, axis=0) if scale is None else np.asarray(scale)
    lost = (error > 1e-3) & (error > 0.01 * scale) & (scale > 0)
    if lost.any():
        raise ValueError(
            f"{name} has too large an offset for float32, which would change it by up to "
            f"{np.max(error * lost):.3g}; subtract its mean first, or turn on jax_enable_x64"
        )


def as_array(name: str, values: object) -> AnyArray:
    """Return `values` as a non-empty array of real numbers, without moving it to a device."""
    if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
        raise ValueError(
            f"{name} is a masked array, whose hidden values would be used; fill or remove them"
        )
    array: AnyArray
    try:
        array = values if isinstance(values, jax.Array) else np.asarray(values)
    except jax.errors.TracerArrayConversionError:  # This is a list that went through `jit`.
        array = jnp.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype == object and all(isinstance(v, numbers.Real | np.bool) for v in array.flat):
        array = array.astype(float)  # A data frame with columns of several types gives this.
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, got shape {array.shape}")
    return array


def as_rows(name: str, values: ArrayLike) -> AnyArray:
    """Return `values` as an array of at least one row of finite numbers that JAX can hold."""
    array = as_array(name, values)
    if array.ndim == 0:
        raise ValueError(f"{name} must have an axis of rows, got the single value {array}")
    if not is_concrete(array) and jnp.issubdtype(array.dtype, jnp.floating):
        return jnp.where(jnp.isinf(array), jnp.nan, array)
    check_finite(name, array)
    check_integers_fit(name, array)
    if array.dtype.kind == "f":
        check_digits_fit(name, array)
    return array


def _is_one_number(value: object) -> bool:
    return isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()


def _is_narrowed(array: AnyArray) -> bool:
    on_host = isinstance(array, np.ndarray | np.generic)
    return on_host and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype


def _narrowed(array: AnyArray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield a few megabytes at a time: the first row's number, the rows, and JAX's copy."""
    array, dtype = np.asarray(array), jax.dtypes.canonicalize_dtype(array.dtype)
    rows = max(_WINDOW_BYTES // array[:1].nbytes, 1) if array.ndim and array.size else 1
    for start in range(0, len(array) if array.ndim else 1, rows):
        window = array[start : start + rows] if array.ndim else array
        with np.errstate(over="ignore"):
            narrowed = window.astype(dtype, copy=False)
        yield start, window, narrowed
