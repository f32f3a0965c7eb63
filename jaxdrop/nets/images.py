"""Layers for images of shape (rows, height, width, channels)."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdrop.checks import check_count
from jaxdrop.nets.layers import Affine, Layer, Moments, Shape, Weights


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
        dtype = jnp.result_type(x, w)
        margins = jax.lax.padtype_to_pads(
            x.shape[1:3], w.shape[:2], [self.stride] * 2, self.padding.upper()
        )
        return _correlate(
            jnp.pad(x.astype(dtype), [(0, 0), *margins, (0, 0)]), w.astype(dtype), self.stride
        )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _correlate(x: Array, w: Array, stride: int) -> Array:
    return jax.lax.conv_general_dilated(
        x, w, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _correlate_backward(
    stride: int, inputs: tuple[Array, Array], slope: Array
) -> tuple[Array, Array]:
    """Both gradients in the forward layout: in a loop on a CPU, any other is 25 times slower."""
    x, w = inputs
    reach = [(side - 1, side - 1) for side in w.shape[:2]]
    unused = [(0, (x.shape[i + 1] - w.shape[i]) % stride, stride - 1) for i in range(2)]
    slope = jax.lax.pad(slope, jnp.zeros((), slope.dtype), [(0, 0, 0), *unused, (0, 0, 0)])
    padded = jnp.pad(slope, [(0, 0), *reach, (0, 0)])
    by_w = _correlate(x.transpose(3, 1, 2, 0), slope.transpose(1, 2, 0, 3), 1).transpose(1, 2, 0, 3)
    return _correlate(padded, w[::-1, ::-1].swapaxes(2, 3), 1), by_w


_correlate.defvjp(lambda x, w, stride: (_correlate(x, w, stride), (x, w)), _correlate_backward)


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = 2
    homogeneous = True

    def __post_init__(self) -> None:
        vars(self)["size"] = check_count("size", self.size)

    def tiles(self, x: Array) -> Array:
        """Tiles on axes 2 and 4. Rows and columns that do not fill a tile are left out."""
        _check_images(self, x.shape, self.size)
        rows, height, width, channels = x.shape
        height, width = height // self.size, width // self.size
        x = x[:, : height * self.size, : width * self.size]
        return x.reshape(rows, height, self.size, width, self.size, channels)


class MaxPool(_Pool):
    """The largest value in each tile of `size` by `size`."""

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.tiles(x).max((2, 4))


class MeanPool(_Pool):
    """The mean of each tile of `size` by `size`."""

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
