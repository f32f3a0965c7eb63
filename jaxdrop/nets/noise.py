"""Noise layers, which multiply their input by a mask."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxdrop.checks import Scalar, Shape, check_rate, nan_unless
from jaxdrop.nets.dense import Scale
from jaxdrop.nets.layers import AT_MEAN, Choice, Layer, Moments, Step, Weights


class Noise(Layer):
    """A distribution over masks. Subclass it as a frozen dataclass, with `sample` and `mean`.

    Add `outcome` for `exact_ensemble`, and `variance` for `moment_ensemble`.
    """

    #: Whether `sample` can take the keys of our fast generator. `jax.random.poisson` cannot.
    draws_fast: ClassVar[bool] = False

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        """Draw a mask that broadcasts to `shape`, afresh for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(key, weights, shape)")

    def mean(self, weights: Weights) -> Scalar:
        """Return the mean of an entry of the mask."""
        raise NotImplementedError(f"{type(self).__name__} must define mean(weights)")

    def variance(self, weights: Weights) -> Scalar:
        """Return the variance of an entry of the mask. Define it only for independent entries."""
        raise ValueError(
            f"moment_ensemble has no closed form for {self}, which defines no `variance`; "
            "use sample_ensemble"
        )

    def outcome(self, weights: Weights, kept: Bool[Array, " units"]) -> tuple[Array, Array]:
        """Return the mask that keeps these units, and its probability."""
        raise ValueError(
            f"exact_ensemble cannot list the masks of {self}, which defines no `outcome`; "
            "use sample_ensemble"
        )

    def penalty(self, weights: Weights, shape: Shape) -> Scalar:
        """Return what the layer adds to the summed loss of the whole training set."""
        return 0.0

    @property
    def noises(self) -> tuple["Noise", ...]:
        return (self,)

    def multiply(self, x: Array, mask: Array) -> Array:
        # Selecting first makes a dropped unit contribute 0 even if its value is infinite.
        return jnp.where(mask == 0, 0, x) * mask.astype(x.dtype)

    def __call__(self, weights: Weights, x: Array) -> Array:
        return checkpoint_name(self.multiply(x, jnp.asarray(self.mean(weights))), AT_MEAN)

    def forward(self, weights: Weights, x: Array, choose: Choice | None) -> Array:
        if choose is None:
            return self(weights, x)
        return self.multiply(x, choose(self, weights, x.shape))

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        factor, own = self.mean(weights), self.variance(weights) * (mean**2 + variance)
        return Moments(factor * mean, factor**2 * variance + own, factor, own)

    def without_noise(self, weights: Weights) -> list[Step]:
        if type(self).moments is Layer.moments:  # A subclass has replaced the multiplication.
            raise ValueError(f"{self} is no plain product, so it must define without_noise")
        return [Step(Scale(self.mean(weights)), None)]


@dataclass(frozen=True)
class Dropout(Noise):
    """Drop each unit with probability `rate` (Hinton et al. 2012).

    Kept units are multiplied by 1 / (1 - rate) if `inverted`, as in Flax and PyTorch. If not,
    masks are 0 or 1 and the mean net multiplies the outgoing weights by 1 - rate.
    """

    rate: Scalar = 0.5
    inverted: bool = True
    draws_fast = True

    def __post_init__(self) -> None:
        check_rate("rate", self.rate)

    @property
    def scale(self) -> Scalar:
        """The value of the mask at a kept unit."""
        # A traced rate can be 1, which must not divide by 0.
        scale = 1 / (1 - self.rate + (self.rate == 1)) if self.inverted else 1.0
        return nan_unless((self.rate >= 0) & (self.rate <= 1), scale)

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        # The draw has 32 bits, because in bfloat16 a small rate would drop nothing.
        return self._mask(jax.random.uniform(key, shape, jnp.float32) >= self.rate)

    def mean(self, weights: Weights) -> Scalar:
        mean = 1.0 * (self.rate < 1) if self.inverted else 1 - self.rate
        return mean + 0 * self.scale

    def variance(self, weights: Weights) -> Scalar:
        return self.rate * (1 - self.rate) * self.scale**2

    def outcome(self, weights: Weights, kept: Bool[Array, " units"]) -> tuple[Array, Array]:
        return self._mask(kept), jnp.where(kept, 1 - self.rate, self.rate).prod()

    def _mask(self, kept: Bool[Array, "..."]) -> Array:
        return jnp.where(kept, self.scale, 0 * self.scale)  # A bad rate gives NaN everywhere.
