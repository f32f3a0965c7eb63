"""These measures say how good a predicted Gaussian, or an equal mixture of Gaussians, is.

Spreads are variances, never standard deviations, and a variance broadcasts to its mean. Rows are on
axis 0 of `targets`, and any further axes are the outputs of one row. If `where` has several axes,
as it does for the steps of sequences, then each of its places is a row.
"""

import math
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from jaxdrop.information import gaussian_log_density
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    average,
    keeps_jax_arrays,
    map_items,
    map_rows,
    namespace,
)
from jaxdrop.metrics.inputs import as_regression
from jaxdrop.metrics.validation import as_mask, with_axes


@keeps_jax_arrays
def rmse(
    mean: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the root mean squared error, √mean((target - mean)²), over rows and outputs.

    Returns:
        An error in the units of the targets. Lower is better.

    >>> float(rmse([0, 0], [1, -7]))
    5.0
    """
    mean, _, targets, mask = as_regression(mean, 1.0, targets, where)
    return average(map_rows(lambda m, y: (y - m) ** 2, targets.shape, mean, targets), mask) ** 0.5


@keeps_jax_arrays
def gaussian_log_likelihood(
    mean: ArrayInput, variance: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the mean over rows of log N(target; mean, variance), summed over a row's outputs.

    Returns:
        The log-likelihood of a row in nats. Higher is better.

    >>> print(f"{gaussian_log_likelihood([0.0, 1.0], 1.0, [0.0, 1.0]):.4f}")
    -0.9189
    """
    mean, variance, targets, _ = as_regression(mean, variance, targets, where)
    rows = shape_of_rows(targets, where)
    return average(map_rows(_log_density, rows, mean, variance, targets), as_mask(where, rows))


def shape_of_rows(targets: Array, where: ArrayInput | None) -> tuple[int, ...]:
    """Return the axes of `targets` that hold rows, which are the first or those of `where`."""
    return targets.shape[: 1 if where is None else max(1, with_axes("where", where).ndim)]


def _log_density(mean: Array, variance: Array, targets: Array, first_output_axis: int = 1) -> Array:
    outputs = tuple(range(first_output_axis, mean.ndim))
    return gaussian_log_density(mean, variance, targets).sum(outputs)


@keeps_jax_arrays
def mixture_log_likelihood(
    member_mean: ArrayInput,
    member_variance: ArrayInput,
    targets: ArrayInput,
    *,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the mean over rows of log mean_m N(target; mean_m, variance_m).

    The members m are on axis 0, and each gives a joint density to all the outputs of a row.

    Returns:
        The log-likelihood of a row in nats. Higher is better.
    """
    *members, targets, _ = as_regression(member_mean, member_variance, targets, where, members=True)
    rows = shape_of_rows(targets, where)
    densities = map_rows(_mixture_log_density, rows, *members, targets[None], axis=1)
    return average(densities, as_mask(where, rows))


def _mixture_log_density(means: Array, variances: Array, targets: Array) -> Float[Array, " rows"]:
    each = _log_density(means, variances, targets, first_output_axis=2)
    # Factoring out the largest density keeps a far target from underflowing.
    xp, top = namespace(each), each.max(0)
    top = xp.where(xp.isfinite(top), top, 0)
    return top + xp.log(xp.exp(each - top).mean(0))


@keeps_jax_arrays
def gaussian_crps(
    mean: ArrayInput, variance: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the continuous ranked probability score, E|X - y| - E|X - X'| / 2.

    X and X' are independent draws from the prediction, and y is the target. The score tends to the
    mean absolute error as the variance tends to 0.

    Returns:
        The mean over rows and outputs, in the units of the targets. Lower is better.
    """
    mean, variance, targets, mask = as_regression(mean, variance, targets, where)
    return average(map_rows(crps_of_each, targets.shape, mean, variance, targets), mask)


def crps_of_each(mean: Array, variance: Array, targets: Array) -> Float[Array, " rows"]:
    """Return each entry's term of `gaussian_crps`."""
    return _expected_distance(mean - targets, variance) - (variance / math.pi) ** 0.5


@keeps_jax_arrays
def mixture_crps(
    member_mean: ArrayInput,
    member_variance: ArrayInput,
    targets: ArrayInput,
    *,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the score of `gaussian_crps` for an equal mixture, with its members on axis 0.

    The closed form is that of Grimit et al. (2006). Its time grows with members², and its memory
    only with members.

    Returns:
        The mean over rows and outputs, in the units of the targets. Lower is better.
    """
    *members, targets, mask = as_regression(
        member_mean, member_variance, targets, where, members=True
    )
    return average(map_rows(_mixture_crps, targets.shape, *members, targets[None], axis=1), mask)


def _mixture_crps(
    means: Float[Array, "members rows"],
    variances: Float[Array, "members rows"],
    targets: Float[Array, "1 rows"],
) -> Float[Array, " rows"]:
    xp, members = namespace(means), len(means)

    def distance_to_neighbour(shift: Array) -> Array:
        others = (xp.arange(members) + shift) % members
        return _expected_distance(means - means[others], variances + variances[others]).mean(0)

    # Shifts of k and of members - k make the same pairs, so half of the shifts are enough.
    shifts = np.arange(members // 2 + 1)
    shares = np.where(2 * shifts % members == 0, 1, 2) / members
    distances = map_items(distance_to_neighbour, xp.asarray(shifts))
    spread = (shares[:, None].astype(means.dtype) * distances).sum(0)
    return _expected_distance(means - targets, variances).mean(0) - spread / 2


def _expected_distance(mean: Array, variance: Array) -> Array:
    """Return E|X| for X ~ N(mean, variance)."""
    scale = (2 * variance) ** 0.5
    z = mean / scale
    return mean * _erf(z) + scale * namespace(z).exp(-z * z) / math.sqrt(math.pi)


def _erf(z: Array) -> Array:
    if namespace(z) is not np:
        return cast(Array, jax.lax.erf(z))
    from scipy import special  # SciPy is slow to import, and only this score needs it.

    return special.erf(z)
