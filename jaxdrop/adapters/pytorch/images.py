"""PyTorch's convolutions, pooling and resizing in JAX, for any number of spatial axes."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from jaxtyping import Array

Sizes = Sequence[int]


def resize(operation: Callable, x: Array, *args: object) -> Array:
    """Apply an operation that takes weighted means along each spatial axis in turn.

    PyTorch itself supplies the weights, as its result for an identity matrix. So they are right
    for each of its ways to interpolate and to align corners.
    """
    sizes = next(arg for arg in args if isinstance(arg, list))
    spatial = range(x.ndim - len(sizes), x.ndim)
    for axis in spatial:
        length = x.shape[axis]
        shape = [length if other == axis else 1 for other in spatial]
        identity = torch.eye(length, dtype=torch.float64, device="cpu").reshape(1, length, *shape)
        along_axis = [
            [size if other == axis else 1 for other, size in zip(spatial, arg, strict=True)]
            if isinstance(arg, list)
            else arg
            for arg in args
        ]
        weights = operation(identity, *along_axis).reshape(length, -1).numpy().astype(x.dtype)
        x = jnp.moveaxis(jnp.tensordot(x, weights, (axis, 0), precision="highest"), -1, axis)
    return x


def _convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Array:
    rank = weight.ndim - 2
    strides, dilations = _per_axis(stride, rank), _per_axis(dilation, rank)
    before = after = _per_axis(padding, rank)
    spread = _per_axis([1], rank)
    if transposed:
        # This is a plain convolution of the spread-out input with the mirrored kernel.
        grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(lax.collapse(grouped, 0, 2), range(2, 2 + rank))
        before = dilations * (np.array(weight.shape[2:]) - 1) - before
        after = before + _per_axis(output_padding, rank)
        strides, spread = spread, strides
    y = lax.conv_general_dilated(
        x,
        weight,
        strides.tolist(),
        list(zip(before.tolist(), after.tolist(), strict=True)),
        spread.tolist(),
        dilations.tolist(),
        feature_group_count=groups,
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _max_pool(
    rank: int,
    x: Array,
    window: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Array]:
    """PyTorch returns the places of the maxima too, which are not supported."""
    return (_pool(lax.max, -np.inf, rank, x, window, stride, padding, dilation, ceil_mode),)


def _adaptive_max_pool(x: Array, sizes: Sizes) -> tuple[Array]:
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        edges = np.arange(size + 1) * x.shape[axis] / size
        windows = zip(map(math.floor, edges[:-1]), map(math.ceil, edges[1:]), strict=True)
        x = jnp.stack([lax.slice_in_dim(x, *ends, axis=axis).max(axis) for ends in windows], axis)
    return (x,)


def _mean_pool(
    rank: int,
    x: Array,
    window: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    def total(x: Array, padded_with: float) -> Array:
        return _pool(lax.add, 0.0, rank, x, window, stride, padding, (1,), ceil_mode, padded_with)

    ones = jnp.ones(x.shape[-rank:], x.dtype)
    return total(x, 0.0) / (divisor_override or total(ones, float(count_include_pad)))


def _pool(
    combine: Callable,
    neutral: float,
    rank: int,
    x: Array,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    padded_with: float | None = None,
) -> Array:
    windows, strides, pads, dilations = (
        _per_axis(sizes, rank) for sizes in (window, stride or window, padding, dilation)
    )
    overhang = np.zeros(rank, int)
    if ceil_mode:
        # A last window may hang over the edge, if it starts before the padding on that side.
        lengths = np.array(x.shape[-rank:])
        slack = lengths + 2 * pads - dilations * (windows - 1) - 1
        overhang = -slack % strides
        overhang[slack + overhang >= lengths + pads] = 0

    def whole(sizes: np.ndarray, other: int) -> list[int]:
        return [other] * (x.ndim - rank) + sizes.tolist()

    fill = neutral if padded_with is None else padded_with
    return lax.reduce_window(
        jnp.pad(x, [(pad, pad) for pad in whole(pads, 0)], constant_values=fill),
        np.array(neutral, x.dtype),
        combine,
        whole(windows, 1),
        whole(strides, 1),
        [(0, extra) for extra in whole(overhang, 0)],
        window_dilation=whole(dilations, 1),
    )


def _per_axis(sizes: Sizes, rank: int) -> np.ndarray:
    return np.broadcast_to(sizes, rank)


RESIZINGS = {
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "upsample_bicubic2d",
    "upsample_bilinear2d",
    "upsample_linear1d",
    "upsample_nearest1d",
    "upsample_nearest2d",
    "upsample_nearest3d",
    "upsample_trilinear3d",
}

OPERATIONS: dict[str, Callable] = {
    "adaptive_max_pool2d": _adaptive_max_pool,
    "adaptive_max_pool3d": _adaptive_max_pool,
    "avg_pool1d": functools.partial(_mean_pool, 1),
    "avg_pool2d": functools.partial(_mean_pool, 2),
    "avg_pool3d": functools.partial(_mean_pool, 3),
    "convolution": _convolution,
    "max_pool2d_with_indices": functools.partial(_max_pool, 2),
    "max_pool3d_with_indices": functools.partial(_max_pool, 3),
}
