"""These checks of shapes, numbers and masks serve all the measures.

A bad value raises a `ValueError` if it can be read. If it is traced, it becomes NaN. Padding is
replaced by a harmless value first, so it is never checked.
"""

import math
from fractions import Fraction
from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdrop.checks import as_array, is_concrete, require
from jaxdrop.metrics.arrays import Array, ArrayInput, Mask, masked, namespace, nan_unless


def checked(name: str, values: Array, valid: Array, expected: str) -> Array:
    """Refuse the values that are not `valid`, or make them NaN if they are traced."""
    if not is_concrete((values, valid)):
        return nan_unless(valid, values)
    require(name, values, np.asarray(valid), expected)
    return values


def with_axes(name: str, values: ArrayInput, *axes: str) -> Array:
    """Return `values` as a NumPy array or a traced one, which has at least the named axes."""
    array = as_array(name, values)
    if array.ndim < len(axes):
        raise ValueError(f"{name} must have axes for {' and '.join(axes)}, got shape {array.shape}")
    return np.asarray(array) if is_concrete(array) else cast(Array, array)


def with_shape(name: str, values: ArrayInput, shape: tuple[int, ...], source: str) -> Array:
    """Return `values` as an array of the `shape` that the argument `source` calls for."""
    array = with_axes(name, values)
    if (*array.shape, 1) == shape:  # An ensemble has an axis for its one target.
        array = array.reshape(shape)
    check_shape(name, array, shape, source)
    return array


def check_shape(name: str, array: Array, shape: tuple[int, ...], source: str) -> None:
    """Refuse any other shape, because broadcasting (rows, 1) to (rows,) pairs up all the rows."""
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match {source}, got {array.shape}")


def as_mask(where: ArrayInput | None, rows: tuple[int, ...]) -> Mask:
    """Return `where` in the shape `rows`. It may lack the last axes, to mask whole sequences."""
    if where is None:
        return None
    mask = with_axes("where", where)
    if mask.dtype != bool:
        raise ValueError(
            f"where must hold booleans, got dtype {mask.dtype}; for 0 and 1, pass `mask == 1`"
        )
    mask = over_rows("where", mask, rows)
    if is_concrete(mask) and not mask.any():
        raise ValueError("where must be True for at least one row, but it marks all as padding")
    return mask


def over_rows(name: str, values: Array, rows: tuple[int, ...]) -> Array:
    """Return `values` in the shape `rows`, by repeating them along the last axes that they lack."""
    if values.shape != rows[: values.ndim]:
        raise ValueError(
            f"{name} must have the rows' shape {rows}, or its first axes, got shape {values.shape}"
        )
    values = values.reshape(values.shape + (1,) * (len(rows) - values.ndim))
    return namespace(values).broadcast_to(values, rows)


def masks_for_each(where: ArrayInput | None, sets: int) -> tuple[ArrayInput | None, ...]:
    """Return a `where` for each of several sets of rows, from a tuple of them or one for all."""
    if not isinstance(where, tuple):
        return (where,) * sets
    if len(where) != sets:
        raise ValueError(f"where must be one mask or a tuple of {sets}, got {len(where)}")
    return where


def as_floats(
    name: str, values: Array, where: Mask = None, fill: float | int = 0
) -> Float[Array, "..."]:
    """Return the same numbers as floats of at least 32 bits, with `fill` for the padding."""
    if jnp.issubdtype(values.dtype, jnp.floating):
        return masked(values if values.itemsize >= 4 else values.astype(np.float32), where, fill)
    integers = masked(values, where, 0)
    floats = integers.astype(float)
    with np.errstate(invalid="ignore"):  # The largest integers round to a float beyond their type.
        exact = floats.astype(integers.dtype) == integers
    expected = f"small enough for {floats.dtype} to hold exactly (subtract an offset)"
    return masked(checked(name, floats, exact, expected), where, fill)


def as_finite(
    name: str, values: Array, where: Mask = None, fill: float | int = 0
) -> Float[Array, "..."]:
    """Return floats that are neither NaN nor infinite."""
    values = as_floats(name, values, where, fill)
    return checked(name, values, namespace(values).isfinite(values), "finite")


def as_numbers(name: str, values: Array, where: Mask = None) -> Float[Array, "..."]:
    """Return floats that may be infinite, but are not NaN."""
    values = as_floats(name, values, where)
    return checked(name, values, ~namespace(values).isnan(values), "a number")


def as_positive(name: str, values: Array, where: Mask = None) -> Float[Array, "..."]:
    """Return floats that are finite and above 0."""
    values = as_finite(name, values, where, fill=1)
    return checked(name, values, values > 0, "positive")


def as_scalar(name: str, value: ArrayInput) -> Float[Array, ""]:
    """Return one float, which may be infinite."""
    return as_numbers(name, with_shape(name, value, (), "a single number"))


def as_fraction(name: str, value: ArrayInput, *, or_one: bool = False) -> Fraction:
    """Return a number in (0, 1) as the fraction that it stands for, so that ranks are exact.

    In floating point, ceil(10 * (1 - 0.7)) is 4. So a value within rounding of a simple fraction
    is taken to be that fraction.
    """
    if not is_concrete(value):
        raise ValueError(f"{name} must be static under jit and vmap, got the traced {value!r}")
    number = np.asarray(value)
    is_number = number.ndim == 0 and number.dtype.kind in "iuf"
    if not (is_number and (0 < number < 1 or (or_one and number == 1))):
        raise ValueError(f"{name} must be a number in (0, 1{']' if or_one else ')'}, got {value!r}")
    exact = Fraction(float(number))
    simple = exact.limit_denominator(10**6)
    rounding = 1e-7 if number.itemsize < 8 else 1e-12
    return simple if math.isclose(simple, exact, rel_tol=rounding) else exact


def exact_ceiling(fraction: Fraction, count: Array | int, most: int) -> Array | int:
    """Return ⌈fraction × count⌉ without rounding, for each `count` from 0 to `most`."""
    if is_concrete(count):
        exact = -(np.asarray(count).astype(object) * -fraction.numerator // fraction.denominator)
        return np.array(exact, int)[()]
    # The product can overflow JAX's integers, so a traced count looks its answer up in a table.
    return namespace(count).asarray(exact_ceiling(fraction, np.arange(most + 1), most))[count]
