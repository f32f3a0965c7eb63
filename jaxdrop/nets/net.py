"""The description of a net, and its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdrop.checks import Scalar, as_array, check_count, check_key, check_rate
from jaxdrop.heads import Head, Softmax, check_head
from jaxdrop.nets import nested
from jaxdrop.nets.activations import Activation
from jaxdrop.nets.dense import Dense
from jaxdrop.nets.layers import Layer, Step
from jaxdrop.nets.nested import Params
from jaxdrop.nets.noise import Dropout
from jaxdrop.runner.compiling import compiled
from jaxdrop.spec import Spec


@dataclass(frozen=True)
class Net(Spec):
    """Layers in order, and a head that says what the last one's outputs mean.

    >>> net = Net([Dense(9), Activation("tanh"), Dropout(0.5), Dense(3)])
    """

    layers: Sequence[Layer]
    head: Head = field(default_factory=Softmax)

    def __post_init__(self) -> None:
        vars(self)["layers"] = nested.as_layers(self.layers)
        check_head(self.head)

    def steps(self, params: Params) -> list[Step]:
        """Pair each layer with its entry in `params`, or with None if it has no weights."""
        return nested.pair(self.layers, params)


def check_net(net: object) -> None:
    if not isinstance(net, Net):
        raise ValueError(
            f"net must be a jaxdrop Net, got {type(net).__name__}; "
            "other models work with train, predict, sample_ensemble and analysis.compare"
        )


def check_batch(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a vector, which could be one row or one feature."""
    if len(shape) < 2:
        raise ValueError(f"{name} must have shape (rows, features), got {shape}")


def mlp(
    hidden: int | Sequence[int],
    outputs: int,
    *,
    rate: Scalar | Sequence[Scalar] = 0.5,
    input_rate: Scalar = 0.0,
    activation: str | Callable[[Array], Array] = "relu",
    inverted: bool = True,
    head: Head | None = None,
) -> Net:
    """Assemble a fully connected net with dropout after each hidden layer.

    Args:
        hidden: The width of each hidden layer.
        outputs: The number of classes, labels or targets.
        rate: The probability of dropping a hidden unit: one for all layers, or one for each.
        input_rate: The probability of dropping an input. A Python 0 adds no layer, as for `rate`.
        activation: See `Activation`.
        inverted: See `Dropout`.
        head: What the outputs mean, which is `Softmax()` by default.

    Returns:
        The net, whose last layer has as many outputs as the head needs.

    >>> [type(layer).__name__ for layer in mlp((9,), 3).layers]
    ['Dense', 'Activation', 'Dropout', 'Dense']
    """
    head = Softmax() if head is None else head
    check_head(head)
    widths = [check_count("hidden", width) for width in np.atleast_1d(hidden).tolist()]
    per_layer = isinstance(rate, tuple | list) or getattr(rate, "ndim", 0) > 0
    rates: list[Scalar] = list(rate) if per_layer else [rate] * len(widths)  # type: ignore[arg-type, list-item]
    if len(rates) != len(widths):
        raise ValueError(f"rate must be one number or {len(widths)}, one a layer, got {rate}")

    def dropout(name: str, rate: Scalar) -> list[Layer]:
        check_rate(name, rate)
        return [] if isinstance(rate, int | float) and rate == 0 else [Dropout(rate, inverted)]

    layers = dropout("input_rate", input_rate)
    for width, layer_rate in zip(widths, rates, strict=True):
        layers += [Dense(width), Activation(activation), *dropout("rate", layer_rate)]
    return Net([*layers, Dense(head.width(check_count("outputs", outputs)))], head)


def init(key: PRNGKeyArray, net: Net, x: ArrayLike) -> Params:
    """Draw parameters for batches like `x`. Layers without weights do not change them.

    Returns:
        A tuple with an entry for each layer that has weights.
    """
    check_key(key)
    check_net(net)
    shape = as_array("x", x).shape
    check_batch("x", shape)
    return compiled(nested.init_params, key, net.layers, (1, *shape[1:]))()


def mean_net(net: Net, params: Params) -> tuple[Net, Params]:
    """Remove the noise layers, and fold each mask's mean into the weights that follow it.

    Returns:
        A net without noise, and its parameters.

    >>> net = Net([Dropout(0.5, inverted=False), Dense(1)])
    >>> plain, halved = mean_net(net, ({"w": np.array([[3.0]]), "b": np.zeros(1)},))
    >>> plain.layers, halved[0]["w"].item()
    ((Dense(units=1),), 1.5)
    """
    check_net(net)
    layers, params = nested.unpair(nested.remove_noise(net.steps(params)))
    return Net(layers, net.head), params
