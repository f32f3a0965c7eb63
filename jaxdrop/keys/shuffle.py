"""Random permutations in which each item finds its own place, without a sort."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdrop.keys.words import GOLDEN, Words, hash_words, high_product

_ROUNDS = 8


def permutation(key: PRNGKeyArray, size: int) -> Int[Array, " size"]:
    """Draw a random permutation of `range(size)`.

    Returns:
        A new place for each item. The place of any one item is exactly uniform.
    """
    seed, pivot = jnp.broadcast_to(jax.random.bits(key, (2, 1), jnp.uint32), (2, size))
    return shuffle(jnp.arange(size, dtype=jnp.uint32), jnp.uint32(size), seed, pivot).astype(int)


def shuffle(place: Words, size: Words, seed: Words, pivot: Words) -> Words:
    """Return where `place` goes in the permutation of `range(size)` that two random words choose.

    The method is swap-or-not (Hoang et al. 2012). A last reflection about `pivot` makes the result
    uniform and independent of `seed`, however few the rounds are.
    """

    def swap_or_not(turn: Int[Array, ""], place: Words) -> Words:
        word = hash_words(seed + GOLDEN * turn.astype(jnp.uint32))
        partner = _reflect(place, word, size)
        return jnp.where(hash_words(word ^ jnp.maximum(place, partner)) & 1 == 1, partner, place)

    start = jnp.broadcast_to(place, seed.shape)
    swapped = jax.lax.fori_loop(np.int32(1), np.int32(1 + _ROUNDS), swap_or_not, start)
    return _reflect(swapped, pivot, size)


def _reflect(place: Words, word: Words, size: Words) -> Words:
    """Return (pivot - place) mod size, for a uniform pivot that `word` chooses."""
    difference = high_product(word, size) - place
    # Words have no sign, so a negative difference is huge and loses.
    return jnp.minimum(difference, difference + size)
