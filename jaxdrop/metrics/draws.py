"""These random numbers come from a JAX key, and most counts of them share their compiled code."""

import functools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from jaxdrop.checks import check_key, is_concrete
from jaxdrop.metrics.arrays import Array


def words(key: jax.typing.ArrayLike, count: int, *folds: Array | int) -> UInt32[Array, " count"]:
    """Draw random words from `key`, after folding each of the numbers `folds` into it."""
    drawn = _words(key, folds, 2 ** (count - 1).bit_length())
    return cast(Array, np.asarray(drawn) if is_concrete(drawn) else drawn)[:count]


@functools.partial(jax.jit, static_argnames="count")
def _words(key: jax.Array, folds: tuple[jax.Array, ...], count: int) -> jax.Array:
    return jax.random.bits(functools.reduce(jax.random.fold_in, folds, key), (count,), jnp.uint32)


def uniforms(key: jax.typing.ArrayLike, count: int) -> Float[Array, " count"]:
    """Draw uniform numbers that float32 holds exactly, and that are never 0 or 1."""
    check_key(key)
    return ((words(key, count) >> 9) + 0.5) / 2**23
