"""The order of the rows in an epoch, which is the same on the host and on the device."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray, UInt32

from jaxdrop.checks import AnyArray
from jaxdrop.keys import plain_key

ONE_SORT = 1600  # Up to this many rows take one sort, so padding them changes nothing.


def epoch_keys(key: PRNGKeyArray, epoch: AnyArray) -> Key[Array, "2"]:
    """Return a key for the order and one for the masks. A resumed run finds the same ones."""
    return jax.random.split(jax.random.fold_in(plain_key(key), epoch))


def count_sorts(rows: int) -> int:
    """Return enough sorts that the rows' random ranks, all taken together, hardly ever tie."""
    return max(math.ceil(3 * math.log2(rows) / 32), 1)


def draw_ranks(
    key: PRNGKeyArray, sorts: int, slots: int, epoch: AnyArray
) -> UInt32[Array, "sorts slots"]:
    """Draw a rank for each row in each sort. They do not depend on how many slots follow."""
    key, ranks = epoch_keys(key, epoch)[0], []
    for _ in range(sorts):
        key, own = jax.random.split(key)
        ranks.append(jax.random.bits(own, (slots,), jnp.uint32))
    return jnp.stack(ranks)


def shuffle(ranks: AnyArray, rows: int | AnyArray) -> AnyArray:
    """Return the first `rows` numbers in the order of their ranks, and then the padding."""
    xp = ranks.__array_namespace__()
    order = places = xp.arange(ranks.shape[1])
    for each in ranks:
        order = order[xp.argsort(xp.where(places < rows, each, ~np.uint32(0)), stable=True)]
    return order
