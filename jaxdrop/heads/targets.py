"""Labels or targets, and which of them are real and which are padding."""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, Shape, as_array, is_concrete, require
from jaxdrop.heads.head import Head

_FILLER = 1  # This is a valid label, count and positive target alike.


class Targets(NamedTuple):
    """What a model should predict.

    Attributes:
        y: The labels or targets, or None if only the padding is known.
        where: False at padding, or None. It has one entry for each place, or for each target.
    """

    y: AnyArray | None
    where: AnyArray | None = None


def as_targets(
    head: Head, y: ArrayLike | None, where: ArrayLike | None, shape: Shape, prefix: str = ""
) -> Targets:
    """Return `y` and `where`, checked for outputs of this shape. Padding may hold anything."""
    y = None if y is None else as_array(f"{prefix}y", y)
    if where is None:
        return Targets(None if y is None else head.targets(f"{prefix}y", y, shape))
    real, places = as_where(f"{prefix}where", where), head.places(shape)
    entries = head.targets_shape(shape) if y is None else y.shape
    if real.shape == places[:1]:
        real = _namespace(real).broadcast_to(with_ndim(real, len(places)), places)
    if real.shape not in (places, entries):
        raise ValueError(
            f"{prefix}where must have one entry for each row, each place {places} or each entry "
            f"of y {entries}, got shape {real.shape}"
        )
    if y is None:
        return Targets(None, real)
    aligned = real if real.ndim >= y.ndim else _namespace(real).expand_dims(real, head.axis)
    if all(size in (1, full) for size, full in zip(aligned.shape, y.shape, strict=False)):
        y = fill(y, aligned)
    return Targets(head.targets(f"{prefix}y", y, shape), real)


def as_where(name: str, where: ArrayLike) -> AnyArray:
    """Return `where` as booleans. A tokenizer's mask of 0 and 1 serves too."""
    array = as_array(name, where)
    if array.ndim == 0:
        raise ValueError(f"{name} must have an axis of rows, got the single value {array}")
    if is_concrete(array):
        array = np.asarray(array)
        require(name, array, np.isin(array, (0, 1)), "False at padding and True elsewhere")
    return array != 0


def fill(values: AnyArray, where: AnyArray) -> AnyArray:
    """Return `values` with something harmless at the padding. `where` lines up from axis 0."""
    filler = np.array(_FILLER, values.dtype)
    return _namespace(values, where).where(with_ndim(where, values.ndim), values, filler)


def with_ndim(where: AnyArray, ndim: int) -> AnyArray:
    """Return `where` with axes of length 1 at its end, until it has `ndim`."""
    return where.reshape(where.shape + (1,) * (ndim - where.ndim))


def masked_mean(values: Array, where: Array | None) -> Array:
    """Return the mean of the real values in at least float32, or 0 if there are none."""
    values = values.astype(jnp.promote_types(values.dtype, jnp.float32))
    if where is None:
        return values.mean()
    real = jnp.broadcast_to(where, values.shape)
    return jnp.where(real, values, 0).sum() / jnp.maximum(real.sum(), 1)


def _namespace(*arrays: AnyArray) -> ModuleType:
    return np if is_concrete(arrays) else jnp
