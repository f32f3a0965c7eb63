"""Which rows of an unlabelled pool to label next.

Both functions take members' probabilities. Each member must be one sub-network for all rows, that
is, the rows must share their masks, or `batch_bald` cannot tell which rows are redundant.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxdrop.checks import check_count, is_concrete
from jaxdrop.engine.rows import pad, round_up
from jaxdrop.uncertainty.arrays import as_result, flat
from jaxdrop.uncertainty.inputs import as_member_probs
from jaxdrop.uncertainty.scores import entropy, floored_log, information

__all__ = ["Batch", "bald", "batch_bald"]

# How many joint probabilities are held at once, unless one row has more.
BATCH_ELEMENTS = 2**20


class Batch(NamedTuple):
    """Distinct rows, in the order in which they were picked, and the score of each in nats."""

    indices: Int[Array, " size"]
    scores: Float[Array, " size"]


class _Labellings(NamedTuple):
    """Ways in which the rows picked so far could be labelled. Unused slots have weight 0."""

    weights: Float[Array, " configurations"]
    log_posterior: Float[Array, "configurations members"]


def bald(member_probs: Float[ArrayLike, "members rows classes"], size: int) -> Batch:
    """The `size` rows of highest mutual information (Houlsby et al., 2011), from probabilities.

    Each row is scored alone, so near copies are picked together.
    """
    pool, size = _as_pool(member_probs, size)
    xp, scores = flat(information(pool))
    indices = xp.argsort(-scores, stable=True)[:size]
    return as_result(Batch(indices, scores[indices]))


def batch_bald(
    key: PRNGKeyArray,
    member_probs: Float[ArrayLike, "members rows classes"],
    size: int,
    configurations: int = 1000,
) -> Batch:
    """Greedily maximise I(y_1, …, y_size; member) (Kirsch et al., 2019), from probabilities.

    A row's score is I(y; member | labels of the rows picked before it), so the scores add up to the
    batch's joint information. That cannot pass log(members): once it is near, picks mean little.
    The earlier labels are enumerated while they have at most `configurations` combinations, and
    that many are sampled afterwards.

    Rows 0 and 1 are copies, so the second pick skips to row 2:

    >>> a, b = [1.0, 0.0], [0.0, 1.0]
    >>> member_probs = [[a, a, a], [a, a, b], [b, b, a], [b, b, a]]
    >>> batch_bald(jax.random.key(0), member_probs, 2).indices.tolist()
    [0, 2]
    """
    configurations = check_count("configurations", configurations)
    pool, size = _as_pool(member_probs, size)
    rows = pool.shape[1]  # which shrink in every round of labelling, so pad them
    padded = pad(np.asarray(pool), round_up(rows), axis=1) if is_concrete(pool) else pool
    return _batch_bald(key, padded, rows, size, configurations)


def _as_pool(member_probs: Any, size: int) -> tuple[Array, int]:
    member_probs, size = as_member_probs(member_probs), check_count("size", size)
    shape = member_probs.shape
    if len(shape) != 3:
        raise ValueError(f"member_probs must have shape (members, rows, classes), got {shape}")
    if size > shape[1]:
        raise ValueError(f"size must be at most the pool's {shape[1]} rows, got {size}")
    return member_probs, size


@partial(jax.jit, static_argnames=("size", "configurations"))
def _batch_bald(
    key: PRNGKeyArray, member_probs: Array, rows: Array, size: int, configurations: int
) -> Batch:
    members, padded, classes = member_probs.shape
    entropies = jax.lax.map(entropy, member_probs)

    def pick(state: tuple[_Labellings, Array], key: PRNGKeyArray) -> tuple[Any, Batch]:
        labellings, taken = state
        gains = _gains(labellings, member_probs, entropies)
        row = jnp.where(taken, -jnp.inf, gains).argmax()
        return (_extend(key, labellings, member_probs[:, row].T), taken.at[row].set(True)), Batch(
            row, gains[row]
        )

    slots = min(configurations, classes ** (size - 1))
    start = _Labellings(
        jax.nn.one_hot(0, slots, dtype=entropies.dtype),
        jax.nn.log_softmax(jnp.zeros((slots, members), entropies.dtype)),
    )
    return jax.lax.scan(pick, (start, jnp.arange(padded) >= rows), jax.random.split(key, size))[1]


def _gains(
    labellings: _Labellings,
    member_probs: Float[Array, "members rows classes"],
    entropies: Float[Array, "members rows"],
) -> Float[Array, " rows"]:
    """Each row's mutual information under the posterior over members, averaged over labellings."""
    weights, posterior = labellings.weights, jnp.exp(labellings.log_posterior)

    def total_entropy(row: Int[Array, ""]) -> Array:
        predicted = _dot(member_probs[:, row].T, posterior.T)
        return -jnp.sum(weights * predicted * floored_log(predicted))

    _, rows, classes = member_probs.shape
    batch = max(1, BATCH_ELEMENTS // (classes * len(weights)))
    total = jax.lax.map(total_entropy, jnp.arange(rows), batch_size=batch)
    # Taking both terms over the same labellings cancels most of their sampling error.
    return jnp.maximum(total - _dot(_dot(weights, posterior), entropies), 0)


def _extend(
    key: PRNGKeyArray, labellings: _Labellings, row: Float[Array, "classes members"]
) -> _Labellings:
    """Give every labelling each label of one more row. Keep all if they fit, or else a sample."""
    slots, classes = len(labellings.weights), len(row)
    predicted = _dot(jnp.exp(labellings.log_posterior), row.T)
    weights = (labellings.weights[:, None] * predicted).ravel()
    weights, every = weights / weights.sum(), jnp.arange(slots)
    strata = (every + jax.random.uniform(key, (slots,), weights.dtype)) / slots
    sample = jnp.searchsorted(weights.cumsum()[:-1], strata)
    fits = ~weights[slots:].any()
    earlier, label = jnp.divmod(jnp.where(fits, every, sample), classes)
    return _Labellings(
        jnp.where(fits, weights[:slots], 1 / slots),
        jax.nn.log_softmax(labellings.log_posterior[earlier] + floored_log(row)[label]),
    )


# A GPU's default precision is coarser than the differences between the best rows.
_dot = partial(jnp.matmul, precision="highest")
