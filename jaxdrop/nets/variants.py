"""Other kinds of dropout."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxdrop.checks import check_positive, check_rate
from jaxdrop.gaussians import safe_sqrt
from jaxdrop.nets.layers import Shape, Weights
from jaxdrop.nets.noise import Dropout, Noise, Rate


class ChannelDropout(Dropout):
    """Drop whole channels, the last axis, of each row (Tompson et al. 2015).

    It has no closed form, because a channel's positions are not independent.
    """

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        if len(shape) > 2:
            shape = (shape[0], *[1] * (len(shape) - 2), shape[-1])
        return super().sample(key, weights, shape)

    variance = Noise.variance


@dataclass(frozen=True)
class GaussianDropout(Noise):
    """Multiply by N(1, rate / (1 - rate)): the mean and variance of inverted dropout's mask."""

    rate: Rate = 0.5
    draws_fast = True

    def __post_init__(self) -> None:
        check_rate("rate", self.rate)

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        deviation = safe_sqrt(self.variance(weights))
        return self.mean(weights) + deviation * jax.random.normal(key, shape, jnp.float32)

    def mean(self, weights: Weights) -> Rate:
        return Dropout(self.rate).mean(None)

    def variance(self, weights: Weights) -> Rate:
        return Dropout(self.rate).variance(None)


@dataclass(frozen=True)
class ConcreteDropout(Noise):
    """Inverted dropout that learns its rate (Gal, Hron and Kendall 2017).

    Masks are exact Bernoulli draws, so the mean net and all three ensembles are those of
    `Dropout` at the learned rate. Only the gradient goes through the concrete relaxation. The
    training set's summed loss is lowered by `strength` times the masks' entropy, which pulls the
    rate toward 0.5, and less so the more data there is.
    """

    initial_rate: float = 0.1
    strength: Rate = 1.0
    temperature: float = 0.1
    draws_fast = True

    def __post_init__(self) -> None:
        check_rate("initial_rate", self.initial_rate)
        check_positive("initial_rate", self.initial_rate)
        check_positive("strength", self.strength, or_zero=True)
        check_positive("temperature", self.temperature)

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return {"logit": jax.scipy.special.logit(jnp.asarray(self.initial_rate, float))}

    def dropout(self, weights: Weights) -> Dropout:
        """The layer at its learned rate."""
        return Dropout(jax.nn.sigmoid(weights["logit"]))

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        margin = jax.random.logistic(key, shape, jnp.float32) - weights["logit"]
        soft = jax.nn.sigmoid(margin / self.temperature)
        return ((margin > 0) + (soft - jax.lax.stop_gradient(soft))) * self.dropout(weights).scale

    def multiply(self, x: Array, mask: Array) -> Array:
        # The rate's gradient needs the values of dropped units too, so hide only infinite ones.
        return jnp.where((mask == 0) & ~jnp.isfinite(x), 0, x) * mask.astype(x.dtype)

    def mean(self, weights: Weights) -> Rate:
        return 1.0

    def variance(self, weights: Weights) -> Rate:
        return self.dropout(weights).variance(None)

    def outcome(self, weights: Weights, kept: Bool[Array, " units"]) -> tuple[Array, Array]:
        return self.dropout(weights).outcome(None, kept)

    def penalty(self, weights: Weights, shape: Shape) -> Rate:
        logit = weights["logit"]
        entropy = jax.nn.softplus(logit) - logit * jax.nn.sigmoid(logit)
        return -self.strength * math.prod(shape[1:]) * entropy
