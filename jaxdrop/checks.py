"""Argument checks. Shapes are always checked; values whenever they are not being traced."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop.mapped import windows


def is_concrete(tree: Any) -> bool:
    """Whether the values can be read now, which is not so under `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require(name: str, values: Any, valid: np.ndarray, expected: str, start: int = 0) -> None:
    """Raise for the first entry of `values` that is not `valid`. Rows count from `start`."""
    if not np.all(valid):
        place = tuple(np.argwhere(~np.asarray(valid))[0].tolist())
        where = f"{name}{[start + place[0], *place[1:]]}" if place else name
        raise ValueError(f"{name} must be {expected}, but {where} is {np.asarray(values)[place]!s}")


def check_key(key: Any) -> None:
    dtype = getattr(key, "dtype", bool)
    if not (jnp.issubdtype(dtype, jax.dtypes.prng_key) or dtype == jnp.uint32):
        got = repr(key) if is_concrete(key) else f"a value of type {dtype}"
        raise ValueError(f"key must be a random key, like jax.random.key(0), got {got}")


def check_count(name: str, count: Any, minimum: int = 1) -> int:
    """Return `count` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {count!r}")
    return int(count)


def check_rate(name: str, rate: Any) -> None:
    if not isinstance(rate, numbers.Real | np.ndarray | jax.Array) or np.ndim(rate):  # type: ignore[arg-type]
        raise ValueError(f"{name} must be one number in [0, 1), got {rate!r}")
    if is_concrete(rate):
        rate = np.asarray(rate)
        require(name, rate, (rate >= 0) & (rate < 1), "a probability of dropping in [0, 1)")


def check_finite(name: str, array: Any) -> None:
    """In the precision that JAX will use, where a huge float64 is infinite."""
    if is_concrete(array) and jnp.issubdtype(array.dtype, jnp.inexact):
        dtype, array = jax.dtypes.canonicalize_dtype(array.dtype), np.asarray(array)
        for start, window in windows(array) if array.ndim else [(0, array)]:
            with np.errstate(over="ignore"):
                window = window.astype(dtype, copy=False)
            require(name, window, np.isfinite(window), "finite", start)


def check_labels(name: str, labels: Any, classes: int) -> None:
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(f"{name} must hold integer class labels, got dtype {labels.dtype}")
    if is_concrete(labels):
        labels = np.asarray(labels)
        valid = (labels >= 0) & (labels < classes)
        require(name, labels, valid, f"class labels from 0 to {classes - 1}")


def as_array(name: str, values: Any) -> Any:
    """Return `values` as a non-empty array of real numbers, without moving it to a device."""
    if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
        raise ValueError(
            f"{name} is a masked array, whose hidden values would be used; fill or remove them"
        )
    if not isinstance(values, jax.Array):
        try:
            values = np.asarray(values)
        except jax.errors.TracerArrayConversionError:  # a list that was passed through `jit`
            values = jnp.asarray(values)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if values.dtype == object and all(isinstance(v, numbers.Real | np.bool) for v in values.flat):
        values = values.astype(float)  # a data frame with columns of several types
    if not any(jnp.issubdtype(values.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"{name} must hold real numbers, got dtype {values.dtype}")
    if values.size == 0:
        raise ValueError(f"{name} must not be empty, got shape {values.shape}")
    return values


def as_rows(name: str, data: Any) -> Any:
    """Return `data` as an array of at least one row, all finite."""
    data = as_array(name, data)
    if data.ndim == 0:
        raise ValueError(f"{name} must have an axis of rows, got the single value {data}")
    check_finite(name, data)
    return data


def as_batch(name: str, data: Any) -> Any:
    if isinstance(data, tuple) and any(getattr(part, "ndim", 0) > 1 for part in data):
        raise ValueError(f"{name} must be one array of features, got a tuple of {len(data)} arrays")
    data = as_rows(name, data)
    check_batch(name, data)
    return data


def check_batch(name: str, data: Any) -> None:
    """Refuse a vector, which could be one row or one feature."""
    if data.ndim < 2:
        raise ValueError(f"{name} must have shape (rows, features), got {data.shape}")


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    if not isinstance(value, numbers.Real | np.ndarray | jax.Array) or np.ndim(value):  # type: ignore[arg-type]
        raise ValueError(f"{name} must be one number, got {value!r}")
    if is_concrete(value):
        value = np.asarray(value)
        valid = np.isfinite(value) & ((value >= 0) if or_zero else (value > 0))
        require(name, value, valid, "finite and at least 0" if or_zero else "finite and positive")
