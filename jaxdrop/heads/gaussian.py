"""Heads for regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, Shape, check_digits_fit, is_concrete, nan_unless, require
from jaxdrop.heads.head import Head
from jaxdrop.information import gaussian_log_density

MIN_STD = 1e-4  # This floor under learned noise keeps the log-likelihood bounded.


class Normal(NamedTuple):
    """The parameters of independent Gaussians."""

    mean: Float[Array, "targets *places"]
    variance: Float[Array, "targets *places"]


@dataclass(frozen=True)
class Gaussian(Head):
    """The outputs are the means of independent Gaussians, one for each target.

    Attributes:
        std: The noise's standard deviation: one number, or one for each target. With None the
            model learns it for each input. Its outputs are then the means, followed by as many
            values that softplus turns into standard deviations.
    """

    std: float | Sequence[float] | Array | None = None

    def __post_init__(self) -> None:
        if self.std is not None and is_concrete(self.std):
            std = np.asarray(self.std, float)
            require("std", std, np.isfinite(std) & (std > 0), "positive and finite")

    def width(self, targets: int) -> int:
        return 2 * targets if self.std is None else targets

    def learned_std(self, outputs: Array) -> Array:
        """Return the standard deviations that the second half of the outputs stands for."""
        return jax.nn.softplus(outputs) + MIN_STD

    def split(self, outputs: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each target, for a model's own outputs."""
        mean, std = self._split(jnp.moveaxis(outputs, self.axis, 0))
        return jnp.moveaxis(mean, 0, self.axis), jnp.moveaxis(std, 0, self.axis)

    def _split(self, outputs: Float[Array, "width *places"]) -> tuple[Array, Array]:
        if self.std is None:
            if len(outputs) % 2:
                raise ValueError(
                    f"a Gaussian head that learns its noise needs two outputs for each target, got "
                    f"{len(outputs)}; otherwise use Gaussian(std=...) or PointForecast()"
                )
            mean, spread = jnp.split(outputs, 2)
            return mean, self.learned_std(spread)
        std = jnp.asarray(self.std, outputs.dtype)
        if std.shape not in ((), (1,), (len(outputs),)):
            raise ValueError(f"std must be one number or {len(outputs)}, got shape {std.shape}")
        std = jnp.reshape(nan_unless(std > 0, std), (-1, *[1] * (outputs.ndim - 1)))
        return outputs, jnp.broadcast_to(std, outputs.shape)

    def parameters(self, outputs: Float[Array, "width *places"]) -> Normal:
        mean, std = self._split(outputs)
        return Normal(mean, std**2)

    def mean(self, normal: Normal) -> Array:
        return normal.mean

    def variance(self, normal: Normal) -> Array:
        return normal.variance

    def entropy(self, normal: Normal) -> Array:
        return _entropy(normal.variance)

    def log_likelihood(self, normal: Normal, y: Array) -> Array:
        return gaussian_log_density(normal.mean, normal.variance, y)

    def natural(self, normal: Normal) -> Array:
        return jnp.concatenate([normal.mean / normal.variance, 1 / normal.variance])

    def from_natural(self, natural: Array) -> Normal:
        weighted_mean, precision = jnp.split(natural, 2)
        return Normal(weighted_mean / precision, 1 / precision)

    def mixture_entropy(
        self, mean: AnyArray, noise: AnyArray, disagreement: AnyArray, expected_entropy: AnyArray
    ) -> Array:
        """Return an upper bound: the entropy of a Gaussian with the mixture's variance."""
        return _entropy(noise + disagreement)

    def mixture_log_likelihood(
        self,
        mean: Float[Array, "targets rows"],
        noise: Float[Array, "targets rows"],
        covariance: Float[Array, "rows width width"],
        y: Array,
        where: Bool[Array, "targets rows"],
    ) -> Float[Array, " rows"]:
        of_means = covariance[:, : len(mean), : len(mean)]
        total = of_means + jax.vmap(jnp.diag, in_axes=1)(noise)
        # A target that is left out gets a Gaussian of its own, whose density at 0 is 1.
        both = where.T[:, :, None] & where.T[:, None, :]
        total = jnp.where(both, total, jnp.eye(len(mean)) / math.tau)
        residuals = jnp.where(where, y - mean, 0).T
        return jnp.asarray(
            jax.scipy.stats.multivariate_normal.logpdf(residuals, 0 * residuals, total)
        )

    def divergence(
        self, mean: AnyArray, variance: AnyArray, other_mean: AnyArray, other_variance: AnyArray
    ) -> np.ndarray:
        ratio = variance / other_variance
        return (ratio - 1 - np.log(ratio) + (mean - other_mean) ** 2 / other_variance) / 2

    def targets(self, name: str, y: ArrayLike, shape: Shape) -> AnyArray:
        targets = super().targets(name, y, shape)
        known = self.std is not None and is_concrete(self.std)
        check_digits_fit(name, targets, np.min(np.asarray(self.std)) if known else None)
        return targets


class LogVarianceGaussian(Gaussian):
    """The outputs are the means of independent Gaussians, followed by their log-variances."""

    def __post_init__(self) -> None:
        if self.std is not None:
            raise ValueError("LogVarianceGaussian reads its noise from the outputs, so give no std")

    def learned_std(self, outputs: Array) -> Array:
        return jnp.exp(outputs / 2)


class PointForecast(Head):
    """The outputs are forecasts with no model of their noise, trained on the squared error.

    All of an ensemble's `variance` is then `disagreement`. It has no entropy or likelihood.
    """

    def mean(self, forecast: Array) -> Array:
        return forecast

    def variance(self, forecast: Array) -> Array:
        return jnp.zeros_like(forecast)

    def natural(self, forecast: Array) -> Array:
        """Return the forecast, as for a Gaussian whose noise is the same for all members."""
        return forecast

    def loss(self, outputs: Array, y: Array, where: Bool[Array, "..."] | None = None) -> Array:
        """Return each row's summed squared error."""
        real = True if where is None else self.arrange(where, outputs.shape)
        return jnp.where(real, self.errors(outputs, y), 0).sum(0)


def _entropy(variance: Float[Array, "targets *places"]) -> Float[Array, "*places"]:
    return jnp.log(math.tau * math.e * variance).sum(0) / 2
