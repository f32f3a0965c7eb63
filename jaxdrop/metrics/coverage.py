"""These measures of calibration for regression compare each stated coverage with the true one."""

import statistics
from typing import NamedTuple, SupportsIndex

import numpy as np
from jaxtyping import Float, Int

from jaxdrop.checks import check_count
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    count_real,
    in_namespace,
    keeps_jax_arrays,
    map_rows,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.binning import sum_by_bin
from jaxdrop.metrics.inputs import as_regression
from jaxdrop.metrics.validation import with_axes

LEVELS = 100


class CoverageCurve(NamedTuple):
    """This is a regression's reliability curve.

    Attributes:
        stated: The probabilities that the predictions give to their intervals, from 0 to 1.
        observed: The share of the targets that those intervals hold.
    """

    stated: Float[Array, " levels"]
    observed: Float[Array, " levels"]


@keeps_jax_arrays
def regression_reliability(
    mean: ArrayInput,
    variance: ArrayInput,
    targets: ArrayInput,
    levels: SupportsIndex = LEVELS,
    *,
    central: bool = True,
    where: ArrayInput | None = None,
) -> CoverageCurve:
    """Compute the share of targets in the predicted Gaussians' intervals, at each stated coverage.

    At the level q, that is mean(|target - mean| ≤ Φ⁻¹((1 + q) / 2) √variance).

    Args:
        mean: The predictions. Each output of each row counts once.
        variance: Their variances.
        targets: The true values.
        levels: How many coverages there are, evenly spaced from 0 to 1.
        central: With False, an interval is everything below the quantile q, as in Kuleshov et al.
            (2018). That curve also shows the sign of a bias.
        where: False marks a row as padding.

    Returns:
        The `CoverageCurve`. Central intervals that hold less than they state are too narrow.

    >>> regression_reliability([0, 0, 0, 0], 1, [0.5, -1, 2, 3], levels=3).observed.tolist()
    [0.0, 0.25, 1.0]
    """
    mean, variance, targets, mask = as_regression(mean, variance, targets, where)
    stated = np.linspace(0, 1, check_count("levels", levels, minimum=3))
    scores = standard_residuals(mean, variance, targets)
    xp = namespace(scores)
    is_real = masked(xp.ones(scores.shape, int), mask, 0).ravel()
    entering = sum_by_bin(is_real, first_level(scores.ravel(), stated, central), len(stated))
    rows = count_real(scores, mask)
    valid = (rows > 0) & ~xp.isnan(scores).any()
    return CoverageCurve(nan_unless(valid, stated), nan_unless(valid, entering.cumsum() / rows))


@keeps_jax_arrays
def regression_calibration_error(
    mean: ArrayInput,
    variance: ArrayInput,
    targets: ArrayInput,
    levels: SupportsIndex = LEVELS,
    *,
    central: bool = True,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the mean absolute calibration error of a regression, mean_q |observed_q - q|.

    The levels q and the arguments are those of `regression_reliability` (Chung et al., 2021). On
    few rows, sampling noise biases the error upward.

    Returns:
        A number from 0 to about 0.5. Lower is better.

    >>> print(f"{regression_calibration_error([0, 0], 1, [2, 3], levels=3):.3f}")
    0.167
    """
    curve = regression_reliability(mean, variance, targets, levels, central=central, where=where)
    stated, observed = (with_axes("curve", part) for part in curve)
    return abs(in_namespace(namespace(observed), observed) - stated).mean()


def standard_residuals(
    mean: Float[Array, "*shape"], variance: Float[Array, "*shape"], targets: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Return (target - mean) / √variance, in the working precision."""
    return map_rows(lambda m, v, y: (y - m) / v**0.5, targets.shape, mean, variance, targets)


def first_level(
    residuals: Float[Array, " rows"], stated: Float[Array, " levels"], central: bool
) -> Int[Array, " rows"]:
    """Return the first of the levels from 0 to 1 whose interval holds each standard residual."""
    quantile = statistics.NormalDist().inv_cdf
    shares = (1 + stated[:-1]) / 2 if central else stated[:-1]
    ends = np.array([quantile(share) if share else -np.inf for share in shares])
    return namespace(residuals).searchsorted(ends, abs(residuals) if central else residuals)
