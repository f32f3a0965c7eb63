"""Other kinds of dropout."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdrop.checks import Scalar, Shape, check_count, check_positive, check_rate, require
from jaxdrop.information import safe_sqrt
from jaxdrop.nets.dense import Dense
from jaxdrop.nets.layers import Choice, Layer, Moments, Step, Weights
from jaxdrop.nets.noise import Dropout, Noise


class ChannelDropout(Dropout):
    """Drop whole channels, the last axis, of each row (Tompson et al. 2015).

    It has no closed form, because a channel's positions are not independent.
    """

    variance = Noise.variance

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        return super().sample(key, weights, (shape[0], *[1] * (len(shape) - 2), shape[-1]))


class StochasticDepth(Dropout):
    """Drop all of a row's values at once (Huang et al. 2016).

    As the last layer of a `Residual`, it skips the whole branch. It has no closed form.
    """

    variance = Noise.variance

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        return super().sample(key, weights, (shape[0], *[1] * (len(shape) - 1)))


@dataclass(frozen=True)
class GaussianDropout(Noise):
    """Multiply by N(1, rate / (1 - rate)): the mean and variance of inverted dropout's mask."""

    rate: Scalar = 0.5
    draws_fast = True

    def __post_init__(self) -> None:
        check_rate("rate", self.rate)

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        deviation = safe_sqrt(self.variance(weights))
        return self.mean(weights) + deviation * jax.random.normal(key, shape, jnp.float32)

    def mean(self, weights: Weights) -> Scalar:
        return Dropout(self.rate).mean(None)

    def variance(self, weights: Weights) -> Scalar:
        return Dropout(self.rate).variance(None)


@dataclass(frozen=True)
class DropConnect(Layer):
    """A dense layer that drops each of its weights with probability `rate` (Wan et al. 2013).

    Its mask has shape (1, inputs, units). In training all rows of a batch share it, because a
    mask for each row would take as much memory as a copy of the weights for each.
    """

    units: int
    rate: Scalar = 0.5
    inverted: bool = True

    def __post_init__(self) -> None:
        vars(self)["units"] = check_count("units", self.units)
        check_rate("rate", self.rate)

    @property
    def noises(self) -> tuple[Dropout]:
        return (Dropout(self.rate, self.inverted),)

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return Dense(self.units).init(key, shape)

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.forward(weights, x, None)

    def forward(self, weights: Weights, x: Array, choose: Choice | None) -> Array:
        w = self.noises[0].forward(None, jnp.asarray(weights["w"])[None], choose)[0]
        return Dense(self.units)({**weights, "w": w}, x)

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        if mean.ndim > 2:  # A row's positions share the mask, so their noise is not independent.
            return super().moments(weights, mean, variance)
        dense, (noise,) = Dense(self.units), self.noises
        passed = dense.moments(dense.absorb(weights, noise.mean(None)), mean, variance)
        own = noise.variance(None) * (mean**2 + variance) @ weights["w"] ** 2
        return passed._replace(variance=passed.variance + own, own_variance=own)

    def without_noise(self, weights: Weights) -> list[Step]:
        return [*self.noises[0].without_noise(None), Step(Dense(self.units), weights)]


class _RateInWeights(Noise):
    """Inverted dropout whose rate changes in training, and so is kept in the weights."""

    draws_fast = True

    def dropout(self, weights: Weights) -> Dropout:
        raise NotImplementedError

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        return self.dropout(weights).sample(key, None, shape)

    def mean(self, weights: Weights) -> Scalar:
        return 1.0

    def variance(self, weights: Weights) -> Scalar:
        return self.dropout(weights).variance(None)

    def outcome(self, weights: Weights, kept: Bool[Array, " units"]) -> tuple[Array, Array]:
        return self.dropout(weights).outcome(None, kept)


class ScheduledDropout(_RateInWeights):
    """Inverted dropout whose rate follows an optax schedule, for `steps` updates.

    The layer counts the updates in its weights, and predicts at the rate that it has reached.
    It keeps the schedule's values and not its code, so it can be saved.
    """

    rates: Float[np.ndarray, " steps"]

    def __init__(self, schedule: Callable[[Array], Scalar], steps: int) -> None:
        counts = np.arange(check_count("steps", steps, maximum=2**24) + 1)
        with jax.ensure_compile_time_eval():
            rates = np.asarray(jax.vmap(schedule)(jnp.asarray(counts)), np.float32)
        require(
            "schedule", rates, (rates >= 0) & (rates < 1), "a probability of dropping in [0, 1)"
        )
        vars(self)["rates"] = rates

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScheduledDropout) and np.array_equal(self.rates, other.rates)

    def __repr__(self) -> str:
        return f"ScheduledDropout(steps={len(self.rates) - 1})"

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return {"updates": jnp.zeros(())}

    def dropout(self, weights: Weights) -> Dropout:
        """Return the layer at the rate that it has reached."""
        step = jnp.asarray(weights["updates"], jnp.int32)
        return Dropout(jnp.asarray(self.rates).at[step].get(mode="clip"))

    def after_update(self, weights: Weights, updated: Weights) -> Weights:
        return {"updates": weights["updates"] + 1}


@dataclass(frozen=True)
class ConcreteDropout(_RateInWeights):
    """Inverted dropout that learns its rate (Gal, Hron and Kendall 2017).

    Masks are exact Bernoulli draws, so the mean net and all three ensembles are those of
    `Dropout` at the learned rate. Only the gradient goes through the concrete relaxation. The
    training set's summed loss is lowered by `strength` times the masks' entropy, which pulls the
    rate toward 0.5, and less so the more data there is.
    """

    initial_rate: float = 0.1
    strength: Scalar = 1.0
    temperature: float = 0.1

    def __post_init__(self) -> None:
        check_rate("initial_rate", self.initial_rate)
        check_positive("initial_rate", self.initial_rate)
        vars(self)["strength"] = check_positive("strength", self.strength, or_zero=True)
        vars(self)["temperature"] = check_positive("temperature", self.temperature)

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return {"logit": jax.scipy.special.logit(jnp.asarray(self.initial_rate, float))}

    def dropout(self, weights: Weights) -> Dropout:
        """Return the layer at its learned rate."""
        return Dropout(jax.nn.sigmoid(weights["logit"]))

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        margin = jax.random.logistic(key, shape, jnp.float32) - weights["logit"]
        soft = jax.nn.sigmoid(margin / self.temperature)
        return ((margin > 0) + (soft - jax.lax.stop_gradient(soft))) * self.dropout(weights).scale

    def multiply(self, x: Array, mask: Array) -> Array:
        # The rate's gradient needs the values of dropped units too, so hide only infinite ones.
        return jnp.where((mask == 0) & ~jnp.isfinite(x), 0, x) * mask.astype(x.dtype)

    def penalty(self, weights: Weights, shape: Shape) -> Scalar:
        logit = weights["logit"]
        entropy = jax.nn.softplus(logit) - logit * jax.nn.sigmoid(logit)
        return -self.strength * math.prod(shape[1:]) * entropy
