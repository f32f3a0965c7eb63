"""The kinds of array that the measures take, checked on the host before any kernel runs."""

import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop.checks import as_array, check_finite, check_labels, is_concrete, require

# Wide enough for a softmax taken in bfloat16.
SUM_TOLERANCE = 0.01


def as_floats(name: str, values: Any, *, axes: tuple[str, ...] = (), finite: bool = True) -> Any:
    """Return `values` as floats of at least 32 bits, with at least the named `axes` and no NaN."""
    values = _as_unchecked_floats(name, values, axes)
    (check_finite if finite else check_numbers)(name, values)
    return values


def _as_unchecked_floats(name: str, values: Any, axes: tuple[str, ...]) -> Any:
    values = as_array(name, values)
    if values.ndim < len(axes):
        raise ValueError(
            f"{name} must have axes for {' and '.join(axes)}, got shape {values.shape}"
        )
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if values.itemsize > 4 else np.float32)
    if values.dtype != dtype:
        with np.errstate(over="ignore"):  # an overflow is reported below, as an infinity
            values = (np.asarray(values) if is_concrete(values) else values).astype(dtype)
    return values


def check_numbers(name: str, values: Any) -> None:
    if is_concrete(values):
        require(name, values, ~np.isnan(np.asarray(values)), "a number")


def as_scalar(name: str, value: Any) -> Any:
    return as_like(name, value, (), "a single number", finite=False)


def as_positive(name: str, values: Any, *, or_zero: bool = False, finite: bool = True) -> Any:
    values = as_floats(name, values, finite=finite)
    if is_concrete(values):
        host = np.asarray(values)
        valid, expected = (host >= 0, "at least 0") if or_zero else (host > 0, "positive")
        require(name, host, valid, expected)
    return values


def as_probs(name: str, probs: Any, axes: tuple[str, ...] = ("classes",)) -> Any:
    """Return `probs` as distributions over the last axis."""
    probs = _as_unchecked_floats(name, probs, axes)
    if is_concrete(probs):
        host = np.asarray(probs)
        expected = "probabilities (apply softmax to logits first)"
        with np.errstate(all="ignore"):  # a product is many times faster than `sum` on a short axis
            sums = host.reshape(-1, host.shape[-1]) @ np.ones(host.shape[-1], host.dtype)
        sums = sums.reshape(host.shape[:-1])
        valid = np.abs(sums - 1) <= SUM_TOLERANCE
        if not (valid.all() and host.min() >= 0):  # only then look for the cause
            check_finite(name, host)
            require(name, host, host >= 0, expected)
        require(f"each row sum of {name}", sums, valid, f"1, as for {expected}")
    return probs


def as_member_probs(member_probs: Any, name: str = "member_probs") -> Any:
    return as_probs(name, member_probs, ("members", "classes"))


def as_logits(logits: Any) -> Any:
    """Return `logits`, in which -inf stands for a class of probability 0."""
    logits = _as_unchecked_floats("logits", logits, ("classes",))
    if is_concrete(logits) and not np.isfinite(np.asarray(logits)).all():
        check_numbers("logits", logits)
        check_finite("each row maximum of logits", np.asarray(logits).max(-1))
    return logits


def as_labels(labels: Any, name: str, predictions: Any) -> Any:
    """Return `labels`, if it holds one class for each row of the `predictions` called `name`."""
    labels = as_array("labels", labels)
    check_shape("labels", labels, predictions.shape[:-1], f"{name} of shape {predictions.shape}")
    check_labels("labels", labels, predictions.shape[-1])
    return labels.astype(np.int32) if labels.itemsize < 4 else labels  # int8 cannot index 200


def as_labelled(probs: Any, labels: Any) -> tuple[Any, Any]:
    probs = as_probs("probs", probs)
    return probs, as_labels(labels, "probs", probs)


def as_gaussian(mean: Any, variance: Any, prefix: str = "") -> tuple[Any, Any]:
    """Return a mean, and a positive variance broadcast to its shape."""
    mean, variance = as_floats(f"{prefix}mean", mean), as_positive(f"{prefix}variance", variance)
    sizes = zip(variance.shape[::-1], mean.shape[::-1], strict=False)
    if variance.ndim > mean.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"{prefix}variance must broadcast to the shape of {prefix}mean, {mean.shape}, "
            f"got shape {variance.shape}"
        )
    return mean, (np if is_concrete(variance) else jnp).broadcast_to(variance, mean.shape)


def as_regression(mean: Any, variance: Any, targets: Any) -> tuple[Any, Any, Any]:
    mean, variance = as_gaussian(mean, variance)
    return mean, variance, as_like("targets", targets, mean.shape, "mean")


def as_like(name: str, values: Any, shape: tuple[int, ...], source: str, **options: Any) -> Any:
    """`as_floats`, for an array that must have the `shape` that `source` calls for."""
    values = as_floats(name, values, **options)
    if (*values.shape, 1) == shape:  # an ensemble has an axis for its one target
        values = (np.asarray(values) if is_concrete(values) else values).reshape(shape)
    check_shape(name, values, shape, source)
    return values


def check_shape(name: str, array: Any, shape: tuple[int, ...], source: str) -> None:
    # No broadcasting: (rows, 1) against (rows,) would silently compare every pair of rows.
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match {source}, got {array.shape}")


def as_fraction(name: str, value: Any, *, or_one: bool = False) -> Fraction:
    """Return a number in (0, 1) as the fraction it stands for, so that ranks come out exact.

    In floating point, ceil(10 * (1 - 0.7)) is 4. A value within rounding of a simple fraction is
    taken to be that fraction.
    """
    if not is_concrete(value):
        raise ValueError(f"{name} must be static under jit and vmap, got the traced {value!r}")
    number = np.asarray(value)
    if (
        number.ndim
        or number.dtype.kind not in "iuf"
        or not (0 < number < 1 or (or_one and number == 1))
    ):
        raise ValueError(f"{name} must be a number in (0, 1{']' if or_one else ')'}, got {value!r}")
    exact = Fraction(float(number))
    simple = exact.limit_denominator(10**6)
    rounding = 1e-7 if number.itemsize < 8 else 1e-12
    return simple if math.isclose(simple, exact, rel_tol=rounding) else exact
