"""With one mask for a whole batch, a dense layer need multiply only the units that are kept."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.keys import permutation
from jaxdrop.nets.layers import Layer, Shape, Weights
from jaxdrop.nets.net import Step
from jaxdrop.nets.noise import Noise, is_gatherable
from jaxdrop.training.bfloat16 import WIDE


def counted(steps: Sequence[Step], shapes: Sequence[Shape]) -> list[Step]:
    """Before a wide dense layer, let dropout keep a fixed number of units: shapes are static."""
    steps = list(steps)
    for index, ((layer, _), (following, _)) in enumerate(itertools.pairwise(steps)):
        units = shapes[index][-1]
        if is_gatherable(layer, following, shapes[index]) and min(units, following.units) >= WIDE:
            count = max(round(units * (1 - layer.rate)), 1)
            steps[index] = Step(_Counted(count, layer.mean(None) * units / count), None)
    return steps


def narrowed(steps: Sequence[Step], masks: Sequence[Array]) -> tuple[list[Step], list[Array]]:
    """The same function, in which each `counted` mask picks units and their outgoing weights."""
    steps, unused, others = list(steps), iter(masks), []
    for index, (layer, _) in enumerate(steps):
        if isinstance(layer, _Counted):
            slots = next(unused)
            units = jnp.zeros(layer.count, int).at[slots].set(jnp.arange(len(slots)), mode="drop")
            dense, weights = steps[index + 1]
            steps[index] = Step(_Pick(units, slots, layer.scale), None)
            steps[index + 1] = Step(dense, {**weights, "w": _take(weights["w"], units, slots, 0)})
        elif isinstance(layer, Noise):
            others.append(next(unused))
    return steps, others


@dataclass(frozen=True)
class _Counted(Noise):
    """Its draw gives each unit a slot, and the first `count` slots are kept."""

    count: int
    scale: float  # which gives the mask the mean that it had

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        return permutation(key, shape[-1])

    def __call__(self, weights: Weights, x: Array) -> Array:
        return x  # only its shape is ever asked for


@dataclass(frozen=True)
class _Pick(Layer):
    units: Array
    slots: Array
    scale: float

    def __call__(self, weights: Weights, x: Array) -> Array:
        return _take(x, self.units, self.slots, 1) * self.scale


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _take(array: Array, units: Array, slots: Array, axis: int) -> Array:
    return jnp.take(array, units, axis, mode="clip")


def _spread(axis: int, slots: Array, slope: Array) -> tuple[Any, ...]:
    """A gather, which XLA fuses into the optimiser's update, where it cannot fuse a scatter."""
    return jnp.take(slope, slots, axis, mode="fill", fill_value=0), None, None


_take.defvjp(lambda array, units, slots, axis: (_take(array, units, slots, axis), slots), _spread)
