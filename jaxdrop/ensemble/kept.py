"""Evaluate a sub-network on its kept units only.

A member uses one mask for all rows, so the kept rows and columns of each weight matrix can be
gathered once: a quarter of the arithmetic at rate 0.5. Shapes must be static, so each mask is
padded to a capacity, and a member that overflows one takes the dense path instead.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdrop.nets import forward
from jaxdrop.nets.layers import Activation, Dense, Shape
from jaxdrop.nets.net import Step
from jaxdrop.nets.noise import Dropout

# Costs in multiply-adds, measured on a CPU.
_GATHER_WEIGHT, _GATHER_INPUT, _PER_MEMBER = 200, 30, 4e6
# Subtracting from sums larger than this would lose digits that the member needs.
_SAFE_TO_SUBTRACT = 2.0**10


def capacities(steps: Sequence[Step], shapes: Sequence[Shape], rows: int) -> dict[int, int]:
    """How many units to gather for each dropout step, or nothing if gathering would not pay."""
    layers, chosen = [step.layer for step in steps], {}
    for index, (layer, following) in enumerate(itertools.pairwise(layers)):
        static = type(layer) is Dropout and isinstance(layer.rate, int | float)
        if not (static and type(following) is Dense and len(shapes[index]) == 2):
            continue
        units = shapes[index][-1]
        share = layer.rate if index == 0 and _subtracts(layer) else 1 - layer.rate
        spread = math.sqrt(units * layer.rate * (1 - layer.rate))
        capacity = 16 * math.ceil((units * share + 2.5 * spread + 1) / 16)
        if capacity < units and (index == 0 or _source(steps, index, units) is not None):
            chosen[index] = capacity

    columns = {_source(steps, i, shapes[i][-1]): size for i, size in chosen.items() if i > 0}
    dense, gathered = 0, _PER_MEMBER + rows * _GATHER_INPUT * chosen.get(0, 0)
    for index, layer in enumerate(layers):
        if type(layer) is Dense:
            dense += rows * shapes[index][-1] * layer.units
            size = chosen.get(index - 1, shapes[index][-1]) * columns.get(index, layer.units)
            gathered += (rows + _GATHER_WEIGHT) * size
    return chosen if gathered < dense else {}


def prepare(
    steps: Sequence[Step], x: Array, capacities: dict[int, int]
) -> Callable[[list[Array]], Array]:
    """Return the function from one member's masks to `forward.run(steps, x, masks)`."""
    noisy = [index for index, step in enumerate(steps) if isinstance(step.layer, forward.Noise)]
    first = steps[0].layer
    subtract = 0 in capacities and _subtracts(first)
    # Units are cheap to gather when each one's values are contiguous.
    by_unit = x.T
    all_kept = (steps[1].layer(steps[1].weights, x * first.scale)).T if subtract else None
    safe = True if all_kept is None else jnp.abs(all_kept).max() < _SAFE_TO_SUBTRACT

    def wanted(index: int, mask: Array) -> Array:
        return (mask.ravel() != 0) ^ (subtract and index == 0)

    def gathered(masks: dict[int, Array]) -> Array:
        weights, h = [step.weights for step in steps], x
        for index, capacity in capacities.items():
            units, real = _pad(wanted(index, masks[index]), capacity)
            factor = jnp.where(real, steps[index].layer.scale, 0).astype(x.dtype)
            after = weights[index + 1]
            weights[index + 1] = {**after, "w": _take(after["w"], units, 0) * factor[:, None]}
            if index == 0:
                h = _take(by_unit, units, 0).T
                continue
            source = _source(steps, index, masks[index].size)
            weights[source] = {name: _take(a, units, -1) for name, a in weights[source].items()}
            if subtract and source == 1:
                weights[1]["all_kept"] = _take(all_kept, units, 0)
        for index, (layer, _) in enumerate(steps):
            if subtract and index == 1:
                h = weights[1].get("all_kept", all_kept).T - h @ weights[1]["w"]
            elif type(layer) is Dense:
                h = h @ weights[index]["w"] + weights[index]["b"]
            elif index not in masks:
                h = layer(weights[index], h)
            elif index not in capacities:
                h = layer.multiply(h, masks[index])
        return h

    def member(masks: list[Array]) -> Array:
        by_step, fits = dict(zip(noisy, masks, strict=True)), safe
        for index, capacity in capacities.items():
            count = wanted(index, by_step[index]).sum()
            fits &= (count > 0) & (count <= capacity)
        return jax.lax.cond(fits, lambda: gathered(by_step), lambda: forward.run(steps, x, masks))

    return member


def _subtracts(first: Dropout) -> bool:
    """All members share the first layer's input, so they can subtract its few dropped units."""
    return first.rate < 0.4


def _source(steps: Sequence[Step], index: int, units: int) -> int | None:
    """The dense step that feeds step `index` through nothing but elementwise activations."""
    for before in range(index - 1, 0, -1):
        layer = steps[before].layer
        if type(layer) is Dense:
            return before
        if not (type(layer) is Activation and layer.is_elementwise(units)):
            break
    return None


def _pad(wanted: Array, capacity: int) -> tuple[Array, Array]:
    """The wanted units, and which slots are real. Padding repeats one: the rest may be infinite."""
    slots = jnp.where(wanted, jnp.cumsum(wanted) - 1, capacity)
    units = (
        jnp.full(capacity, jnp.argmax(wanted)).at[slots].set(jnp.arange(len(wanted)), mode="drop")
    )
    return units, jnp.arange(capacity) < wanted.sum()


def _take(array: Array, units: Array, axis: int) -> Array:
    return jnp.take(array, units, axis, mode="clip")
