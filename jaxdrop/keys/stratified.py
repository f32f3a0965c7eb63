"""A generator whose keys, in blocks, draw Latin hypercubes.

A key stands for four words: the two of its block's plain key, the member's index in the block, and
the block's size. Splitting and folding change only the plain key. So all members of a block follow
a model's splitting in step, and reach each draw with the same plain key. A key's data holds the
four words scrambled.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, Key, UInt, UInt32

from jaxdrop.cpu import materialize
from jaxdrop.keys.shuffle import shuffle
from jaxdrop.keys.words import (
    GOLDEN,
    FourWords,
    hash_words,
    high_product,
    random_words,
    scramble,
    threefry_key,
    to_width,
    unscramble,
)

# The strata of a larger block would be too few words wide to be equally likely.
_LARGEST_BLOCK = 2**26


def stratify(base: Key[Array, "..."], index: ArrayLike, size: ArrayLike) -> Key[Array, "..."]:
    """Make the keys of members of stratified blocks. The arguments broadcast.

    Args:
        base: A plain key for each block.
        index: Each member's place in its block, from 0.
        size: The number of members in each block.

    Returns:
        A stratified key for each member.
    """
    place = jnp.stack(jnp.broadcast_arrays(index, size), axis=-1).astype(jnp.uint32)
    return jax.random.wrap_key_data(_pack(base, place), impl=STRATIFIED)


def _pack(base: Key[Array, "..."], place: UInt32[Array, "... 2"]) -> FourWords:
    """Return the data of the keys with these plain keys, and these indices and sizes."""
    return scramble(jnp.concatenate(jnp.broadcast_arrays(jax.random.key_data(base), place), -1))


def _split(data: UInt32[Array, "4"], shape: tuple[int, ...]) -> FourWords:
    words = unscramble(data)
    return _pack(jax.random.split(threefry_key(words[:2]), shape), words[2:])


def _fold_in(data: UInt32[Array, "4"], tag: ArrayLike) -> FourWords:
    words = unscramble(data)
    return _pack(jax.random.fold_in(threefry_key(words[:2]), tag), words[2:])


def _random_bits(
    data: UInt32[Array, "4"], width: int, shape: tuple[int, ...]
) -> UInt[Array, "..."]:
    """Draw each number at a random point of the stratum that a shuffle gives to this member."""
    words = unscramble(data)
    # Data that a model has changed belongs to no block, so it draws as a block of one member.
    in_block = (words[2] < words[3]) & (words[3] <= _LARGEST_BLOCK)
    place = jnp.where(in_block, words[2:], np.array([0, 1], np.uint32))
    (seed, pivot), (index, size) = materialize(
        (random_words(threefry_key(words[:2]), 2, shape), place)
    )
    stratum = shuffle(index, size, seed, pivot)
    jitter = hash_words(hash_words(seed) ^ (index * GOLDEN))

    # A stratum is 2^32 / size words wide, which is `whole` + `fraction` / 2^32.
    whole, remainder = jnp.divmod(np.uint32(2**32 - 1), size)
    fraction = remainder * whole
    start, end = (edge * whole + high_product(edge, fraction) for edge in (stratum, stratum + 1))
    word = materialize(start + high_product(jitter, end - start))
    return to_width(word, hash_words(jitter + pivot), width)


STRATIFIED = define_prng_impl(
    key_shape=(4,),
    seed=lambda seed: _pack(jax.random.key(seed, impl="threefry2x32"), jnp.uint32([0, 1])),
    split=_split,
    fold_in=_fold_in,
    random_bits=_random_bits,
    name="stratified",
    tag="stratified",
)
