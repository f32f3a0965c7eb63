"""A generator whose keys split like plain keys, but draw several times faster on a CPU."""

import math

import jax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, UInt, UInt32

from jaxdrop.keys.words import random_words, threefry_key, to_width


def _random_bits(
    data: UInt32[Array, "2"], width: int, shape: tuple[int, ...]
) -> UInt[Array, "..."]:
    words = random_words(threefry_key(data), math.ceil(width / 32), shape)
    return to_width(words[0], words[-1], width)


FAST = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda data, shape: jax.random.key_data(jax.random.split(threefry_key(data), shape)),
    fold_in=lambda data, tag: jax.random.key_data(jax.random.fold_in(threefry_key(data), tag)),
    random_bits=_random_bits,
    name="fast",
    tag="fast",
)
