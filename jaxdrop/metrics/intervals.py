"""These functions make prediction intervals, and measure their coverage and width."""

import statistics

import numpy as np
from jaxtyping import Float

from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    average,
    in_namespace,
    keeps_jax_arrays,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.inputs import as_gaussian
from jaxdrop.metrics.validation import (
    as_finite,
    as_fraction,
    as_mask,
    as_numbers,
    checked,
    with_axes,
    with_shape,
)


def gaussian_interval(
    mean: ArrayInput,
    variance: ArrayInput,
    coverage: ArrayInput = 0.9,
    *,
    where: ArrayInput | None = None,
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """Compute the central interval that holds the share `coverage` of a Gaussian.

    `coverage` is static under `jit`.

    Returns:
        The lower and the upper ends, in the shape of `mean`. Both are 0 for padding.
    """
    tail = float(1 - as_fraction("coverage", coverage)) / 2
    deviations = np.asarray(-statistics.NormalDist().inv_cdf(tail))
    return interval_around(*as_gaussian(mean, variance, where), deviations, deviations)


def interval_around(
    mean: Float[Array, "*shape"],
    variance: Float[Array, "*shape"],
    where: Mask,
    below: Float[Array, "..."],
    above: Float[Array, "..."],
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """Return mean - below √variance and mean + above √variance.

    The ends are rounded outward, so that a target on an end is inside.
    """
    xp = namespace(mean, variance, below, above)
    mean, variance = in_namespace(xp, mean), in_namespace(xp, variance)

    def reach(deviations: Array) -> Array:
        rounding = max(float(np.finfo(array.dtype).eps) for array in (mean, variance, deviations))
        deviations = in_namespace(xp, deviations)
        length = deviations * xp.sqrt(variance) * (1 + 4 * rounding * xp.sign(deviations))
        if xp is np:
            return length
        # Near a large mean, float32 may have no number between the mean and the interval's end.
        is_distinct = abs(length) >= np.finfo(mean.dtype).eps * abs(mean)
        return nan_unless((length == 0) | is_distinct, length)

    return masked(mean - reach(below), where, 0), masked(mean + reach(above), where, 0)


@keeps_jax_arrays
def interval_coverage(
    lower: ArrayInput, upper: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the share of targets with lower ≤ target ≤ upper. The ends may be infinite.

    Returns:
        A number from 0 to 1.

    >>> float(interval_coverage([0, 0], [1, 1], [1, 2]))
    0.5
    """
    lower, upper, mask = _as_interval(lower, upper, where)
    targets = as_finite("targets", with_shape("targets", targets, lower.shape, "lower"), mask)
    xp = namespace(lower, upper, targets)
    lower, upper, targets = (in_namespace(xp, array) for array in (lower, upper, targets))
    share = average((lower <= targets) & (targets <= upper), mask)
    return nan_unless(~(xp.isnan(upper) | xp.isnan(targets)).any(), share)


@keeps_jax_arrays
def interval_width(
    lower: ArrayInput, upper: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the mean width of intervals, mean(upper - lower).

    Returns:
        A width in the units of the targets. It is infinite if any end is.
    """
    lower, upper, mask = _as_interval(lower, upper, where)
    return average(upper - lower, mask)


def _as_interval(
    lower: ArrayInput, upper: ArrayInput, where: ArrayInput | None
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"], Mask]:
    lower = with_axes("lower", lower)
    upper = with_shape("upper", upper, lower.shape, "lower")
    mask = as_mask(where, lower.shape)
    xp = namespace(lower, upper, mask)
    lower = in_namespace(xp, as_numbers("lower", lower, mask))
    upper = in_namespace(xp, as_numbers("upper", upper, mask))
    return lower, checked("upper", upper, upper >= lower, "at least lower"), mask
