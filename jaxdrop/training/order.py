"""The order of the rows in an epoch: the same on the host and in a kernel, padded or not."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.engine.xla import kernel
from jaxdrop.keys import plain_key

ONE_SORT = 1600  # up to this many rows take one sort, so padding them changes nothing


def epoch_keys(key: PRNGKeyArray, epoch: Array) -> PRNGKeyArray:
    """For the order and the masks. They follow the epoch's number, so a run can be resumed."""
    return jax.random.split(jax.random.fold_in(plain_key(key), epoch))


def shuffled(key: PRNGKeyArray, epoch: Array, slots: int, rows: Any) -> Array:
    """The first `rows` numbers in random order, and then the rest of range(slots)."""
    order = places = jnp.arange(slots)
    for ranks in _ranks(key, epoch, slots, _sorts(slots)):
        order = jax.lax.sort_key_val(jnp.where(places < rows, ranks, ~np.uint32(0)), order)[1]
    return order


def shuffled_on_host(key: PRNGKeyArray, epoch: Array, rows: int) -> np.ndarray:
    """As `shuffled`, with NumPy's far faster sort."""
    order = places = np.arange(rows, dtype=np.uint64)
    slots = 2 * 4 ** max(math.ceil(math.log(rows / 2, 4)), 6)
    for ranks in _ranks(key, epoch, slots, _sorts(rows)):
        # With its place in the low half of each word, a plain sort is stable.
        words = np.asarray(ranks)[:rows].astype(np.uint64) << 32 | places
        order = order[np.sort(words) & 0xFFFFFFFF]
    return order.astype(int)


def _sorts(rows: int) -> int:
    """Enough that the rows' random ranks, all taken together, hardly ever tie."""
    return math.ceil(3 * math.log2(rows) / 32)


@kernel
def _ranks(key: PRNGKeyArray, epoch: Array, slots: int, sorts: int) -> list[Array]:
    key, ranks = epoch_keys(key, epoch)[0], []
    for _ in range(sorts):
        key, own = jax.random.split(key)
        ranks.append(jax.random.bits(own, (slots,), jnp.uint32))
    return ranks
