"""These functions choose which rows of an unlabelled pool to label next.

They take members' probabilities, of shape (members, rows, classes). Each member must be the same
sub-network for all rows, as those of `sample_members` are.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdrop.checks import check_count, check_key, is_concrete
from jaxdrop.information import entropy, mutual_information
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    in_namespace,
    keeps_jax_arrays,
    map_items,
    masked,
    namespace,
)
from jaxdrop.metrics.inputs import as_members
from jaxdrop.metrics.scores import member_information, score_members
from jaxdrop.metrics.validation import with_axes

__all__ = ["Batch", "bald", "batch_bald"]

# BatchBALD holds this many joint probabilities at once, unless one row has more.
JOINT_VALUES = 2**20
# In a larger pool than this, a quick float32 pass chooses this many rows to score in float64.
SHORTLIST = 128


class Batch(NamedTuple):
    """These are distinct rows of a pool, in the order in which they were picked.

    Attributes:
        indices: The rows. Under `jit`, a pick that cannot be made has the pool's length as its
            index, which is out of range, and the score NaN.
        scores: The information of each pick, in nats.
    """

    indices: Int[Array, " size"]
    scores: Float[Array, " size"]


class _Labellings(NamedTuple):
    """These are ways to label the rows picked so far, each with its posterior over members."""

    weights: Float[Array, " labellings"]
    posterior: Float[Array, "labellings members"]


@keeps_jax_arrays
def bald(
    member_probs: ArrayInput, size: SupportsIndex, *, where: ArrayInput | None = None
) -> Batch:
    """Pick the `size` rows of highest mutual information (Houlsby et al., 2011).

    Each row is scored alone, so near copies are picked together. A row for which `where` is False
    is never picked.

    Returns:
        The `Batch` of rows and their scores.
    """
    pool, free, size = _as_pool(member_probs, size, where)
    scores = masked(score_members(member_information, pool, None), free, -np.inf)
    indices = namespace(scores).argsort(-scores, stable=True)[:size]
    return _as_batch(indices, scores[indices], pool)


@keeps_jax_arrays
def batch_bald(
    key: jax.typing.ArrayLike,
    member_probs: ArrayInput,
    size: SupportsIndex,
    configurations: SupportsIndex = 1000,
    *,
    where: ArrayInput | None = None,
) -> Batch:
    """Pick rows greedily to maximise I(y_1, …, y_size; member) (Kirsch et al., 2019).

    A row's score is I(y; member | the labels of the rows picked before it), so the scores add up
    to the joint information of the batch. That is at most log(members), so a large batch needs
    many members.

    Args:
        key: It chooses the labellings, once there are too many to enumerate.
        member_probs: The members' probabilities for the pool.
        size: How many rows to pick.
        configurations: How many labellings of the earlier picks to enumerate or sample.
        where: A row for which this is False is never picked.

    Returns:
        The `Batch` of rows and their scores.

    Rows 0 and 1 are copies, so the second pick skips to row 2:

    >>> a, b = [1.0, 0.0], [0.0, 1.0]
    >>> member_probs = [[a, a, a], [a, a, b], [b, b, a], [b, b, a]]
    >>> batch_bald(jax.random.key(0), member_probs, 2).indices.tolist()
    [0, 2]
    """
    check_key(key)
    pool, free, size = _as_pool(member_probs, size, where)
    members, rows, classes = pool.shape
    count = min(check_count("configurations", configurations), classes ** (size - 1))
    keys = jax.random.split(key, size)
    draws = with_axes("draws", jax.vmap(lambda key: jax.random.uniform(key, (count,)))(keys))
    xp = namespace(pool, draws)
    pool, free, draws = xp.asarray(pool), xp.asarray(free), in_namespace(xp, draws)

    def pick(
        state: tuple[_Labellings, Array], uniforms: Array
    ) -> tuple[tuple[_Labellings, Array], tuple[Array, Array]]:
        labellings, free = state
        row, gain = _best_row(labellings, pool, free)
        labellings = _extend(labellings, in_namespace(xp, pool[:, row]), uniforms)
        return (labellings, free & (xp.arange(rows) != row)), (row, gain)

    # At first there is one labelling, the empty one. The other places have weight 0.
    dtype = float if xp is np else pool.dtype
    start = _Labellings(
        xp.eye(1, count, dtype=dtype)[0], xp.full((count, members), 1 / members, dtype)
    )
    # A GPU's default precision is coarser than the differences between the best rows.
    with jax.default_matmul_precision("highest"):
        if xp is not np:
            return _as_batch(*jax.lax.scan(pick, (start, free), draws)[1], pool)
        state, picks = (start, free), []
        for uniforms in draws:
            state, picked = pick(state, uniforms)
            picks.append(picked)
    return Batch(*map(np.array, zip(*picks, strict=True)))


def _as_pool(
    member_probs: ArrayInput, size: SupportsIndex, where: ArrayInput | None
) -> tuple[Float[Array, "members rows classes"], Bool[Array, " rows"], int]:
    (pool, free), size = as_members(member_probs, where), check_count("size", size)
    if pool.ndim != 3:
        raise ValueError(f"member_probs must have shape (members, rows, classes), got {pool.shape}")
    free = np.ones(pool.shape[1], bool) if free is None else free
    rows = int(free.sum()) if is_concrete(free) else free.size
    if size > rows:
        raise ValueError(f"size must be at most the pool's {rows} rows, got {size}")
    return pool, free, size


def _as_batch(indices: Int[Array, " size"], scores: Float[Array, " size"], pool: Array) -> Batch:
    if is_concrete(scores):
        return Batch(indices, scores)
    valid = (scores >= 0) & ~jnp.isnan(pool[..., 0]).any()
    return Batch(masked(indices, valid, pool.shape[1]), masked(scores, valid, np.nan))


def _best_row(
    labellings: _Labellings, pool: Float[Array, "members rows classes"], free: Bool[Array, " rows"]
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Return the free row of the highest gain, and that gain."""
    xp = namespace(pool)
    step = max(1, min(SHORTLIST, JOINT_VALUES // (pool.shape[-1] * labellings.weights.size)))

    def gains_of(rows: Array, gains: Callable[[_Labellings, Array], ArrayInput]) -> Array:
        # Blocks of one size share their compiled code, so the last one is filled with repeats.
        blocks = xp.resize(rows, (math.ceil(rows.size / step), min(step, rows.size)))
        each = map_items(lambda block: xp.asarray(gains(labellings, pool[:, block])), blocks)
        return each.ravel()[: rows.size]

    rows = np.flatnonzero(free) if xp is np else xp.arange(free.size)
    if xp is np and rows.size > SHORTLIST:
        rows = np.sort(rows[np.argsort(-gains_of(rows, _quick_gains), kind="stable")[:SHORTLIST]])
    gains = masked(gains_of(rows, _gains), free[rows], -np.inf)
    return rows[gains.argmax()], gains.max()


def _gains(
    labellings: _Labellings, probs: Float[Array, "members rows classes"]
) -> Float[Array, " rows"]:
    """Return each row's mutual information under the posterior, averaged over the labellings."""
    (weights, posterior), (members, rows, classes) = labellings, probs.shape
    probs = in_namespace(namespace(probs), probs)
    predicted = (probs.reshape(members, -1).T @ posterior.T).reshape(rows, classes, -1)
    # Taking both entropies over the same labellings cancels most of their sampling error.
    total, expected = entropy(predicted, axis=1) @ weights, weights @ posterior @ entropy(probs)
    return mutual_information(total, expected)


_quick_gains = jax.jit(_gains)


def _extend(
    labellings: _Labellings,
    probs: Float[Array, "members classes"],
    uniforms: Float[Array, " labellings"],
) -> _Labellings:
    """Give every labelling each label of one more row. Keep all if they fit, or else a sample."""
    xp, count = namespace(labellings, probs), len(uniforms)
    weights = (labellings.weights[:, None] * (labellings.posterior @ probs)).ravel()
    weights, places = weights / weights.sum(), xp.arange(count)
    stratified_sample = xp.searchsorted(weights.cumsum()[:-1], (places + uniforms) / count)
    all_fit = ~weights[count:].any()
    earlier, label = xp.divmod(xp.where(all_fit, places, stratified_sample), probs.shape[-1])
    joint = labellings.posterior[earlier] * probs.T[label]
    evidence = joint.sum(-1, keepdims=True)  # This is 0 for a labelling that no member allows.
    return _Labellings(
        xp.where(all_fit, weights[:count], 1 / count), joint / masked(evidence, evidence > 0, 1)
    )
