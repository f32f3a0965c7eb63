"""A net is a deterministic function of parameters, inputs and masks.

Training, the mean net and the ensembles differ only in how they choose the masks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, UInt32

from jaxdrop.checks import Shape
from jaxdrop.keys import fast_key
from jaxdrop.nets.layers import Choice, Step, Weights
from jaxdrop.nets.noise import Noise

Masks = Sequence[Array]
Shaped = Array | jax.ShapeDtypeStruct


class Site(NamedTuple):
    """A place in a net that takes a mask: the noise layer, its weights and its input's shape."""

    noise: Noise
    weights: Weights
    shape: Shape


def trace(steps: Sequence[Step], x: Array, choose: Choice | None = None) -> list[Array]:
    """Return the input, followed by each step's output. Without a choice, this is the mean net."""
    values = [x]
    for layer, weights in steps:
        values.append(layer.forward(weights, values[-1], choose))
    return values


def run(steps: Sequence[Step], x: Array, masks: Masks | None = None) -> Array:
    """Return the last step's output under these masks, or at their means."""
    return trace(steps, x, in_order(steps, masks))[-1]


def in_order(steps: Sequence[Step], masks: Masks | None) -> Choice | None:
    """Return the choice that gives the noise layers these masks, one after another."""
    if masks is None:
        return None
    if len(masks) != (needed := count_noise(steps)):
        raise ValueError(f"masks must hold {needed} arrays, one a noise layer, got {len(masks)}")
    unused = enumerate(masks)

    def choose(noise: Noise, weights: Weights, shape: Shape) -> Array:
        index, mask = next(unused)
        pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
        if mask.ndim > len(shape) or any(size not in (1, full) for size, full in pairs):
            raise ValueError(f"masks[{index}] must broadcast to {shape}, got {mask.shape}")
        return mask

    return choose


def find_sites(steps: Sequence[Step], x: Shaped) -> list[Site]:
    """Return every place that takes a mask, nested ones too, for inputs like `x`."""
    sites = []

    def note(noise: Noise, weights: Weights, shape: Shape) -> Array:
        sites.append(Site(noise, weights, shape))
        return jnp.ones(())

    jax.eval_shape(lambda x: trace(steps, x, note), x)
    return sites


def draw(
    keys: Key[Array, " sites"] | UInt32[Array, "sites words"], sites: Sequence[Site]
) -> list[Array]:
    """Draw a mask for each site, each with its own key."""
    return [
        noise.sample(fast_key(keys[i]) if noise.draws_fast else keys[i], weights, shape)
        for i, (noise, weights, shape) in enumerate(sites)
    ]


def shapes(steps: Sequence[Step], x: Shaped) -> list[Shape]:
    """Return the shapes of `trace`, without computing it."""
    return [value.shape for value in jax.eval_shape(lambda x: trace(steps, x), x)]


def count_noise(steps: Sequence[Step]) -> int:
    return sum(len(layer.noises) for layer, _ in steps)


def split_at_noise(steps: Sequence[Step]) -> tuple[Sequence[Step], Sequence[Step]]:
    """Return the steps before the first noise, which all sub-networks share, and the rest."""
    first = next((i for i, (layer, _) in enumerate(steps) if layer.noises), len(steps))
    return steps[:first], steps[first:]
