"""The mean, variance and expected slope of f(z) for z ~ N(mean, variance)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Even spacing copes with kinks and saturation better than Gauss-Hermite nodes do.
_NODES = np.linspace(-5, 5, 40)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


def _deviation(variance: Array) -> Array:
    return jnp.sqrt(variance + 1e-16)  # keeps ratios and gradients finite at variance 0


def of_relu(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    std = _deviation(variance)
    t = jnp.clip(mean / std, -10, 10)
    on, density = (
        (1 + jax.lax.erf(t / math.sqrt(2))) / 2,
        jnp.exp(-(t**2) / 2) / math.sqrt(math.tau),
    )
    # Arranged so that no two large terms cancel when the unit is almost always on.
    share = on + t**2 * on * (1 - on) + t * density * (1 - 2 * on) - density**2
    return mean * on + std * density, variance * jnp.maximum(share, 0), on


def of(f: Callable[[Array], Array], mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """By quadrature. The slope is E[f(z) (z - mean)] / variance, so f needs no derivative."""
    std, center = _deviation(variance), f(mean)
    first = second = tilt = jnp.zeros_like(center)
    for node, weight in zip(_NODES.tolist(), _WEIGHTS.tolist(), strict=True):
        change = f(mean + std * node) - center
        first += weight * change
        second += weight * change**2
        tilt += weight * node * change
    return center + first, jnp.maximum(second - first**2, 0), tilt / std
