"""A net is a deterministic function of parameters, inputs and masks."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.keys import fast_key
from jaxdrop.nets.layers import Shape
from jaxdrop.nets.net import Net, Params, Step
from jaxdrop.nets.noise import Noise

Masks = Sequence[Any]


def as_float(x: Array) -> Array:
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def trace(steps: Sequence[Step], x: Array, masks: Masks | None = None) -> list[Array]:
    """The input, followed by each step's output."""
    needed = count_noise(steps)
    if masks is not None and len(masks) != needed:
        raise ValueError(f"masks must hold {needed} arrays, one a noise layer, got {len(masks)}")
    values, unused = [as_float(x)], enumerate(masks or ())
    for layer, weights in steps:
        x = values[-1]
        if masks is not None and isinstance(layer, Noise):
            index, mask = next(unused)
            pairs = zip(mask.shape[::-1], x.shape[::-1], strict=False)
            if mask.ndim > x.ndim or any(size not in (1, full) for size, full in pairs):
                raise ValueError(f"masks[{index}] must broadcast to {x.shape}, got {mask.shape}")
            values.append(layer.multiply(x, mask))
        else:
            values.append(layer(weights, x))
    return values


def run(steps: Sequence[Step], x: Array, masks: Masks | None = None) -> Array:
    return trace(steps, x, masks)[-1]


def mean_outputs(x: Array, net: Net, params: Params) -> Array:
    return run(net.steps(params), x)


def shapes(steps: Sequence[Step], x: Array | jax.ShapeDtypeStruct) -> list[Shape]:
    """The shapes of `trace`, found without computing it."""
    return [value.shape for value in jax.eval_shape(functools.partial(trace, steps), x)]


def draw(key: PRNGKeyArray, steps: Sequence[Step], x: Any) -> list[Array]:
    """A mask for each noise layer among the steps, for inputs like `x`."""
    return draw_each(jax.random.split(key, count_noise(steps)), steps, x)


def draw_each(keys: PRNGKeyArray, steps: Sequence[Step], x: Any) -> list[Array]:
    """As `draw`, with a key for each noise layer."""
    places = zip(steps, shapes(steps, x), strict=False)
    noisy = [(step, shape) for step, shape in places if isinstance(step.layer, Noise)]
    return [
        layer.sample(fast_key(keys[i]) if layer.draws_fast else keys[i], weights, shape)
        for i, ((layer, weights), shape) in enumerate(noisy)
    ]


def count_noise(steps: Sequence[Step]) -> int:
    return sum(isinstance(layer, Noise) for layer, _ in steps)


def split_at_noise(steps: Sequence[Step]) -> tuple[Sequence[Step], Sequence[Step]]:
    """The steps before the first noise layer, which all sub-networks share, and the rest."""
    first = next((i for i, step in enumerate(steps) if isinstance(step.layer, Noise)), len(steps))
    return steps[:first], steps[first:]
