"""BatchBALD picks rows whose labels are informative together, so it skips near copies."""

from collections.abc import Callable
from typing import NamedTuple, SupportsIndex

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdrop.acquisition.batches import Batch, as_batch, as_size, free_rows
from jaxdrop.checks import check_count, check_key
from jaxdrop.information import entropy, mutual_information
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    in_namespace,
    keeps_jax_arrays,
    map_blocks,
    masked,
    namespace,
)
from jaxdrop.metrics.inputs import as_members
from jaxdrop.metrics.validation import with_axes

# BatchBALD holds this many joint probabilities at once, unless one row has more.
JOINT_VALUES = 2**20
# In a larger pool than this, a quick float32 pass chooses this many rows to score in float64.
SHORTLIST = 128


class _Labellings(NamedTuple):
    """These are ways to label the rows picked so far, each with its posterior over members."""

    weights: Float[Array, " labellings"]
    posterior: Float[Array, "labellings members"]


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
    pool, mask = as_members(member_probs, where)
    if pool.ndim != 3:
        raise ValueError(f"member_probs must have shape (members, rows, classes), got {pool.shape}")
    members, rows, classes = pool.shape
    free = free_rows(mask, rows)
    size = as_size(size, free)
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
            indices, gains = jax.lax.scan(pick, (start, free), draws)[1]
            return as_batch(indices, gains, (gains >= 0) & ~xp.isnan(pool[..., 0]).any(), rows)
        state, picks = (start, free), []
        for uniforms in draws:
            state, picked = pick(state, uniforms)
            picks.append(picked)
    return Batch(*map(np.array, zip(*picks, strict=True)))


def _best_row(
    labellings: _Labellings, pool: Float[Array, "members rows classes"], free: Bool[Array, " rows"]
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Return the free row of the highest gain, and that gain."""
    xp = namespace(pool)
    step = min(SHORTLIST, JOINT_VALUES // (pool.shape[-1] * labellings.weights.size))

    def gains_of(rows: Array, gains: Callable[[_Labellings, Array], ArrayInput]) -> Array:
        return map_blocks(
            lambda block: xp.asarray(gains(labellings, pool[:, block])), rows, min(step, rows.size)
        )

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
