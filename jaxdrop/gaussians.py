"""What heads, ensembles and measures all need of a Gaussian."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array


def log_density(mean: Any, variance: Any, targets: Any) -> Any:
    """log N(target; mean, variance) for each entry, in NumPy or in JAX."""
    squares = (targets - mean) ** 2 / variance
    return -(squares + squares.__array_namespace__().log(math.tau * variance)) / 2


def safe_sqrt(variance: Array | float) -> Array:
    """A square root whose gradient at 0 is 0, and not infinite."""
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))
