"""The description of a net, and its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import as_array, check_batch, check_count, check_key, check_rate
from jaxdrop.engine.xla import kernel
from jaxdrop.nets.heads import Head, Softmax, check_head
from jaxdrop.nets.layers import Activation, Affine, Dense, Layer, Scale, Shape, Weights
from jaxdrop.nets.noise import Dropout, Noise, Rate
from jaxdrop.nets.spec import Spec

Params = Sequence[Weights]


class Step(NamedTuple):
    """A layer beside its weights."""

    layer: Any
    weights: Weights


@dataclass(frozen=True)
class Net(Spec):
    """Layers in order, and a head that says what the last one's outputs mean.

    >>> net = Net([Dense(9), Activation("tanh"), Dropout(0.5), Dense(3)])
    """

    layers: Sequence[Layer]
    head: Head = field(default_factory=Softmax)

    def __post_init__(self) -> None:
        vars(self)["layers"] = tuple(self.layers)
        if not self.layers or not all(isinstance(layer, Layer) for layer in self.layers):
            raise ValueError(f"layers must be one or more Layer objects, got {self.layers!r}")
        check_head(self.head)

    def steps(self, params: Params) -> list[Step]:
        """Pair each layer with its entry in `params`, or with None if it has no weights."""
        needed = sum(layer.has_weights for layer in self.layers)
        if not isinstance(params, tuple | list) or hasattr(params, "_fields"):
            raise ValueError(f"params must be a tuple of weights, got {type(params).__name__}")
        if len(params) != needed:
            raise ValueError(
                f"params must have an entry for each of the net's {needed} layers with weights, "
                f"got {len(params)}"
            )
        entries = iter(params)
        return [Step(layer, next(entries) if layer.has_weights else None) for layer in self.layers]


def check_net(net: Any) -> None:
    if not isinstance(net, Net):
        raise ValueError(
            f"net must be a jaxdrop Net, got {type(net).__name__}; "
            "other models work with sample_ensemble and analysis.compare"
        )


def mlp(
    hidden: int | Sequence[int],
    outputs: int,
    *,
    rate: Rate | Sequence[Rate] = 0.5,
    input_rate: Rate = 0.0,
    activation: str | Callable[[Array], Array] = "relu",
    inverted: bool = True,
    head: Head | None = None,
) -> Net:
    """Assemble a fully connected net with dropout after each hidden layer.

    Args:
        hidden: The width of each hidden layer.
        outputs: The number of classes, or of targets if `head` is Gaussian.
        rate: The probability of dropping a hidden unit: one for all layers, or one for each.
        input_rate: The probability of dropping an input. A Python 0 adds no layer, as for `rate`.
        activation: See `Activation`.
        inverted: See `Dropout`.
        head: `Softmax()` by default.

    >>> [type(layer).__name__ for layer in mlp((9,), 3).layers]
    ['Dense', 'Activation', 'Dropout', 'Dense']
    """
    head = Softmax() if head is None else head
    check_head(head)
    widths = [check_count("hidden", width) for width in np.atleast_1d(hidden).tolist()]
    per_layer = isinstance(rate, tuple | list) or np.ndim(rate) > 0  # type: ignore[arg-type]
    rates: list[Any] = list(rate) if per_layer else [rate] * len(widths)  # type: ignore[arg-type]
    if len(rates) != len(widths):
        raise ValueError(f"rate must be one number or {len(widths)}, one a layer, got {rate}")

    def dropout(name: str, rate: Rate) -> list[Layer]:
        check_rate(name, rate)
        return [] if isinstance(rate, int | float) and rate == 0 else [Dropout(rate, inverted)]

    layers = dropout("input_rate", input_rate)
    for width, layer_rate in zip(widths, rates, strict=True):
        layers += [Dense(width), Activation(activation), *dropout("rate", layer_rate)]
    return Net([*layers, Dense(head.width(check_count("outputs", outputs)))], head)


def init(key: PRNGKeyArray, net: Net, x: Any) -> Params:
    """Draw parameters for batches like `x`. Layers without weights do not change them."""
    check_key(key)
    check_net(net)
    x = as_array("x", x)
    check_batch("x", x)
    return _init(key, net, x.shape[1:])


@kernel
def _init(key: PRNGKeyArray, net: Net, shape: Shape) -> Params:
    params: list[Weights] = []
    x = jnp.zeros((1, *shape))
    for layer in net.layers:
        weights = layer.init(jax.random.fold_in(key, len(params)), x.shape)
        params += [weights] if layer.has_weights else []
        x = layer(weights, x)
    return tuple(params)


def mean_net(net: Net, params: Params) -> tuple[Net, Params]:
    """Remove the noise layers, and fold each mask's mean into the weights that follow it.

    >>> net = Net([Dropout(0.5, inverted=False), Dense(1)])
    >>> plain, halved = mean_net(net, ({"w": jnp.array([[3.0]]), "b": jnp.zeros(1)},))
    >>> plain.layers, halved[0]["w"].item()
    ((Dense(units=1),), 1.5)
    """
    check_net(net)
    steps: list[Step] = []
    factor: Any = 1.0

    def settle() -> list[Step]:
        return (
            [] if isinstance(factor, int | float) and factor == 1 else [Step(Scale(factor), None)]
        )

    for layer, weights in net.steps(params):
        if isinstance(layer, Noise):
            factor = factor * layer.mean(weights)
            continue
        if isinstance(layer, Affine) and jnp.ndim(factor) == 0:
            weights, factor = {**weights, "w": weights["w"] * factor}, 1.0
        elif not layer.homogeneous or jnp.ndim(factor):
            steps, factor = steps + settle(), 1.0
        steps.append(Step(layer, weights))
    steps += settle()
    plain = Net([layer for layer, _ in steps], net.head)
    return plain, tuple(weights for layer, weights in steps if layer.has_weights)
