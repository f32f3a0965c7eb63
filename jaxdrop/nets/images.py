"""Layers for images of shape (rows, height, width, channels)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdrop.checks import Shape, check_count
from jaxdrop.nets.dense import Affine
from jaxdrop.nets.layers import Layer, Moments, Weights


def _check_images(layer: Layer, shape: Shape, smallest: int) -> None:
    if len(shape) != 4 or min(shape[1:3]) < smallest:
        raise ValueError(
            f"x must reach {layer} with shape (rows, height, width, channels) and sides of at "
            f"least {smallest}, got {shape}"
        )


@dataclass(frozen=True)
class Conv(Affine):
    """A 2-D convolution with square filters. `padding` is "same" or "valid"."""

    channels: int
    size: int = 3
    stride: int = 1
    padding: str = "same"

    def __post_init__(self) -> None:
        for name in ("channels", "size", "stride"):
            vars(self)[name] = check_count(name, getattr(self, name))
        if self.padding not in ("same", "valid"):
            raise ValueError(f'padding must be "same" or "valid", got {self.padding!r}')

    def weight_shape(self, shape: Shape) -> Shape:
        _check_images(self, shape, self.size if self.padding == "valid" else 1)
        return self.size, self.size, shape[-1], self.channels

    def product(self, x: Array, w: Array) -> Array:
        dtype, layout = jnp.result_type(x, w), ("NHWC", "HWIO", "NHWC")
        strides, padding = (self.stride, self.stride), self.padding.upper()
        return jax.lax.conv_general_dilated(
            x.astype(dtype), w.astype(dtype), strides, padding, dimension_numbers=layout
        )


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = 2
    homogeneous = True

    def __post_init__(self) -> None:
        vars(self)["size"] = check_count("size", self.size)

    def tiles(self, x: Array) -> Array:
        """Return the tiles on axes 2 and 4. Pixels that do not fill a tile are left out."""
        _check_images(self, x.shape, self.size)
        rows, height, width, channels = x.shape
        height, width = height // self.size, width // self.size
        x = x[:, : height * self.size, : width * self.size]
        return x.reshape(rows, height, self.size, width, self.size, channels)


class MaxPool(_Pool):
    """Take the largest value in each tile of `size` by `size`."""

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.tiles(x).max((2, 4))


class MeanPool(_Pool):
    """Take the mean of each tile of `size` by `size`."""

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.tiles(x).mean((2, 4))

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        return Moments(
            self(None, mean), self(None, variance) / self.size**2, lambda x: self(None, x)
        )


@dataclass(frozen=True)
class Flatten(Layer):
    """Make each row a vector."""

    homogeneous = True

    def __call__(self, weights: Weights, x: Array) -> Array:
        return x.reshape(len(x), -1)

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        return Moments(self(None, mean), self(None, variance), lambda x: self(None, x))
