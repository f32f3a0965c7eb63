"""These random numbers come from a JAX key, and a new count of them seldom compiles anything."""

import functools
from collections.abc import Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from jaxdrop.checks import check_key, is_concrete
from jaxdrop.keys.words import hash_words
from jaxdrop.metrics.arrays import Array
from jaxdrop.metrics.validation import with_axes

# A call into JAX costs as much as thousands of words, so many resamples are drawn at once.
BLOCK_WORDS = 2**18


def resample_words(
    key: jax.typing.ArrayLike, resamples: Array, part: int | None, rows: int
) -> UInt32[Array, "resamples rows"]:
    """Draw a random word for each row of these resamples. Each `part` gets other words."""
    words = _words(key, resamples, part, _power_of_two(rows))
    return cast(Array, np.asarray(words) if is_concrete(words) else words)[:, :rows]


def words_of_each_resample(
    key: jax.typing.ArrayLike, resamples: int, part: int | None, rows: int
) -> Iterator[UInt32[Array, " rows"]]:
    """Yield the `resample_words` of one resample after another."""
    step = min(max(BLOCK_WORDS // _power_of_two(rows), 1), 256)
    for start in range(0, resamples, step):
        words = resample_words(key, np.arange(start, start + step), part, rows)
        yield from words[: resamples - start]


def key_words(key: jax.typing.ArrayLike) -> UInt32[Array, " words"]:
    """Return the data of one key."""
    check_key(key)
    words = with_axes("key", jax.random.key_data(key))
    if words.ndim != 1:
        raise ValueError(f"key must be one random key, got keys of shape {words.shape[:-1]}")
    return words


def uniforms(key: jax.typing.ArrayLike, count: int) -> Float[Array, " count"]:
    """Draw uniform numbers that float32 holds exactly, and that are never 0 or 1.

    They are hashes of the key and a counter, which NumPy can compute with nothing to compile.
    """
    words = np.arange(count, dtype=np.uint32)
    for word in key_words(key):
        words = hash_words(hash_words(words) + word)
    return ((hash_words(words) >> 9) + 0.5) / 2**23


def _power_of_two(count: int) -> int:
    return 2 ** (count - 1).bit_length()


@functools.partial(jax.jit, static_argnames="count")
def _words(key: jax.Array, resamples: jax.Array, part: jax.Array | None, count: int) -> jax.Array:
    def draw(resample: jax.Array) -> jax.Array:
        own = jax.random.fold_in(key, resample)
        own = own if part is None else jax.random.fold_in(own, part)
        return jax.random.bits(own, (count,), jnp.uint32)

    return jax.vmap(draw)(resamples)
