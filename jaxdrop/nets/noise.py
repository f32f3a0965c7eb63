"""Noise layers, which multiply their input by a mask."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdrop.checks import check_rate
from jaxdrop.nets.layers import Dense, Layer, Moments, Shape, Weights

Rate = float | Float[Array, ""]


class Noise(Layer):
    """A distribution over masks. Subclass this as a frozen dataclass, with `sample` and `mean`.

    Add `outcome` for `exact_ensemble` and `variance` for `moment_ensemble`.
    """

    #: Whether `sample` can take our cheap generator's keys. `jax.random.poisson` cannot.
    draws_fast: ClassVar[bool] = False

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        """Draw a mask that broadcasts to `shape`, afresh for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(key, weights, shape)")

    def mean(self, weights: Weights) -> Rate:
        """The mean of an entry of the mask."""
        raise NotImplementedError(f"{type(self).__name__} must define mean(weights)")

    def variance(self, weights: Weights) -> Rate:
        """The variance of an entry of the mask. Define it only if entries are independent."""
        raise ValueError(f"moment_ensemble has no closed form for {self}; use sample_ensemble")

    def outcome(self, weights: Weights, kept: Bool[Array, " units"]) -> tuple[Array, Array]:
        """The mask that keeps these units, and its probability."""
        raise ValueError(f"exact_ensemble cannot list the masks of {self}; use sample_ensemble")

    def penalty(self, weights: Weights, shape: Shape) -> Rate:
        """What the layer adds to the summed loss of the whole training set."""
        return 0.0

    def multiply(self, x: Array, mask: Array) -> Array:
        # Select first: a dropped unit contributes 0 even if its value is infinite.
        return jnp.where(mask == 0, 0, x) * mask.astype(x.dtype)

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.multiply(x, jnp.asarray(self.mean(weights)))

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        factor, own = self.mean(weights), self.variance(weights) * (mean**2 + variance)
        return Moments(factor * mean, factor**2 * variance + own, factor, own)


@dataclass(frozen=True)
class Dropout(Noise):
    """Drop each unit with probability `rate` (Hinton et al. 2012).

    Kept units are multiplied by 1 / (1 - rate) if `inverted`, as in Flax and PyTorch. If not,
    masks are 0 or 1 and the mean net multiplies the outgoing weights by 1 - rate.
    """

    rate: Rate = 0.5
    inverted: bool = True
    draws_fast = True

    def __post_init__(self) -> None:
        check_rate("rate", self.rate)

    @property
    def scale(self) -> Rate:
        """The value of the mask at a kept unit."""
        if not self.inverted:
            return 1.0
        return 1 / (1 - self.rate + (self.rate == 1))  # a traced rate of 1 must not divide by 0

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        # Always 32 bits: in bfloat16, small rates would drop nothing.
        kept = jax.random.uniform(key, shape, jnp.float32) >= self.rate
        return jnp.where(kept, self.scale, 0)

    def mean(self, weights: Weights) -> Rate:
        return 1.0 * (self.rate < 1) if self.inverted else 1 - self.rate

    def variance(self, weights: Weights) -> Rate:
        return self.rate * (1 - self.rate) * self.scale**2

    def outcome(self, weights: Weights, kept: Bool[Array, " units"]) -> tuple[Array, Array]:
        return jnp.where(kept, self.scale, 0), jnp.where(kept, 1 - self.rate, self.rate).prod()


def is_gatherable(layer: Layer, following: Layer, shape: Shape) -> bool:
    """Whether this is dropout of a static rate on vectors, which a dense layer then reads."""
    static = type(layer) is Dropout and isinstance(layer.rate, int | float)
    return static and type(following) is Dense and len(shape) == 2
