"""BALD, or Bayesian active learning by disagreement, scores each row by its mutual information."""

from typing import SupportsIndex

import jax
from jaxtyping import Bool, Float

from jaxdrop.acquisition.batches import (
    Batch,
    Priority,
    as_size,
    by_score,
    free_rows,
    pick,
    pool_places,
    power_priority,
)
from jaxdrop.acquisition.shortlist import estimate_information, shortlist
from jaxdrop.checks import is_concrete
from jaxdrop.metrics.arrays import Array, ArrayInput, Mask, keeps_jax_arrays, map_blocks
from jaxdrop.metrics.inputs import as_members
from jaxdrop.metrics.scores import gaussian_mutual_information, member_information, score_members
from jaxdrop.metrics.validation import as_mask, with_axes

# The rows of a shortlist are copied to be scored, and this is the most values in one copy.
COPIED_VALUES = 2**17


@keeps_jax_arrays
def bald(
    member_probs: ArrayInput,
    size: SupportsIndex,
    *,
    pooling: str = "mean",
    where: ArrayInput | None = None,
) -> Batch:
    """Pick the `size` rows of highest mutual information, H(mean_m p_m) - mean_m H(p_m).

    This is BALD (Houlsby et al., 2011). Each row is scored alone, so near copies are picked
    together.

    Args:
        member_probs: The members' probabilities for the pool. Any axes between the rows and the
            classes hold tokens, pixels or labels.
        size: How many rows to pick.
        pooling: How `pooled_scores` combines those axes.
        where: False marks a row, token or pixel as padding. A row of padding is never picked.

    Returns:
        The `Batch` of rows and their scores.

    >>> bald([[[0.5, 0.5], [1.0, 0.0]], [[0.5, 0.5], [0.0, 1.0]]], 1).indices.tolist()
    [1]
    """
    return _pick_by_information(*as_pool(member_probs, where), size, pooling, by_score)


@keeps_jax_arrays
def power_bald(
    key: jax.typing.ArrayLike,
    member_probs: ArrayInput,
    size: SupportsIndex,
    power: ArrayInput = 1.0,
    *,
    pooling: str = "mean",
    where: ArrayInput | None = None,
) -> Batch:
    """Draw rows without replacement, with probabilities in proportion to (BALD's score)^power.

    This is PowerBALD (Kirsch et al., 2023). It avoids near copies at the cost of `bald`, and so
    suits batches that are too large for `batch_bald`. The arguments are those of `power_batch` and
    `bald`.

    Returns:
        The `Batch` of rows and their mutual information.

    >>> member_probs = [[[0.5, 0.5], [1.0, 0.0]], [[0.5, 0.5], [0.0, 1.0]]]
    >>> power_bald(jax.random.key(0), member_probs, 1).indices.tolist()
    [1]
    """
    pool, mask, free = as_pool(member_probs, where)
    return _pick_by_information(pool, mask, free, size, pooling, power_priority(key, power, free))


@keeps_jax_arrays
def gaussian_bald(
    member_mean: ArrayInput,
    member_variance: ArrayInput,
    size: SupportsIndex,
    *,
    pooling: str = "sum",
    where: ArrayInput | None = None,
) -> Batch:
    """Pick the `size` rows of a regression with the highest `metrics.gaussian_mutual_information`.

    The score is log(1 + disagreement / noise) / 2 if the members agree on the noise (MacKay, 1992).
    So it passes over rows that are only noisy, which the variance would pick.

    Args:
        member_mean: The members' predictions for the pool, of shape (members, rows, ...).
        member_variance: Their variances, which broadcast to them.
        size: How many rows to pick.
        pooling: How `pooled_scores` combines a row's outputs.
        where: False marks a row or output as padding. A row of padding is never picked.

    Returns:
        The `Batch` of rows and their scores.

    >>> gaussian_bald([[-2, -1], [2, 1]], [100, 1], 1).indices.tolist()
    [1]
    """
    member_mean = with_axes("member_mean", member_mean, "members", "rows")
    scores = gaussian_mutual_information(member_mean, member_variance, where=where)
    mask = as_mask(where, scores.shape)
    return pick(pool_places(scores, mask, pooling), free_rows(mask, len(scores)), size)


def as_pool(
    member_probs: ArrayInput, where: ArrayInput | None, name: str = "member_probs"
) -> tuple[Float[Array, "members rows *places classes"], Mask, Bool[Array, " rows"]]:
    """Return each member's distributions, the mask of their places, and which rows are real."""
    pool, mask = as_members(member_probs, where, name)
    if pool.ndim < 3:
        raise ValueError(f"{name} must have shape (members, rows, ..., classes), got {pool.shape}")
    return pool, mask, free_rows(mask, pool.shape[1])


def _pick_by_information(
    pool: Array, where: Mask, free: Array, size: SupportsIndex, pooling: str, priority: Priority
) -> Batch:
    def exact(rows: Array | slice) -> Array:
        real = None if where is None else where[rows]
        return pool_places(score_members(member_information, pool[:, rows], real), real, pooling)

    if not is_concrete((pool, priority(free * 1.0))):
        return pick(exact(slice(None)), free, size, priority)
    scores, errors = (pool_places(each, where, pooling) for each in estimate_information(pool))
    lower, upper = priority(scores - errors), priority(scores + errors)
    close = shortlist(lower, upper, free, as_size(size, free))
    (rows,) = close.nonzero()
    scores[rows] = map_blocks(exact, rows, min(COPIED_VALUES // pool[:, 0].size, len(rows)))
    return pick(scores, close, size, priority)
