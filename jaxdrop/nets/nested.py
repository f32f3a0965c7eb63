"""Layers that hold other layers. A net is such a sequence too, so it shares these functions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import Scalar, Shape
from jaxdrop.nets.dense import Scale
from jaxdrop.nets.forward import trace
from jaxdrop.nets.layers import Choice, Layer, Step, Weights, row_by_row
from jaxdrop.nets.noise import Noise
from jaxdrop.runner.programs import is_ours

Params = Sequence[Weights]


@dataclass(frozen=True)
class Nested(Layer):
    """Run `layers` in order, and combine their output with the input. Noise in them counts.

    Subclass it with `combine` for a block of your own. Its weights are a tuple, like `params`.
    """

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        vars(self)["layers"] = as_layers(self.layers)

    def combine(self, x: Array, branch: Array) -> Array:
        """Return the block's output, from its input and the output of its layers."""
        return branch

    @property
    def has_weights(self) -> bool:
        return any(layer.has_weights for layer in self.layers)

    @property
    def noises(self) -> tuple[Noise, ...]:
        return tuple(noise for layer in self.layers for noise in layer.noises)

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return init_params(key, self.layers, shape)

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.forward(weights, x, None)

    def forward(self, weights: Weights, x: Array, choose: Choice | None) -> Array:
        if type(self).__call__ is not Nested.__call__:
            raise ValueError(f"{type(self).__name__} must define combine, and not __call__")
        branch = trace(pair(self.layers, weights or ()), x, choose)[-1]
        if is_ours(type(self)):
            return self.combine(x, branch)
        return row_by_row(self, self.combine, x, branch)

    def without_noise(self, weights: Weights) -> list[Step]:
        layers, params = unpair(remove_noise(pair(self.layers, weights or ())))
        return [Step(self.with_layers(layers), params)]

    def after_update(self, weights: Weights, updated: Weights) -> Weights:
        return after_update(self.layers, weights, updated)

    def with_layers(self, layers: Sequence[Layer]) -> Self:
        block = copy.copy(self)
        vars(block)["layers"] = tuple(layers)
        return block


class Residual(Nested):
    """Compute x + layers(x) (He et al. 2016)."""

    def combine(self, x: Array, branch: Array) -> Array:
        if x.shape != branch.shape:
            raise ValueError(
                f"the layers of a Residual must keep the shape of a row, {x.shape[1:]}, "
                f"but give {branch.shape[1:]}"
            )
        return x + branch


def as_layers(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    found = () if isinstance(layers, Layer) else tuple(layers)
    if not found or not all(isinstance(layer, Layer) for layer in found):
        raise ValueError(f"layers must be a list of one or more Layer objects, got {layers!r}")
    return found


def pair(layers: Sequence[Layer], params: Params) -> list[Step]:
    """Pair each layer with its entry in `params`, or with None if it has no weights."""
    needed = sum(layer.has_weights for layer in layers)
    if not isinstance(params, tuple | list) or hasattr(params, "_fields"):
        raise ValueError(f"params must be a tuple of weights, got {type(params).__name__}")
    if len(params) != needed:
        raise ValueError(
            f"params must have an entry for each of the {needed} layers with weights, "
            f"got {len(params)}"
        )
    entries = iter(params)
    return [Step(layer, next(entries) if layer.has_weights else None) for layer in layers]


def unpair(steps: Sequence[Step]) -> tuple[list[Layer], Params]:
    params = tuple(weights for layer, weights in steps if layer.has_weights)
    return [layer for layer, _ in steps], params


def init_params(key: PRNGKeyArray, layers: Sequence[Layer], shape: Shape) -> Params:
    params: list[Weights] = []
    x = jnp.zeros(shape)
    for layer in layers:
        weights = layer.init(jax.random.fold_in(key, len(params)), x.shape)
        params += [weights] if layer.has_weights else []
        x = layer.forward(weights, x, None)
    return tuple(params)


def after_update(layers: Sequence[Layer], params: Params, updated: Params) -> Params:
    weighted = (layer for layer in layers if layer.has_weights)
    return tuple(map(lambda layer, *both: layer.after_update(*both), weighted, params, updated))


def remove_noise(steps: Sequence[Step]) -> list[Step]:
    """Put each mask's mean in its place, and fold it into the next weights that can absorb it."""
    result: list[Step] = []
    factor: Scalar = 1.0
    for layer, weights in (plain for step in steps for plain in step[0].without_noise(step[1])):
        if type(layer) is Scale:
            factor = factor * layer.factor
            continue
        is_number = jnp.ndim(factor) == 0
        absorbed = layer.absorb(weights, factor) if is_number else None
        if absorbed is not None:
            weights, factor = absorbed, 1.0
        elif not (is_number and layer.homogeneous):
            result, factor = result + _scaling(factor), 1.0
        result.append(Step(layer, weights))
    return result + _scaling(factor) or [Step(Scale(1.0), None)]


def _scaling(factor: Scalar) -> list[Step]:
    is_one = isinstance(factor, int | float) and factor == 1
    return [] if is_one else [Step(Scale(factor), None)]
