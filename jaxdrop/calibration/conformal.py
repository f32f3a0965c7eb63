"""Split conformal prediction gives sets and intervals that reach a coverage for any model.

Score held-out rows, take the `conformal_threshold` of their scores, and predict every answer whose
score is at most that threshold.
"""

import numpy as np
from jaxtyping import Bool, Float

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
    sort_real,
)
from jaxdrop.metrics.classification import at_labels
from jaxdrop.metrics.inputs import (
    SUM_TOLERANCE,
    as_gaussian,
    as_labelled,
    as_probs,
    as_regression,
    for_each_class,
)
from jaxdrop.metrics.intervals import interval_around
from jaxdrop.metrics.validation import (
    as_fraction,
    as_mask,
    as_numbers,
    as_scalar,
    checked,
    exact_ceiling,
    with_axes,
)


@keeps_jax_arrays
def conformal_threshold(
    scores: ArrayInput, *, coverage: ArrayInput = 0.9, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Find the ⌈(n + 1) coverage⌉-th smallest of n held-out scores.

    A new row's score is at most this with probability at least `coverage`, if that row and the
    held-out rows are exchangeable (Vovk et al., 2005). This is an average over rows and over
    held-out sets, not a promise for any one row.

    Args:
        scores: One score for each row, such as `class_scores` or `residual_scores` gives.
        coverage: The probability to reach. It is static under `jit`.
        where: False marks a row as padding, and n counts only the real rows. If it has several
            axes, as it does for tokens, then each of its places is a row.

    Returns:
        The threshold, or infinity if there are too few rows to reach the coverage.

    >>> float(conformal_threshold(range(1, 20))), float(conformal_threshold(range(1, 6)))
    (18.0, inf)
    """
    scores = with_axes("scores", scores, "rows")
    # The outputs of one row are not exchangeable with those of other rows.
    row_axes = 1 if where is None else with_axes("where", where).ndim
    if scores.shape[row_axes:] not in ((), (1,)):
        raise ValueError(f"scores must have one score for each row, got shape {scores.shape}")
    mask = as_mask(where, scores.shape)
    scores = as_numbers("scores", scores, mask)
    xp, rows = namespace(scores), count_real(scores, mask)
    rank = exact_ceiling(as_fraction("coverage", coverage), rows + 1, scores.size + 1)
    ranked = xp.append(in_namespace(xp, sort_real(scores, mask)), np.inf)
    return nan_unless((rows > 0) & ~xp.isnan(scores).any(), ranked[rank - 1])


@keeps_jax_arrays
def class_scores(
    probs: ArrayInput, labels: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*rows"]:
    """Compute -p_label, the conformal score that goes with `conformal_sets`.

    It ranks rows as the usual 1 - p does, but it keeps small probabilities apart, where 1 - p
    would round them all to 1.

    Returns:
        One negative score for each row. Padding gets NaN, which `conformal_threshold` accepts
        only with the same `where`.
    """
    probs, labels, mask = as_labelled(probs, labels, where)
    return masked(_class_score(at_labels(probs, labels), probs.dtype), mask, np.nan)


def _class_score(probs: Float[Array, "*shape"], dtype: np.dtype) -> Float[Array, "*shape"]:
    # The floor keeps every score below 0, so that it cannot be mistaken for one of 1 - p.
    return -namespace(probs).maximum(probs, float(np.finfo(dtype).tiny))


@keeps_jax_arrays
def conformal_sets(
    probs: ArrayInput, threshold: ArrayInput, *, where: ArrayInput | None = None
) -> Bool[Array, "*rows classes"]:
    """Select the classes whose score is at most `threshold`, and always the top class.

    Args:
        probs: The probabilities of new rows.
        threshold: A negative threshold is on the scores -p of `class_scores`. One of 0 or more is
            on the scores 1 - p.
        where: False marks a row as padding.

    Returns:
        Booleans in the shape of `probs`. Only padding, and bad values under `jit`, get the empty
        set.

    >>> conformal_sets([0.2, 0.5, 0.3], -0.3).tolist()
    [False, True, True]
    """
    probs, mask = as_probs(probs, where)
    threshold = as_scalar("threshold", threshold)
    threshold = checked("threshold", threshold, threshold >= -1 - SUM_TOLERANCE, "at least -1")
    xp = namespace(probs, threshold)
    probs, threshold = xp.asarray(probs), in_namespace(xp, threshold)

    def select(block: Float[Array, "rows classes"]) -> Bool[Array, "rows classes"]:
        on_negated = _class_score(block, probs.dtype) <= threshold
        # A threshold on 1 - p may have been rounded in float32, so ties in float32 count too.
        on_complement = (1 - block <= threshold) | (1 - block.astype(np.float32) <= threshold)
        # The sign bit survives even where float32 rounds a tiny negative threshold to 0.
        within = xp.where(xp.signbit(threshold), on_negated, on_complement)
        return (within | (block == block.max(-1, keepdims=True))) & ~xp.isnan(threshold)

    return masked(map_rows(select, probs.shape[:-1], probs), for_each_class(mask), False)


def residual_scores(
    mean: ArrayInput, variance: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*shape"]:
    """Compute |target - mean| / √variance, the score that goes with `conformal_intervals`.

    With several outputs, each row's largest score gives intervals that cover all of them at once.

    Returns:
        Scores in the shape of `mean`. Padding gets NaN, which `conformal_threshold` accepts only
        with the same `where`.
    """
    mean, variance, targets, mask = as_regression(mean, variance, targets, where)
    scores = map_rows(lambda m, v, y: abs(y - m) / v**0.5, targets.shape, mean, variance, targets)
    return masked(scores, mask, np.nan)


def conformal_intervals(
    mean: ArrayInput,
    variance: ArrayInput,
    threshold: ArrayInput,
    *,
    where: ArrayInput | None = None,
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """Compute the intervals mean ∓ threshold √variance.

    A constant variance gives intervals of constant width.

    Returns:
        The lower and the upper ends, in the shape of `mean`. Both are 0 for padding.
    """
    threshold = as_scalar("threshold", threshold)
    threshold = checked("threshold", threshold, threshold >= 0, "at least 0")
    return interval_around(*as_gaussian(mean, variance, where), threshold)
