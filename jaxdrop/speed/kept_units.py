"""Multiply only the units that a mask keeps, where all rows share that mask.

The kept rows and columns of each weight matrix are gathered once. At rate 0.5 that leaves a
quarter of the arithmetic. Sampling and `shared_masks` both work this way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Array, Float

from jaxdrop.checks import Shape
from jaxdrop.nets.activations import Activation
from jaxdrop.nets.dense import Dense, Scale
from jaxdrop.nets.layers import Layer, Step, Weights
from jaxdrop.nets.noise import Dropout
from jaxdrop.runner.programs import is_ours


class Selection(NamedTuple):
    """The units that a dropout step keeps.

    Attributes:
        take: Gathers them from an array, along an axis.
        scale: The mask's value at each of them.
        source: The dense step whose columns are gathered. With None, its outputs are.
    """

    take: Callable[[Array, int], Array]
    scale: Float[Array, " #kept"]
    source: int | None = None


def is_gatherable(layer: Layer, following: Layer, shape: Shape) -> bool:
    """Return whether this is dropout of a static rate on vectors, which a dense layer reads."""
    static = type(layer) is Dropout and isinstance(layer.rate, int | float)
    return static and is_dense(following) and len(shape) == 2


def is_dense(layer: Layer) -> bool:
    return isinstance(layer, Dense) and is_ours(type(layer))


def find_source(steps: Sequence[Step], index: int, units: int) -> int | None:
    """Return the dense step that feeds step `index` through elementwise activations alone."""
    for before in range(index - 1, 0, -1):
        layer = steps[before].layer
        if is_dense(layer):
            return before
        if not (type(layer) is Activation and layer.is_elementwise(units)):
            break
    return None


def narrow(steps: Sequence[Step], selections: dict[int, Selection]) -> list[Step]:
    """Return steps that compute the same, in which the selected dropout steps need no mask."""
    steps = list(steps)

    def change(index: int, **new: Array) -> None:
        layer, weights = steps[index]
        steps[index] = Step(_Narrowed(layer.product), {**weights, **new})  # type: ignore[attr-defined]

    for index, (take, scale, source) in selections.items():
        outgoing = steps[index + 1].weights["w"]
        change(index + 1, w=take(outgoing, 0) * scale.astype(outgoing.dtype)[:, None])
        if source is None:
            steps[index] = Step(_Gather(take), None)
        else:
            incoming = steps[source].weights
            change(source, w=take(incoming["w"], 1), b=take(incoming["b"], 0))
            steps[index] = Step(Scale(1), None)
    return steps


@dataclass(frozen=True)
class _Narrowed(Layer):
    """A dense layer of any size. Its bias may have a column for each row."""

    product: Callable[[Array, Array], Array]

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.product(x, weights["w"]) + weights["b"].T


@dataclass(frozen=True)
class _Gather(Layer):
    take: Callable[[Array, int], Array]

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.take(x, 1)
