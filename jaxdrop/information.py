"""Entropy, mutual information and the Gaussian density, which heads and measures share.

Each function computes in NumPy for NumPy arrays, and in JAX for JAX arrays.
"""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Values = TypeVar("Values", np.ndarray, jax.Array)


def entropy(probs: Values, axis: int = -1) -> Values:
    """Return H(p) = -Σ_c p_c log p_c in nats, where 0 log 0 is 0."""
    xp = probs.__array_namespace__()
    return 0.0 - (probs * xp.log(xp.where(probs == 0, 1, probs))).sum(axis)


def mutual_information(mixture_entropy: Values, expected_entropy: Values) -> Values:
    """Return I(y; member) = H(mean_m p_m) - mean_m H(p_m), the epistemic uncertainty.

    A difference that is within the rounding error of the two entropies is given as 0.
    """
    xp = mixture_entropy.__array_namespace__()
    difference = mixture_entropy - expected_entropy
    rounding = 4 * xp.finfo(difference.dtype).eps * (1 + xp.abs(mixture_entropy))
    return xp.where(difference < rounding, 0, difference)


def gaussian_log_density(mean: Values, variance: Values, targets: Values) -> Values:
    """Return log N(target; mean, variance) for each entry."""
    squares = (targets - mean) ** 2 / variance
    return -(squares + squares.__array_namespace__().log(math.tau * variance)) / 2


def safe_sqrt(variance: jax.Array | float) -> jax.Array:
    """Return a square root whose gradient at 0 is 0, and not infinite."""
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))
