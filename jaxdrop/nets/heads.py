"""Heads, which say what distribution a net's outputs stand for."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdrop.checks import as_rows, check_labels, is_concrete, require
from jaxdrop.gaussians import log_density
from jaxdrop.nets.layers import Shape
from jaxdrop.nets.spec import Spec

MIN_STD = 1e-4  # the floor of learned noise, which keeps the log-likelihood bounded


@dataclass(frozen=True)
class Softmax(Spec):
    """The outputs are the logits of a distribution over classes."""

    def width(self, classes: int) -> int:
        return classes

    def fits(self, y: Any, shape: Shape) -> bool:
        """Whether `y` has the form of the targets for outputs of this shape."""
        return y.shape == shape[:-1] and shape[-1] > 1 and jnp.issubdtype(y.dtype, jnp.integer)

    def targets(self, name: str, y: Any, shape: Shape) -> Array:
        """Return `y`, checked against outputs of this shape."""
        y = as_rows(name, y)
        if y.shape != shape[:-1]:
            raise ValueError(f"{name} must have one label a row, shape {shape[:-1]}, got {y.shape}")
        if not self.fits(y, shape):
            raise ValueError(
                f"{name} must hold integer class labels of at least 2 classes, got dtype {y.dtype} "
                f"for {shape[-1]} outputs; for regression, use head=Gaussian(...)"
            )
        check_labels(name, y, shape[-1])
        return y

    def loss(self, logits: Float[Array, "*n classes"], y: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """The negative log-likelihood of each label."""
        chosen = y[..., None] == jnp.arange(logits.shape[-1])
        return -jnp.where(chosen, jax.nn.log_softmax(logits), 0).sum(-1)

    def errors(self, logits: Float[Array, "*n classes"], y: Int[Array, "*n"]) -> Array:
        return logits.argmax(-1) != y

    def overall_error(self, mean_of_errors: Any) -> Any:
        """The share of wrong labels."""
        return mean_of_errors


@dataclass(frozen=True)
class Gaussian(Spec):
    """The outputs are the means of independent Gaussians, one for each target.

    `std` is the noise's standard deviation: one number, or a tuple with one for each target.
    With None the net learns it for each input: the outputs are then the means, followed by as
    many values that softplus turns into standard deviations.
    """

    std: float | tuple[float, ...] | Array | None = None

    def __post_init__(self) -> None:
        if self.std is not None and is_concrete(self.std):
            std = np.asarray(self.std, float)
            require("std", std, np.isfinite(std) & (std > 0), "positive and finite")

    def width(self, targets: int) -> int:
        return 2 * targets if self.std is None else targets

    def fits(self, y: Any, shape: Shape) -> bool:
        """Whether `y` has the form of the targets for outputs of this shape."""
        return self._targets_shape(shape) in (y.shape, (*y.shape, 1))

    def _targets_shape(self, shape: Shape) -> Shape:
        return *shape[:-1], shape[-1] // self.width(1)

    def split(self, outputs: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of each target."""
        width = outputs.shape[-1]
        if self.std is None:
            if width % 2:
                raise ValueError(
                    f"a Gaussian head that learns its noise needs two outputs for each target, "
                    f"got {width}; for fixed noise, use Gaussian(std=...)"
                )
            mean, spread = jnp.split(outputs, 2, axis=-1)
            return mean, jax.nn.softplus(spread) + MIN_STD
        std = jnp.asarray(self.std, outputs.dtype)
        if std.shape not in ((), (1,), (width,)):
            raise ValueError(f"std must be one number or {width}, got shape {std.shape}")
        return outputs, jnp.broadcast_to(std, outputs.shape)

    def targets(self, name: str, y: Any, shape: Shape) -> Array:
        """Return `y` with an axis for its targets, checked against outputs of this shape."""
        y = as_rows(name, y)
        expected = self._targets_shape(shape)
        if not self.fits(y, shape):
            raise ValueError(f"{name} must have shape {expected} for {self}, got {y.shape}")
        return y.reshape(expected)

    def loss(self, outputs: Float[Array, "*n width"], y: Array) -> Float[Array, "*n"]:
        """The negative log-likelihood of each row's targets."""
        mean, std = self.split(outputs)
        return -log_density(mean, std**2, y).sum(-1)

    def errors(self, outputs: Float[Array, "*n width"], y: Array) -> Array:
        mean = self.split(outputs)[0]
        return (mean - y.reshape(mean.shape)) ** 2

    def overall_error(self, mean_of_errors: Any) -> Any:
        """The root mean squared error."""
        return jnp.sqrt(mean_of_errors)


Head = Softmax | Gaussian


def check_head(head: Any) -> None:
    if not isinstance(head, Head):
        raise ValueError(f"head must be Softmax() or Gaussian(...), got {head!r}")
