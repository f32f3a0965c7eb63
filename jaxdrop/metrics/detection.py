"""These measures say whether a score detects out-of-distribution rows.

They take the scores of two sets, `familiar` and `novel`. A higher score means less certain, and
novel is the positive class.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdrop.checks import is_concrete
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    average,
    count_real,
    in_namespace,
    keeps_jax_arrays,
    namespace,
    nan_unless,
    sort_real,
)
from jaxdrop.metrics.inputs import are_binary_labels
from jaxdrop.metrics.validation import (
    as_finite,
    as_fraction,
    as_mask,
    exact_ceiling,
    masks_for_each,
    with_axes,
)

_WAY_OUT = (
    "pass the scores of two sets, as in (scores[labels == 0], scores[labels == 1]), and not "
    "labels and scores as scikit-learn takes them"
)


class RankedScores(NamedTuple):
    """These are one set's scores in rising order. Only the first `rows` of them are real."""

    values: Float[Array, " rows"]
    rows: Array | int

    @property
    def real(self) -> Mask:
        return np.arange(self.values.size) < self.rows


@keeps_jax_arrays
def auroc(
    familiar: ArrayInput, novel: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the area under the ROC curve, P(novel > familiar) + P(novel = familiar) / 2.

    Args:
        familiar: The uncertainty scores of in-distribution rows.
        novel: The uncertainty scores of out-of-distribution rows.
        where: A tuple of two masks, one for each set, or one mask for both. False marks padding,
            and None in the tuple means that a set has none.

    Returns:
        A number from 0 to 1. Higher is better, and chance gives 0.5.

    >>> float(auroc([1, 2, 3, 4], [2.5, 5, 6, 7]))
    0.875
    """
    negatives, positives = as_two_sets(familiar, novel, where)
    xp = namespace(negatives, positives)
    below = xp.searchsorted(negatives.values, positives.values, "left")
    up_to = xp.searchsorted(negatives.values, positives.values, "right")
    area = average((below + (up_to - below) / 2) / negatives.rows, positives.real)
    return nan_unless(_are_valid(negatives, positives), area)


@keeps_jax_arrays
def average_precision(
    familiar: ArrayInput, novel: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the area under the precision-recall curve (AUPR), as a sum of steps.

    It is the mean, over the scores s of novel rows, of P(novel | score ≥ s) (Hendrycks and Gimpel,
    2017). The arguments are those of `auroc`.

    Returns:
        A number from 0 to 1. Higher is better, and chance gives about the share of novel rows.

    >>> print(f"{average_precision([1, 2, 3, 4], [2.5, 5, 6, 7]):.3f}")
    0.917
    """
    negatives, positives = as_two_sets(familiar, novel, where)
    xp = namespace(negatives, positives)
    false, true = (
        each.rows - xp.searchsorted(each.values, positives.values)
        for each in (negatives, positives)
    )
    precision = average(true / xp.maximum(true + false, 1), positives.real)
    return nan_unless(_are_valid(negatives, positives), precision)


@keeps_jax_arrays
def fpr_at_recall(
    familiar: ArrayInput,
    novel: ArrayInput,
    recall: ArrayInput = 0.95,
    *,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the false-positive rate at the highest threshold that flags `recall` of novel rows.

    A score that equals the threshold is flagged. `recall` is static under `jit`, and the other
    arguments are those of `auroc`.

    Returns:
        The share of familiar rows that are flagged. Lower is better.

    >>> float(fpr_at_recall([1, 2, 3, 4], [2.5, 5, 6, 7]))
    0.5
    """
    negatives, positives = as_two_sets(familiar, novel, where)
    share = as_fraction("recall", recall, or_one=True)
    flagged = exact_ceiling(share, positives.rows, positives.values.size)
    threshold = positives.values[positives.rows - flagged]
    rate = average(negatives.values >= threshold, negatives.real)
    return nan_unless(_are_valid(negatives, positives), rate)


def as_two_sets(
    familiar: ArrayInput, novel: ArrayInput, where: ArrayInput | None
) -> tuple[RankedScores, RankedScores]:
    """Return both sets of scores in order, and refuse labels that were given for one of them."""
    sets = {"familiar": with_axes("familiar", familiar), "novel": with_axes("novel", novel)}
    first, second = sets.values()
    if _is_one_per_row(first, second) or _is_one_per_row(second, first):
        raise ValueError(
            f"familiar and novel have the shapes of labels and probabilities, {first.shape} and "
            f"{second.shape}; {_WAY_OUT}"
        )
    masks = masks_for_each(where, 2)
    # Labels come with one score for each of them, so sets of other lengths cannot be labels.
    are_paired = first.size == second.size or first.shape[:1] == second.shape[:1]
    xp, ranked = namespace(sets, masks), []
    for (name, scores), given in zip(sets.items(), masks, strict=True):
        mask = as_mask(given, scores.shape)
        scores = as_finite(name, scores, mask)
        are_labels = are_paired and are_binary_labels(scores, mask)
        if is_concrete(are_labels) and are_labels:
            raise ValueError(
                f"{name} holds two labels, not scores; {_WAY_OUT}. "
                "If these are scores after all, add 2 to both sets"
            )
        scores = nan_unless(xp.logical_not(are_labels), in_namespace(xp, scores))
        ranked.append(RankedScores(sort_real(scores, mask), count_real(scores, mask)))
    return ranked[0], ranked[1]


def _is_one_per_row(labels: Array, probs: Array) -> bool:
    is_table = probs.ndim > 1 and probs.shape[-1] > 1
    return is_table and labels.dtype.kind in "iub" and labels.shape == probs.shape[:-1]


def _are_valid(*sets: RankedScores) -> Array:
    xp = namespace(sets)
    return xp.array([(each.rows > 0) & ~xp.isnan(each.values).any() for each in sets]).all()
