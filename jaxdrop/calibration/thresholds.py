"""Split conformal prediction gives sets and intervals that reach a coverage for any model.

Score held-out rows, take a threshold of their scores with one of these functions, and predict every
answer whose score is at most that threshold.
"""

from fractions import Fraction
from typing import SupportsIndex

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdrop.checks import check_count, is_concrete, require
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    count_real,
    in_namespace,
    keeps_jax_arrays,
    masked,
    namespace,
    nan_unless,
    sort_real,
)
from jaxdrop.metrics.validation import (
    as_fraction,
    as_mask,
    as_numbers,
    as_scalar,
    exact_ceiling,
    over_rows,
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
    return _threshold(*_as_scores(scores, where), as_fraction("coverage", coverage))


def _threshold(scores: Float[Array, "*rows"], where: Mask, coverage: Fraction) -> Float[Array, ""]:
    xp, rows = namespace(scores), count_real(scores, where)
    rank = exact_ceiling(coverage, rows + 1, scores.size + 1)
    ranked = xp.append(in_namespace(xp, sort_real(scores, where)), np.inf)
    return nan_unless((rows > 0) & ~xp.isnan(scores).any(), ranked[rank - 1])


@keeps_jax_arrays
def group_thresholds(
    scores: ArrayInput,
    groups: ArrayInput,
    count: SupportsIndex,
    *,
    coverage: ArrayInput = 0.9,
    where: ArrayInput | None = None,
) -> Float[Array, " count"]:
    """Find a `conformal_threshold` for each class or group, from the scores of its own rows.

    Then P(score ≤ threshold_g | group = g) ≥ coverage for every group g. This is Mondrian
    conformal prediction (Vovk, 2012). With the labels as the groups, it covers each class.

    Args:
        scores: One score for each row.
        groups: The label or the group of each row, from 0 to `count` - 1.
        count: How many classes or groups there are. It is static under `jit`.
        coverage: The probability to reach in each group. It is static under `jit`.
        where: False marks a row as padding, as in `conformal_threshold`.

    Returns:
        One threshold for each group. It is infinite for a group with too few rows, or with none.

    >>> group_thresholds([1, 2, 3, 10, 20, 30], [0, 0, 0, 1, 1, 1], 3, coverage=0.5).tolist()
    [2.0, 20.0, inf]
    """
    (scores, mask), count = _as_scores(scores, where), check_count("count", count)
    groups, valid = _as_groups(groups, count, scores.shape, mask)
    xp = namespace(scores, groups)
    scores = in_namespace(xp, scores).ravel()
    groups = xp.ravel(masked(groups, mask, count))  # Padding sorts after the last group.
    order = xp.lexsort((scores, groups))
    bounds = xp.searchsorted(groups[order], xp.arange(count + 1))
    rows = xp.diff(bounds)
    rank = exact_ceiling(as_fraction("coverage", coverage), rows + 1, scores.size + 1)
    found = scores[order].take(bounds[:-1] + rank - 1, mode="clip")
    valid = valid.all() & rows.any() & ~xp.isnan(scores).any()
    return nan_unless(valid, masked(found, rank <= rows, np.inf))


@keeps_jax_arrays
def asymmetric_thresholds(
    scores: ArrayInput, *, coverage: ArrayInput = 0.9, where: ArrayInput | None = None
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Find a threshold on each side of `signed_scores`, for `asymmetric_intervals`.

    P(score < lower) and P(score > upper) are each at most (1 - coverage) / 2, so skewed or biased
    errors are missed equally often on both sides (Linusson et al., 2014).

    Args:
        scores: One signed score for each row.
        coverage: The probability to reach between the two. It is static under `jit`.
        where: False marks a row as padding, as in `conformal_threshold`.

    Returns:
        The lower and the upper threshold. Both are infinite if there are too few rows.

    >>> [float(side) for side in asymmetric_thresholds(range(-2, 17), coverage=0.8)]
    [-1.0, 15.0]
    """
    scores, mask = _as_scores(scores, where)
    one_side = (1 + as_fraction("coverage", coverage)) / 2
    return -_threshold(-scores, mask, one_side), _threshold(scores, mask, one_side)


def _as_scores(scores: ArrayInput, where: ArrayInput | None) -> tuple[Float[Array, "*rows"], Mask]:
    scores = with_axes("scores", scores, "rows")
    # The outputs of one row are not exchangeable with those of other rows.
    row_axes = 1 if where is None else with_axes("where", where).ndim
    if scores.shape[row_axes:] not in ((), (1,)):
        raise ValueError(
            f"scores must have one score for each row, got shape {scores.shape}; to cover all of "
            "a row's outputs or labels at once, pass its largest score"
        )
    mask = as_mask(where, scores.shape)
    return as_numbers("scores", scores, mask), mask


def _as_groups(
    groups: ArrayInput, count: int, rows: tuple[int, ...], where: Mask
) -> tuple[Array, Array]:
    """Return each row's group, and whether it is valid, which a traced one may not be."""
    groups = with_axes("groups", groups)
    if jnp.issubdtype(groups.dtype, jnp.floating):
        raise ValueError(f"groups must hold integers, got dtype {groups.dtype}")
    groups = masked(over_rows("groups", groups, rows).astype(int), where, 0)
    valid = (groups >= 0) & (groups < count)
    if is_concrete(valid):
        require("groups", groups, valid, f"from 0 to {count - 1}")
    return masked(groups, valid, 0), valid


def threshold_of_rows(
    name: str, threshold: ArrayInput, groups: ArrayInput | None, rows: tuple[int, ...], where: Mask
) -> Float[Array, "..."]:
    """Return the one threshold of all rows, or with `groups` that of each row's group."""
    threshold = with_axes(name, threshold)
    if threshold.ndim != (groups is not None):
        raise ValueError(
            f"{name} must have shape (), or one number for each group if groups= is given; got "
            f"shape {threshold.shape} {'without' if groups is None else 'with'} groups"
        )
    if groups is None:
        return as_scalar(name, threshold)
    threshold = as_numbers(name, threshold)
    groups, valid = _as_groups(groups, len(threshold), rows, where)
    # The type stays as it is, because the ends of an interval are rounded outward by its precision.
    xp = namespace(threshold, groups)
    return xp.where(valid, xp.asarray(threshold)[groups], np.nan)
