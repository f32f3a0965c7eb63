"""Random keys that are cheap to draw from, and keys whose draws are stratified."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

from jaxdrop.checks import check_count

_ROUNDS = 8
_GOLDEN = 0x9E3779B9


def plain_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key of JAX's default generator, from a key of any kind, typed or legacy."""
    if not (jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.dtype == jnp.uint32):
        raise ValueError(f"key must be a random key, like jax.random.key(0), got {key.dtype}")
    data = jax.random.key_data(key)
    return _base(data if data.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32))


def fast_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key that splits as `plain_key(key)` does, and draws several times faster on a CPU."""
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


def _base(data: UInt32[Array, " words"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(data[:2], impl="threefry2x32")


def _pack(base: PRNGKeyArray, rest: UInt32[Array, "... words"]) -> UInt32[Array, "... words"]:
    shape = jnp.broadcast_shapes(base.shape, rest.shape[:-1])
    parts = (jax.random.key_data(base), rest)
    return jnp.concatenate([jnp.broadcast_to(a, (*shape, a.shape[-1])) for a in parts], axis=-1)


def _fast_bits(data: UInt32[Array, " words"], width: int, shape: tuple[int, ...]) -> Array:
    # Only the drawing uses threefry4x32. XLA takes exponential time over chains of its splits.
    key = jax.random.wrap_key_data(jnp.pad(data[:2], (0, 2)), impl="threefry4x32")
    return jax.random.bits(key, shape, f"uint{width}")


def _hash(word: Array) -> Array:
    """A bijection that mixes all bits; the multipliers are from Wellons' Hash Prospector."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)


def _reflect(place: Array, word: Array, size: Array) -> Array:
    """(pivot - place) mod size, for a uniform pivot taken from `word`."""
    difference = lax.mulhi(word, size) - place
    return jnp.minimum(difference, difference + size)  # unsigned, so the negative one is huge


def _permute(place: Array, seed: Array, size: Array) -> Array:
    """A random permutation of range(size) for each seed: swap-or-not (Hoang et al. 2012)."""
    for turn in range(_ROUNDS):
        word = _hash(seed + np.uint32(_GOLDEN * (turn + 1) % 2**32))
        partner = _reflect(place, word, size)
        swap = _hash(word ^ jnp.maximum(place, partner)) & 1
        place = jnp.where(swap == 1, partner, place)
    return place


def _stratified_bits(data: UInt32[Array, "4"], width: int, shape: tuple[int, ...]) -> Array:
    seed, pivot = _fast_bits(data, 32, (2, *shape))
    index, size = data[2], data[3]
    # The last reflection has a word of its own. That makes the stratum uniform and independent
    # of the jitter, however good the permutation is.
    stratum = _reflect(_permute(index, seed, size), pivot, size)
    jitter = _hash(_hash(seed) ^ (index * np.uint32(_GOLDEN)))

    # Strata are 2^32 / size wide: `whole` words, and `part` in units of 2^-32 words.
    whole, left = jnp.divmod(np.uint32(2**32 - 1), size)
    part = left * whole
    start, end = (edge * whole + lax.mulhi(edge, part) for edge in (stratum, stratum + 1))
    word = start + lax.mulhi(jitter, end - start)
    if width == 64:
        return (word.astype(jnp.uint64) << 32) | _hash(jitter + pivot).astype(jnp.uint64)
    return (word >> (32 - width)).astype(f"uint{width}")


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
