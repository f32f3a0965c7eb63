"""Make a key of each kind from a user's key."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, PRNGKeyArray

from jaxdrop.checks import check_count, check_key
from jaxdrop.keys.fast import FAST
from jaxdrop.keys.sliced import SLICED
from jaxdrop.keys.stratified import STRATIFIED, stratify
from jaxdrop.keys.words import threefry_key


def plain_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Convert a key of any generator, typed or legacy, to JAX's default generator.

    Returns:
        A typed Threefry key.
    """
    check_key(key)
    data = jax.random.key_data(key)
    return threefry_key(data if data.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32))


def fast_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Convert a key to a generator that draws several times faster on a CPU.

    Returns:
        A fast key, or `key` itself if it is stratified.
    """
    check_key(key)
    if any(key.dtype == jax.random.key_dtype(kind) for kind in (STRATIFIED, SLICED)):
        return key
    return jax.random.wrap_key_data(jax.random.key_data(plain_key(key)), impl=FAST)


def stratified_keys(key: PRNGKeyArray, n: int) -> Key[Array, " n"]:
    """Split a key into `n` keys that together draw a Latin hypercube.

    Wherever a model draws a random number, the n keys put one draw in each of n equally likely
    intervals, in an order that is independent from number to number. Each key alone gives the
    usual distribution, so averages stay unbiased and vary less (McKay et al. 1979).

    A model that seeds its own generator from `jax.random.key_data` gets independent draws.

    Args:
        key: A random key.
        n: The number of keys.

    Returns:
        An array of `n` keys, to use like the result of `jax.random.split(key, n)`.

    >>> keys = stratified_keys(jax.random.key(0), 4)
    >>> jax.vmap(lambda key: jax.random.bernoulli(key, 0.5, (3,)))(keys).sum(0).tolist()
    [2, 2, 2]
    """
    return _stratified_keys(key, check_count("n", n))


@functools.partial(jax.jit, static_argnames="n")
def _stratified_keys(key: PRNGKeyArray, n: int) -> Key[Array, " n"]:
    return stratify(plain_key(key), jnp.arange(n), n)
