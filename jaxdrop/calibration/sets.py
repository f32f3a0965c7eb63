"""Conformal sets hold every class whose score is within a threshold.

`class_scores` goes with `conformal_sets`, and `adaptive_scores` goes with `adaptive_sets`.
"""

import math

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxdrop.calibration.thresholds import threshold_of_rows
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    at_least,
    keeps_jax_arrays,
    map_rows,
    masked,
    namespace,
)
from jaxdrop.metrics.classification import at_labels
from jaxdrop.metrics.draws import uniforms
from jaxdrop.metrics.inputs import SUM_TOLERANCE, as_labelled, as_probs, for_each_class
from jaxdrop.metrics.validation import as_numbers, checked, with_axes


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
    return -at_least(probs, float(np.finfo(dtype).tiny))


@keeps_jax_arrays
def conformal_sets(
    probs: ArrayInput,
    threshold: ArrayInput,
    *,
    groups: ArrayInput | None = None,
    where: ArrayInput | None = None,
) -> Bool[Array, "*rows classes"]:
    """Select the classes whose score is at most `threshold`, and always the top class.

    Args:
        probs: The probabilities of new rows.
        threshold: One number, or one for each class. A negative threshold is on the scores -p of
            `class_scores`. One of 0 or more is on the scores 1 - p.
        groups: The group of each row. With it, `threshold` has one number for each group.
        where: False marks a row as padding.

    Returns:
        A boolean for each row and class. Only padding, and bad values under `jit`, get the empty
        set.

    >>> conformal_sets([0.2, 0.5, 0.3], -0.3).tolist()
    [False, True, True]
    >>> conformal_sets([0.2, 0.5, 0.3], [-0.1, -0.3, -0.4]).tolist()
    [True, True, False]
    """
    probs, mask = as_probs(probs, where)
    threshold = _as_thresholds(threshold, groups, probs.shape, mask, lowest=-1)

    def select(block: Array, threshold: Array) -> Bool[Array, "rows classes"]:
        xp = namespace(block, threshold)
        on_negated = _is_within(_class_score(block, probs.dtype), threshold)
        on_complement = (1 - block <= threshold) | (1 - block.astype(np.float32) <= threshold)
        # The sign bit survives even where float32 rounds a tiny negative threshold to 0.
        within = xp.where(xp.signbit(threshold), on_negated, on_complement)
        return _with_top_class(within, block, threshold)

    return masked(map_rows(select, probs.shape[:-1], probs, threshold), for_each_class(mask), False)


@keeps_jax_arrays
def adaptive_scores(
    probs: ArrayInput,
    labels: ArrayInput,
    *,
    key: jax.typing.ArrayLike | None = None,
    where: ArrayInput | None = None,
) -> Float[Array, "*rows"]:
    """Compute the score of adaptive prediction sets (APS), which goes with `adaptive_sets`.

    It is Σ_{c ranked before the label} p_c + u p_label (Romano et al., 2020). Tied classes are
    ranked in their order. These sets are larger than those of `class_scores`, but they cover easy
    and hard rows more evenly.

    Args:
        probs: The probabilities of held-out rows.
        labels: The class of each row.
        key: It draws a uniform u for each row. Without it u is 1, which gives a confident model
            much larger sets.
        where: False marks a row as padding.

    Returns:
        One score for each row, from 0 to 1. Padding gets NaN.

    >>> adaptive_scores([[0.125, 0.625, 0.25]] * 3, [0, 1, 2]).tolist()
    [1.0, 0.625, 0.875]
    """
    probs, labels, mask = as_labelled(probs, labels, where)

    def score(block: Array, shares: Array, labels: Array) -> Float[Array, " rows"]:
        return at_labels(_mass_up_to_each_class(block, shares), labels)

    shares = _own_shares(key, labels.shape)
    return masked(map_rows(score, labels.shape, probs, shares, labels), mask, np.nan)


@keeps_jax_arrays
def adaptive_sets(
    probs: ArrayInput,
    threshold: ArrayInput,
    *,
    key: jax.typing.ArrayLike | None = None,
    groups: ArrayInput | None = None,
    where: ArrayInput | None = None,
) -> Bool[Array, "*rows classes"]:
    """Select the classes whose `adaptive_scores` are at most `threshold`, and always the top class.

    Args:
        probs: The probabilities of new rows.
        threshold: One number, or one for each class.
        key: Give a new key for each call if the held-out scores had one, and none if they had none.
        groups: The group of each row. With it, `threshold` has one number for each group.
        where: False marks a row as padding.

    Returns:
        A boolean for each row and class, as from `conformal_sets`.

    >>> adaptive_sets([0.125, 0.625, 0.25], 0.9).tolist()
    [False, True, True]
    """
    probs, mask = as_probs(probs, where)
    threshold = _as_thresholds(threshold, groups, probs.shape, mask, lowest=0)

    def select(block: Array, shares: Array, threshold: Array) -> Bool[Array, "rows classes"]:
        within = _is_within(_mass_up_to_each_class(block, shares), threshold)
        return _with_top_class(within, block, threshold)

    rows = probs.shape[:-1]
    sets = map_rows(select, rows, probs, _own_shares(key, rows), threshold)
    return masked(sets, for_each_class(mask), False)


def _mass_up_to_each_class(
    probs: Float[Array, "rows classes"], own_share: Float[Array, " rows"]
) -> Float[Array, "rows classes"]:
    xp = namespace(probs)
    order = xp.argsort(-probs, axis=-1, stable=True)
    running = xp.take_along_axis(probs, order, -1).cumsum(-1)
    mass = xp.take_along_axis(running, xp.argsort(order, axis=-1), -1)
    # Dividing by the total keeps a row's rounding error from deciding between scores near 1.
    return (mass - (1 - own_share[:, None]) * probs) / running[:, -1:]


def _own_shares(key: jax.typing.ArrayLike | None, rows: tuple[int, ...]) -> Array:
    return np.ones(rows) if key is None else uniforms(key, math.prod(rows)).reshape(rows)


def _is_within(scores: Array, threshold: Array) -> Bool[Array, "rows classes"]:
    # The threshold may have been rounded in float32, so ties in float32 count too.
    return (scores <= threshold) | (scores.astype(np.float32) <= threshold)


def _with_top_class(within: Array, probs: Array, threshold: Array) -> Bool[Array, "rows classes"]:
    is_valid = ~namespace(threshold).isnan(threshold).any(-1, keepdims=True)
    return (within | (probs == probs.max(-1, keepdims=True))) & is_valid


def _as_thresholds(
    threshold: ArrayInput,
    groups: ArrayInput | None,
    shape: tuple[int, ...],
    where: Mask,
    lowest: int,
) -> Float[Array, "..."]:
    """Return thresholds for each row, on a last axis that broadcasts over the classes."""
    threshold = as_numbers("threshold", with_axes("threshold", threshold))
    is_in_range = threshold >= lowest * (1 + SUM_TOLERANCE)
    threshold = checked("threshold", threshold, is_in_range, f"at least {lowest}")
    if groups is not None or not threshold.ndim:
        threshold = threshold_of_rows("threshold", threshold, groups, shape[:-1], where)[..., None]
    elif threshold.shape != shape[-1:]:
        raise ValueError(
            f"threshold must be one number, or one for each of the {shape[-1]} classes, got shape "
            f"{threshold.shape}; with one for each group, pass groups="
        )
    return namespace(threshold).broadcast_to(threshold, (*shape[:-1], threshold.shape[-1]))
