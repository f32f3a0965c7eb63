"""Conformal intervals hold every target whose score is within a threshold.

`residual_scores` goes with `conformal_intervals`, and `signed_scores` with `asymmetric_intervals`.
"""

import numpy as np
from jaxtyping import Float

from jaxdrop.calibration.thresholds import threshold_of_rows
from jaxdrop.metrics.arrays import Array, ArrayInput, masked
from jaxdrop.metrics.coverage import standard_residuals
from jaxdrop.metrics.inputs import as_gaussian, as_regression
from jaxdrop.metrics.intervals import interval_around
from jaxdrop.metrics.validation import checked


def residual_scores(
    mean: ArrayInput, variance: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*shape"]:
    """Compute |target - mean| / √variance, the score that goes with `conformal_intervals`.

    With several outputs, each row's largest score gives intervals that cover all of them at once.

    Returns:
        Scores in the shape of `mean`. Padding gets NaN, which `conformal_threshold` accepts only
        with the same `where`.
    """
    return abs(signed_scores(mean, variance, targets, where=where))


def signed_scores(
    mean: ArrayInput, variance: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*shape"]:
    """Compute (target - mean) / √variance, the score that goes with `asymmetric_thresholds`.

    Returns:
        Scores in the shape of `mean`, which are positive where the target is above the mean.
        Padding gets NaN.

    >>> signed_scores([1, 1], 4, [0, 5]).tolist()
    [-0.5, 2.0]
    """
    mean, variance, targets, mask = as_regression(mean, variance, targets, where)
    return masked(standard_residuals(mean, variance, targets), mask, np.nan)


def conformal_intervals(
    mean: ArrayInput,
    variance: ArrayInput,
    threshold: ArrayInput,
    *,
    groups: ArrayInput | None = None,
    where: ArrayInput | None = None,
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """Compute the intervals mean ∓ threshold √variance.

    Args:
        mean: The predictions for new rows.
        variance: Their variances. A constant gives intervals of constant width.
        threshold: The `conformal_threshold` of held-out `residual_scores`.
        groups: The group of each row. With it, `threshold` has one number for each group.
        where: False marks a row as padding.

    Returns:
        The lower and the upper ends, in the shape of `mean`. Both are 0 for padding.
    """
    mean, variance, mask = as_gaussian(mean, variance, where)
    threshold = threshold_of_rows("threshold", threshold, groups, mean.shape, mask)
    threshold = checked("threshold", threshold, threshold >= 0, "at least 0")
    return interval_around(mean, variance, mask, threshold, threshold)


def asymmetric_intervals(
    mean: ArrayInput,
    variance: ArrayInput,
    lower: ArrayInput,
    upper: ArrayInput,
    *,
    groups: ArrayInput | None = None,
    where: ArrayInput | None = None,
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """Compute the intervals from mean + lower √variance to mean + upper √variance.

    Args:
        mean: The predictions for new rows. A biased one may lie outside its own interval.
        variance: Their variances.
        lower: The first of the `asymmetric_thresholds`, which is usually negative.
        upper: The second of them.
        groups: The group of each row. With it, each side has one number for each group.
        where: False marks a row as padding.

    Returns:
        The lower and the upper ends, in the shape of `mean`. Both are 0 for padding.

    >>> [round(float(end), 6) for end in asymmetric_intervals(10, 4, -1, 3)]
    [8.0, 16.0]
    """
    mean, variance, mask = as_gaussian(mean, variance, where)
    lower = threshold_of_rows("lower", lower, groups, mean.shape, mask)
    upper = threshold_of_rows("upper", upper, groups, mean.shape, mask)
    in_order = lower <= upper
    upper = checked("upper", upper, in_order, "at least lower")
    lower = checked("lower", lower, in_order, "at most upper")
    return interval_around(mean, variance, mask, -lower, upper)
