"""EPIG scores a row by what its label would tell about the predictions for other rows."""

import contextlib
from typing import SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdrop.acquisition.batches import Batch, free_rows, pick
from jaxdrop.acquisition.disagreement import as_pool
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    in_namespace,
    keeps_jax_arrays,
    map_blocks,
    masked,
    namespace,
    nan_unless,
)

# A block has at most this many rows, and this many joint probabilities unless one row has more.
BLOCK_ROWS, JOINT_VALUES = 256, 2**20


@keeps_jax_arrays
def epig_scores(
    member_probs: ArrayInput,
    target_probs: ArrayInput,
    *,
    where: ArrayInput | None = None,
    target_where: ArrayInput | None = None,
) -> Float[Array, "*rows"]:
    """Compute the expected predictive information gain (EPIG), mean_t I(y; y_t).

    Here y is a pool row's label, y_t is that of a target row, and their joint distribution is
    mean_m p_m(y) p_m(y_t) (Bickford Smith et al., 2023). Unlike BALD, it passes over outliers that
    teach nothing about the targets. Its time grows with rows × targets × classes², so it is
    computed in JAX's precision even for NumPy arrays.

    Args:
        member_probs: The members' probabilities for the pool.
        target_probs: The same members' probabilities, in the same order, for unlabelled rows like
            those that you will predict. A hundred rows is usual.
        where: False marks a row of the pool as padding, which gets the score 0.
        target_where: False marks a target as padding.

    Returns:
        One score for each row, in nats. It is never more than the row's mutual information.

    The members disagree on both rows, but only the first tells them apart as the target does:

    >>> a, b = [1.0, 0.0], [0.0, 1.0]
    >>> epig_scores([[a, a], [a, b], [b, a], [b, b]], [[a], [a], [b], [b]]).round(3).tolist()
    [0.693, 0.0]
    """
    return _scores(member_probs, target_probs, where, target_where)[0]


@keeps_jax_arrays
def epig(
    member_probs: ArrayInput,
    target_probs: ArrayInput,
    size: SupportsIndex,
    *,
    where: ArrayInput | None = None,
    target_where: ArrayInput | None = None,
) -> Batch:
    """Pick the `size` rows of highest `epig_scores`, which also explains the other arguments.

    Returns:
        The `Batch` of rows and their scores.

    >>> a, b = [1.0, 0.0], [0.0, 1.0]
    >>> epig([[a, a], [a, b], [b, a], [b, b]], [[a], [b], [a], [b]], 1).indices.tolist()
    [1]
    """
    scores, mask = _scores(member_probs, target_probs, where, target_where)
    if scores.ndim != 1:
        raise ValueError(
            "member_probs must have shape (members, rows, classes); for tokens, pixels or labels, "
            "pass the `pooled_scores` of `epig_scores` to `top_batch`"
        )
    return pick(scores, free_rows(mask, len(scores)), size)


def _scores(
    member_probs: ArrayInput,
    target_probs: ArrayInput,
    where: ArrayInput | None,
    target_where: ArrayInput | None,
) -> tuple[Float[Array, "*rows"], Mask]:
    pool, mask, _ = as_pool(member_probs, where)
    targets, real, _ = as_pool(target_probs, target_where, "target_probs")
    members, *shape, classes = pool.shape
    if (len(targets), targets.shape[-1]) != (members, classes):
        raise ValueError(
            f"target_probs must come from the same {members} members as member_probs, and have "
            f"its {classes} classes, got shape {targets.shape}"
        )
    xp = namespace(pool, targets, real)
    pool, targets = (xp.asarray(each).reshape(members, -1, classes) for each in (pool, targets))
    real = np.ones(targets.shape[1], bool) if real is None else real.ravel()
    step = min(BLOCK_ROWS, JOINT_VALUES // (classes * targets[0].size))
    # Values that can be read give values that can be read, even inside a user's `jit`.
    with jax.ensure_compile_time_eval() if xp is np else contextlib.nullcontext():
        shared = jax.device_put((targets, nan_unless(real.sum() > 0, real / real.sum())))
        scores = map_blocks(
            lambda rows: xp.asarray(_information(pool[:, rows], *shared)),
            xp.arange(pool.shape[1]),
            step,
        )
    return masked(in_namespace(xp, scores).reshape(shape), mask, 0), mask


@jax.jit
def _information(
    probs: Float[jax.Array, "members rows classes"],
    targets: Float[jax.Array, "members targets classes"],
    weights: Float[jax.Array, " targets"],
) -> Float[jax.Array, " rows"]:
    """Return Σ p(y) p(y_t) ((1 + r) log(1 + r) - r), where 1 + r = p(y, y_t) / (p(y) p(y_t)).

    No term is negative, so small scores keep the digits that a difference of entropies would lose.
    """
    (mean, spread), (target_mean, target_spread) = map(_mean_and_spread, (probs, targets))
    r = jnp.matmul(spread.T, target_spread / len(probs), precision="highest")
    terms = (1 + r) * jnp.log1p(jnp.where(r <= -1, 0, r)) - r
    of_each_class = (terms * (weights[:, None] * target_mean).ravel()).sum(-1)
    scores = (mean * of_each_class.reshape(mean.shape)).sum(-1)
    return jnp.where(scores < 0, 0, scores)


def _mean_and_spread(
    probs: Float[jax.Array, "members rows classes"],
) -> tuple[Float[jax.Array, "rows classes"], Float[jax.Array, "members rows*classes"]]:
    """Return the members' mean, and each member's difference from it as a share of it."""
    probs = probs / probs.sum(-1, keepdims=True)
    mean = probs.mean(0)
    return mean, ((probs - mean) / jnp.maximum(mean, 1e-18)).reshape(len(probs), -1)
