"""A generator whose keys draw one sliced Latin hypercube (Qian 2012).

For each random number, the n members take n evenly spaced points of [0, 1), in a random order and
shifted at random. The members of a slice take every S-th of those points, so each slice is evenly
spaced too, as is the half in the even slices if S is even. The spread between slices bounds the
error of the whole.

A key stands for four words: two that all members share and that splitting changes, the member's
number, and the design (the numbers of members and of slices). Its data holds them scrambled.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, Key, PRNGKeyArray, UInt, UInt32

from jaxdrop.cpu import materialize
from jaxdrop.keys.words import (
    GOLDEN,
    FourWords,
    Words,
    hash_words,
    high_product,
    scramble,
    to_width,
    unscramble,
)

_MEMBER_BITS = 26  # The design has the number of members in these bits, and of slices above them.
_EXTREME = np.uint32(2**16)  # A probe draws this near to 0 or to 2^32.
_MULTIPLIER = np.uint32(0x915F77F5)  # This is from Steele and Vigna (2022).


def slice_keys(
    key: PRNGKeyArray, member: ArrayLike, members: ArrayLike, slices: int
) -> Key[Array, "..."]:
    """Make the keys of these members of a hypercube. Member m belongs to slice m mod `slices`.

    Args:
        key: A plain key, which chooses the hypercube.
        member: The members' numbers, from 0.
        members: How many members the hypercube has.
        slices: How many slices it has: fewer than 64.

    Returns:
        A key for each of the members.
    """
    design = jnp.uint32(members) | np.uint32(slices << _MEMBER_BITS)
    return _make_keys(key, 0, member, design)


def probe_keys(key: PRNGKeyArray, count: int) -> Key[Array, " count"]:
    """Make keys that draw next to 0 or next to 1, and so drop half the units at any usual rate."""
    return _make_keys(key, 1, jnp.arange(count), 0)


def _make_keys(key: PRNGKeyArray, tag: int, member: ArrayLike, design: ArrayLike) -> Array:
    first, second = jax.random.key_data(key)
    return jax.random.wrap_key_data(_pack(first, second, member, design, tag), impl=SLICED)


def _pack(
    first: Words, second: Words, member: ArrayLike, design: ArrayLike, tag: ArrayLike
) -> FourWords:
    """Return a key's data, with the tag mixed into its shared words by a Feistel network.

    Threefry would take longer to compile than a small net does.
    """
    for turn in range(1, 5):
        first, second = second, first ^ hash_words(second + hash_words(jnp.uint32(tag) + turn))
    words = jnp.broadcast_arrays(first, second, jnp.uint32(member), jnp.uint32(design))
    return scramble(jnp.stack(words, axis=-1))


def _fold_in(data: UInt32[Array, "4"], tag: ArrayLike) -> FourWords:
    first, second, member, design = unscramble(data)
    return _pack(first, second, member, design, tag)


def _split(data: UInt32[Array, "4"], shape: tuple[int, ...]) -> FourWords:
    return _fold_in(data, _count_up(shape))


def _random_bits(
    data: UInt32[Array, "4"], width: int, shape: tuple[int, ...]
) -> UInt[Array, "..."]:
    first, second, member, design = materialize(unscramble(data))
    members, slices = design % 2**_MEMBER_BITS, design >> _MEMBER_BITS
    place = hash_words(first + GOLDEN * _count_up(shape))
    shift, seed = hash_words(place ^ second), hash_words(place + GOLDEN * (second | 1))

    # The points are 2^32 / members apart, which is `whole` + `fraction` / 2^32.
    whole, remainder = jnp.divmod(np.uint32(2**32 - 1), members)
    point = _point(member, members, slices, seed)
    # The shift alone makes each draw uniform, even if a model has changed the key's data.
    word = shift + point * whole + high_product(point, remainder * whole)
    own = hash_words(seed + GOLDEN * ~member)
    word = jnp.where(design == 0, jnp.where(own >> 31 == 0, _EXTREME, ~_EXTREME), word)
    return to_width(materialize(word), own, width)


def _point(member: Words, members: Words, slices: Words, seed: Words) -> Words:
    """Return which of the evenly spaced points this member takes."""
    index, number = jnp.divmod(member, slices)
    size, larger = jnp.divmod(members, slices)
    # A slice trades places only with those of its own half and its own size.
    half, is_larger = number % 2, number < larger
    larger_in_half, in_half = (larger + 1 - half) // 2, (slices + 1 - half) // 2
    start = jnp.where(is_larger, 0, larger_in_half)
    alike = jnp.where(is_larger, larger_in_half, in_half - larger_in_half)
    offset = start + _shuffle(number // 2 - start, alike, seed + GOLDEN * half, rounds=5)
    step = _shuffle(index, size + is_larger, seed + GOLDEN * (2 + number), rounds=8)
    return half + 2 * offset + slices * step


def _shuffle(place: Words, size: Words, seed: Words, rounds: int) -> Words:
    """Permute `range(size)` by cheap rounds of swap-or-not, as the draws need no exact evenness."""
    word, fraction_bits = hash_words(seed), jax.lax.clz(size)
    for _ in range(rounds):
        word = word * _MULTIPLIER + 1
        difference = ((word >> (32 - fraction_bits)) * size >> fraction_bits) - place
        partner = jnp.minimum(difference, difference + size)  # A negative word is huge, and loses.
        coin = ((jnp.maximum(place, partner) + 1) * GOLDEN ^ word) * _MULTIPLIER >> 31
        place = jnp.where(coin == 1, partner, place)
    return place


def _count_up(shape: tuple[int, ...]) -> Words:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


SLICED = define_prng_impl(
    key_shape=(4,),
    seed=lambda seed: jax.random.key_data(slice_keys(jax.random.key(seed), 0, 1, 1)),
    split=_split,
    fold_in=_fold_in,
    random_bits=_random_bits,
    name="sliced",
    tag="sliced",
)
