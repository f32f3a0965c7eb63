"""How good a predicted Gaussian, an equal mixture of Gaussians, or an interval is.

Spreads are variances, never standard deviations. A variance may have any shape that broadcasts to
its mean's. Rows are on axis 0 of `targets`, and any further axes are the outputs of one row.
"""

import math
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxdrop.checks import is_concrete, require
from jaxdrop.engine.costs import PER_VALUE, Cost
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.gaussians import log_density
from jaxdrop.uncertainty.arrays import average, flat
from jaxdrop.uncertainty.inputs import as_floats, as_fraction, as_gaussian, as_like, as_regression
from jaxdrop.uncertainty.scores import sum_over


def gaussian_log_likelihood(
    mean: Float[ArrayLike, "*shape"],
    variance: Float[ArrayLike, "..."],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, ""]:
    """The mean over rows of log N(target; mean, variance), summed over a row's outputs."""
    return average(_log_likelihood(*as_regression(mean, variance, targets)))


@rowwise(0, 0, 0)
def _log_likelihood(mean: Array, variance: Array, targets: Array) -> Float[Array, " rows"]:
    return log_density(mean, variance, targets).sum(range(1, mean.ndim))


def mixture_log_likelihood(
    member_mean: Float[ArrayLike, "members *shape"],
    member_variance: Float[ArrayLike, "..."],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, ""]:
    """The mean over rows of log mean_m N(target; mean_m, variance_m), joint over its outputs."""
    return average(_mixture_log_likelihood(*_as_mixture(member_mean, member_variance, targets)))


@rowwise(1, 1, 0, ndim=2)
def _mixture_log_likelihood(means: Array, variances: Array, targets: Array) -> Array:
    each = jax.vmap(_log_likelihood, (0, 0, None))(means, variances, targets)
    top = jax.lax.stop_gradient(each.max(0))
    top = jnp.where(jnp.isfinite(top), top, 0)
    return top + jnp.log(sum_over(each, lambda member: jnp.exp(member - top)) / len(means))


def _as_mixture(means: Any, variances: Any, targets: Any) -> tuple[Array, Array, Array]:
    means = as_floats("member_mean", means, axes=("members",))
    means, variances = as_gaussian(means, variances, prefix="member_")
    return means, variances, as_like("targets", targets, means.shape[1:], "one member's mean")


def gaussian_crps(
    mean: Float[ArrayLike, "*shape"],
    variance: Float[ArrayLike, "..."],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, ""]:
    """The continuous ranked probability score, E|X - y| - E|X - X'| / 2, over rows and outputs.

    X and X' are independent draws from the prediction. It is in the units of the targets y, lower
    is better, and it tends to the mean absolute error as the variance tends to 0.
    """
    return average(_gaussian_crps(*as_regression(mean, variance, targets)))


@rowwise(0, 0, 0)
def _gaussian_crps(mean: Array, variance: Array, targets: Array) -> Array:
    return _expected_abs(mean - targets, variance) - jnp.sqrt(variance / math.pi)


def _expected_abs(mean: Array, variance: Array) -> Array:
    """E|X| for X ~ N(mean, variance)."""
    scale = jnp.sqrt(2 * variance)
    z = mean / scale
    return mean * jax.lax.erf(z) + scale * jnp.exp(-z * z) / math.sqrt(math.pi)


def mixture_crps(
    member_mean: Float[ArrayLike, "members *shape"],
    member_variance: Float[ArrayLike, "..."],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, ""]:
    """The score of `gaussian_crps` for an equal mixture, in closed form (Grimit et al., 2006).

    Time grows with members², and memory only with members.
    """
    means, variances, targets = _as_mixture(member_mean, member_variance, targets)
    cells = len(means) * math.prod(means.shape[2:])
    cost = Cost(PER_VALUE * len(means) * cells, 16 * cells)
    return average(_mixture_crps(means, variances, targets, cost=cost))


@rowwise(1, 1, 0, ndim=2)
def _mixture_crps(means: Array, variances: Array, targets: Array) -> Array:
    @jax.checkpoint  # or the gradient would store every pair of members
    def distance_to_all(member: tuple[Array, Array]) -> Array:
        mean, variance = member
        return _expected_abs(means - mean, variances + variance).mean(0)

    spread = jax.lax.map(distance_to_all, (means, variances)).mean(0)
    return _expected_abs(means - targets, variances).mean(0) - spread / 2


def gaussian_interval(
    mean: Float[ArrayLike, "*shape"], variance: Float[ArrayLike, "..."], coverage: float = 0.9
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """The central (lower, upper) that hold this share of a Gaussian. `coverage` is static."""
    z = -statistics.NormalDist().inv_cdf(float(1 - as_fraction("coverage", coverage)) / 2)
    return around(*as_gaussian(mean, variance), np.float64(z))


@rowwise(0, 0)
def around(mean: Array, variance: Array, deviations: ArrayLike) -> tuple[Array, Array]:
    """mean ± deviations √variance, rounded outward so that a target on the edge is inside."""
    half = deviations * jnp.sqrt(variance) * (1 + 4 * jnp.finfo(mean.dtype).eps)
    half = half.astype(jnp.result_type(mean, variance))
    return mean - half, mean + half


def interval_coverage(
    lower: Float[ArrayLike, "*shape"],
    upper: Float[ArrayLike, "*shape"],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, ""]:
    """The share of targets with lower ≤ target ≤ upper. The ends may be infinite."""
    lower, upper = _as_interval(lower, upper)
    _, *ends, targets = flat(lower, upper, as_like("targets", targets, lower.shape, "lower"))
    return average((ends[0] <= targets) & (ends[1] >= targets))


def interval_width(
    lower: Float[ArrayLike, "*shape"], upper: Float[ArrayLike, "*shape"]
) -> Float[Array, ""]:
    """mean(upper - lower). The ends may be infinite."""
    xp, lower, upper = flat(*_as_interval(lower, upper))
    return average(xp.subtract(upper, lower))


def _as_interval(lower: Any, upper: Any) -> tuple[Array, Array]:
    lower = as_floats("lower", lower, finite=False)
    upper = as_like("upper", upper, lower.shape, "lower", finite=False)
    if is_concrete((lower, upper)):
        require("upper", upper, np.asarray(upper) >= np.asarray(lower), "at least lower")
    return lower, upper
