"""Arithmetic on 32-bit words, and a cheap source of random ones."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray, UInt, UInt32

from jaxdrop.checks import AnyArray
from jaxdrop.cpu import materialize

Words = UInt32[Array, "..."]
FourWords = UInt32[Array, "... 4"]

# The multiples of 2^32 / golden ratio spread evenly over all words.
GOLDEN = np.uint32(0x9E3779B9)
_MULTIPLIERS = (0x7FEB352D, 0x846CA68B)  # These are from Wellons' Hash Prospector.
_WORDS_PER_SEED = 16

# Scrambling adds a weighted sum of the words to each word, and then hashes it. These two vectors
# are orthogonal modulo 2^32, so that leaves the sum as it was, and it can be subtracted again.
# Each word gets an odd multiple of the index, so no two members share a word.
_WEIGHTS = np.array([0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0xF416C4A6], np.uint32)
_DIRECTION = np.array([0x9E3779B1, 0x165667B1, 0x6A09E666, 1], np.uint32)


def hash_words(words: AnyArray) -> AnyArray:
    """Mix all the bits of each word. Different words give different results."""
    first, second = map(np.uint32, _MULTIPLIERS)
    words = (words ^ (words >> 16)) * first
    words = (words ^ (words >> 15)) * second
    return words ^ (words >> 16)


def unhash_words(words: Words) -> Words:
    """Undo `hash_words`."""
    first, second = (np.uint32(pow(multiplier, -1, 2**32)) for multiplier in _MULTIPLIERS)
    words = (words ^ (words >> 16)) * second
    words = (words ^ (words >> 15) ^ (words >> 30)) * first
    return words ^ (words >> 16)


@jax.jit
def scramble(words: FourWords) -> FourWords:
    """Turn the four words that a key stands for into its data.

    Some models seed themselves from a few words of a key's data. So each word of the data must
    look random, and differ between all the members.
    """
    return hash_words(words + _shear(words))


@jax.jit
def unscramble(data: FourWords) -> FourWords:
    """Undo `scramble`."""
    sheared = unhash_words(data)
    return sheared - _shear(sheared)


def _shear(words: FourWords) -> FourWords:
    return _DIRECTION * (_WEIGHTS * words).sum(-1, jnp.uint32, keepdims=True)


def high_product(a: Words, b: Words) -> Words:
    """Return the high word of the 64-bit product of `a` and `b`."""
    # `lax.mulhi` does the same, but does not compile on a mesh in JAX 0.10.
    (a1, a0), (b1, b0) = ((word >> 16, word & 0xFFFF) for word in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + (((middle & 0xFFFF) + a0 * b1) >> 16)


def to_width(high: Words, low: Words, width: int) -> UInt[Array, "..."]:
    """Return the first `width` bits of the 64 that `high` and `low` make together."""
    if width == 64:
        return (high.astype(jnp.uint64) << 32) | low.astype(jnp.uint64)
    return (high >> (32 - width)).astype(f"uint{width}")


def threefry_key(data: UInt32[Array, "... 2"]) -> Key[Array, "..."]:
    """Return the plain key that has this data."""
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def random_words(key: PRNGKeyArray, count: int, shape: tuple[int, ...]) -> Words:
    """Draw `count` independent arrays of random words, stacked on axis 0.

    Threefry is slow on a CPU, so each of its words seeds a short SplitMix run (Steele et al. 2014).
    """
    size = math.prod(shape)
    seeds = jax.random.bits(key, (count, math.ceil(size / _WORDS_PER_SEED), 1), jnp.uint32)
    words = hash_words(materialize(seeds) + np.arange(_WORDS_PER_SEED, dtype=np.uint32) * GOLDEN)
    return jax.lax.collapse(words, 1)[:, :size].reshape(count, *shape)
