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
from jaxdrop.nets.noise import Dropout, Noise, is_gatherable

Member = Callable[[list[Array]], Array]  # from its masks to `forward.run(steps, x, masks)`

# Costs in multiply-adds, measured on a CPU.
_GATHER_WEIGHT, _GATHER_INPUT, _PER_MEMBER = 200, 30, 4e6
# Subtracting from sums larger than this would lose digits that the member needs.
_SAFE_TO_SUBTRACT = 2.0**10


def capacities(steps: Sequence[Step], shapes: Sequence[Shape], rows: int) -> dict[int, int]:
    """How many units to gather for each dropout step, or nothing if gathering would not pay."""
    layers, chosen = [step.layer for step in steps], {}
    for index, (layer, following) in enumerate(itertools.pairwise(layers)):
        if not is_gatherable(layer, following, shapes[index]):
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


def masks_weights(steps: Sequence[Step], shapes: Sequence[Shape], rows: int) -> bool:
    """Whether the first noise feeds a layer so narrow that `on_weights` beats gathering."""
    if len(steps) < 2 or type(steps[1].layer) is not Dense or len(shapes[0]) != 2:
        return False
    return type(steps[0].layer).multiply is Noise.multiply and steps[1].layer.units <= min(
        rows // 2, 32
    )


def on_weights(steps: Sequence[Step], x: Array) -> Member:
    """Mask the next layer's weights in place of its inputs: all members are then one product."""
    dense, weights = steps[1]
    finite = jnp.clip(x, jnp.finfo(x.dtype).min, jnp.finfo(x.dtype).max)  # 0 * inf is NaN

    def member(masks: list[Array]) -> Array:
        masked = {**weights, "w": weights["w"] * masks[0].reshape(-1, 1).astype(x.dtype)}
        return forward.run(steps[2:], dense(masked, finite), masks[1:])

    return member


def prepare(steps: Sequence[Step], x: Array, capacities: dict[int, int]) -> Member:
    """Gather up to `capacities[i]` units for dropout step i."""
    if not capacities:
        return lambda masks: forward.run(steps, x, masks)
    noisy = [index for index, step in enumerate(steps) if isinstance(step.layer, Noise)]
    by_unit = x.T  # units are cheap to gather when each one's values are contiguous
    subtract, safe = 0 in capacities and _subtracts(steps[0].layer), jnp.bool(True)
    if subtract:
        # The next layer's sums with every unit kept act as a bias for each row, from which the
        # dropped units' share is taken away.
        dense, weights = steps[1]
        sums = dense(weights, x * steps[0].layer.scale)
        safe = jnp.abs(sums).max() < _SAFE_TO_SUBTRACT

    def wanted(index: int, mask: Array) -> Array:
        return (mask.ravel() != 0) ^ (subtract and index == 0)

    def gathered(masks: dict[int, Array]) -> Array:
        dense = {i: step.weights for i, step in enumerate(steps) if type(step.layer) is Dense}
        w, b = ({i: weights[name] for i, weights in dense.items()} for name in "wb")
        if subtract:
            b[1] = sums.T
        h = x
        for index, capacity in capacities.items():
            units, real = _pad(wanted(index, masks[index]), capacity)
            scale = steps[index].layer.scale * (-1 if subtract and index == 0 else 1)
            w[index + 1] = (
                _take(w[index + 1], units, 0) * jnp.where(real, scale, 0).astype(x.dtype)[:, None]
            )
            if index == 0:
                h = _take(by_unit, units, 0).T
            elif (source := _source(steps, index, masks[index].size)) is not None:
                w[source], b[source] = _take(w[source], units, 1), _take(b[source], units, 0)
        for index, (layer, weights) in enumerate(steps):
            if index in dense:
                h = h @ w[index] + b[index].T
            elif index not in masks:
                h = layer(weights, h)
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
    return float(first.rate) < 0.4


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
