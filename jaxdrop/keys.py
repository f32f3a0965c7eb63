"""Random keys that are cheap to draw from, and keys whose draws are stratified."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

from jaxdrop.checks import check_count, check_key
from jaxdrop.engine.xla import materialize

_ROUNDS = 8
_RUN = 16
_GOLDEN = 0x9E3779B9


def plain_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key of JAX's default generator, from a key of any kind, typed or legacy."""
    check_key(key)
    data = jax.random.key_data(key)
    return _base(data if data.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32))


def fast_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key that draws several times faster on a CPU. A stratified key stays as it is."""
    check_key(key)
    if key.dtype == jax.random.key_dtype(_STRATIFIED):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(plain_key(key)), impl=_FAST)


def stratified_keys(key: PRNGKeyArray, n: int) -> PRNGKeyArray:
    """Like `jax.random.split(key, n)`, but together the keys draw a Latin hypercube.

    Wherever a model draws a random number, the n keys put one draw in each of n equally likely
    intervals, in an order that is independent from number to number. Each key alone gives the
    usual distribution, so averages stay unbiased and vary less (McKay et al. 1979).

    >>> keys = stratified_keys(jax.random.key(0), 4)
    >>> jax.vmap(lambda key: jax.random.bernoulli(key, 0.5, (3,)))(keys).sum(0).tolist()
    [2, 2, 2]
    """
    return _stratified_keys(key, check_count("n", n))


@functools.partial(jax.jit, static_argnames="n")
def _stratified_keys(key: PRNGKeyArray, n: int) -> PRNGKeyArray:
    return stratify(plain_key(key), jnp.arange(n), n)


def stratify(base: PRNGKeyArray, index: Any, size: Any) -> PRNGKeyArray:
    """The keys of members `index` in blocks of `size`. `base` is a plain key for each block."""
    place = jnp.stack(jnp.broadcast_arrays(index, size), axis=-1).astype(jnp.uint32)
    return jax.random.wrap_key_data(_pack(base, place), impl=_STRATIFIED)


def permutation(key: PRNGKeyArray, size: int) -> Array:
    """A place for each of range(size), without a sort. Each alone is exactly uniform."""
    seed, pivot = jnp.broadcast_to(jax.random.bits(key, (2, 1), jnp.uint32), (2, size))
    places = _permute(jnp.arange(size, dtype=jnp.uint32), seed, jnp.uint32(size))
    return _reflect(places, pivot, jnp.uint32(size)).astype(int)


def _base(data: UInt32[Array, " words"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(data[:2], impl="threefry2x32")


def _pack(base: PRNGKeyArray, rest: UInt32[Array, "... words"]) -> UInt32[Array, "... words"]:
    shape = jnp.broadcast_shapes(base.shape, rest.shape[:-1])
    parts = (jax.random.key_data(base), rest)
    return jnp.concatenate([jnp.broadcast_to(a, (*shape, a.shape[-1])) for a in parts], axis=-1)


def _hash(word: Array) -> Array:
    """A bijection that mixes all bits; the multipliers are from Wellons' Hash Prospector."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)


def _words(data: UInt32[Array, " words"], count: int, shape: tuple[int, ...]) -> Array:
    """`count` independent arrays of random words, on axis 0.

    Threefry is slow on a CPU, so each of its words seeds a short SplitMix run (Steele et al. 2014).
    """
    size = math.prod(shape)
    seeds = jax.random.bits(_base(data), (count, math.ceil(size / _RUN), 1), jnp.uint32)
    words = _hash(materialize(seeds) + np.arange(_RUN, dtype=np.uint32) * np.uint32(_GOLDEN))
    return jax.lax.collapse(words, 1)[:, :size].reshape(count, *shape)


def _to_width(high: Array, low: Array, width: int) -> Array:
    if width == 64:
        return (high.astype(jnp.uint64) << 32) | low.astype(jnp.uint64)
    return (high >> (32 - width)).astype(f"uint{width}")


def _fast_bits(data: UInt32[Array, "2"], width: int, shape: tuple[int, ...]) -> Array:
    words = _words(data, math.ceil(width / 32), shape)
    return _to_width(words[0], words[-1], width)


def _high_word(a: Array, b: Array) -> Array:
    """Of the 64-bit product. `lax.mulhi` does not compile on a mesh in JAX 0.10."""
    (a1, a0), (b1, b0) = ((word >> 16, word & 0xFFFF) for word in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + (((middle & 0xFFFF) + a0 * b1) >> 16)


def _reflect(place: Array, word: Array, size: Array) -> Array:
    """(pivot - place) mod size, for a uniform pivot taken from `word`."""
    difference = _high_word(word, size) - place
    return jnp.minimum(difference, difference + size)  # unsigned, so the negative one is huge


def _permute(place: Array, seed: Array, size: Array) -> Array:
    """A random permutation of range(size) for each seed: swap-or-not (Hoang et al. 2012)."""

    def swap_or_not(turn: Array, place: Array) -> Array:
        word = _hash(seed + np.uint32(_GOLDEN) * turn.astype(jnp.uint32))
        partner = _reflect(place, word, size)
        return jnp.where(_hash(word ^ jnp.maximum(place, partner)) & 1 == 1, partner, place)

    return lax.fori_loop(
        np.int32(1), np.int32(1 + _ROUNDS), swap_or_not, jnp.broadcast_to(place, seed.shape)
    )


def _stratified_bits(data: UInt32[Array, "4"], width: int, shape: tuple[int, ...]) -> Array:
    seed, pivot = materialize(_words(data, 2, shape))
    index, size = data[2], data[3]
    # The last reflection has a word of its own. That makes the stratum uniform and independent
    # of the jitter, however good the permutation is.
    stratum = _reflect(_permute(index, seed, size), pivot, size)
    jitter = _hash(_hash(seed) ^ (index * np.uint32(_GOLDEN)))

    # Strata are 2^32 / size wide: `whole` words, and `part` in units of 2^-32 words.
    whole, left = jnp.divmod(np.uint32(2**32 - 1), size)
    part = left * whole
    start, end = (edge * whole + _high_word(edge, part) for edge in (stratum, stratum + 1))
    word = materialize(start + _high_word(jitter, end - start))
    return _to_width(word, _hash(jitter + pivot), width)


def _generator(name: str, rest: list[int], random_bits: Callable[..., Array]) -> Any:
    """Keys that hold a plain key and some more words, which splitting and folding leave alone."""
    return define_prng_impl(
        key_shape=(2 + len(rest),),
        seed=lambda seed: _pack(jax.random.key(seed, impl="threefry2x32"), jnp.uint32(rest)),
        split=lambda data, shape: _pack(jax.random.split(_base(data), shape), data[2:]),
        fold_in=lambda data, number: _pack(jax.random.fold_in(_base(data), number), data[2:]),
        random_bits=random_bits,
        name=name,
        tag=name,
    )


_FAST = _generator("fast", [], _fast_bits)
# The further words are a member's index and its block's size. So all members of a block follow
# a model's splitting in step, and reach each draw with the same plain key.
_STRATIFIED = _generator("stratified", [0, 1], _stratified_bits)
