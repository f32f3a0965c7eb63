"""The head for counts."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, Shape, is_concrete, require
from jaxdrop.heads.classes import relative_entropy
from jaxdrop.heads.head import Head

_LARGE_RATE = 10  # Both forms of the entropy are within 2e-5 of it at this rate.
_COUNTS = 32


class Poisson(Head):
    """Each output is the logarithm of a rate, and `y` holds counts.

    A mixture of Poisson distributions has no entropy in closed form. Its mutual information is
    taken to be Σ log(1 + disagreement / noise) / 2, which is close while the rates are.
    """

    if_exponentiated = "return the logarithms of the rates"

    def mean(self, log_rate: Array) -> Array:
        return jnp.exp(log_rate)

    def variance(self, log_rate: Array) -> Array:
        return jnp.exp(log_rate)

    def log_mean(self, log_rate: Array) -> Array:
        return log_rate

    def natural(self, log_rate: Array) -> Array:
        return log_rate

    def entropy(self, log_rate: Float[Array, "targets *places"]) -> Float[Array, "*places"]:
        """Return a sum over the counts for a small rate, and else a series (Evans et al. 1988)."""
        small = jnp.clip(log_rate, -80, math.log(_LARGE_RATE))
        logs = (k * small - jnp.exp(small) - math.lgamma(k + 1) for k in range(_COUNTS))
        summed = -sum(jnp.exp(log) * log for log in logs)
        inverse = jnp.exp(-jnp.maximum(log_rate, 0))
        series = (math.log(math.tau * math.e) + log_rate) / 2
        series -= inverse / 12 + inverse**2 / 24 + 19 * inverse**3 / 360
        return jnp.where(log_rate < math.log(_LARGE_RATE), summed, series).sum(0)

    def log_likelihood(self, log_rate: Array, y: Array) -> Array:
        """Return y log λ - λ - log y!, arranged so that large counts lose no digits."""
        y = jnp.where((y >= 0) & (y == jnp.floor(y)), y, jnp.nan)
        count = jnp.maximum(y, 1)
        excess = log_rate - jnp.log(count)
        # This is the log-likelihood of a count at its own rate: exactly, or by Stirling's series.
        direct = count * jnp.log(count) - count - jax.lax.lgamma(count + 1)
        stirling = -jnp.log(math.tau * count) / 2 - 1 / (12 * count) + count**-3.0 / 360
        at_best = jnp.where(count < _LARGE_RATE, direct, stirling)
        return jnp.where(y == 0, -jnp.exp(log_rate), at_best + y * (excess - jnp.expm1(excess)))

    def divergence(
        self, mean: AnyArray, variance: AnyArray, other_mean: AnyArray, other_variance: AnyArray
    ) -> np.ndarray:
        return relative_entropy(mean, other_mean)

    def sensitivity(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def targets(self, name: str, y: ArrayLike, shape: Shape) -> AnyArray:
        counts = super().targets(name, y, shape)
        if is_concrete(counts):
            host = np.asarray(counts)
            require(name, host, (host >= 0) & (host % 1 == 0), "whole numbers of at least 0")
        return counts
