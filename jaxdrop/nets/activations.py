"""Activation functions, and what they do to a Gaussian input."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdrop import jaxprs
from jaxdrop.nets.layers import Choice, Layer, Moments, Weights, row_by_row

_NAMES = "relu relu6 sigmoid softplus soft_sign silu leaky_relu elu celu selu gelu mish hard_tanh"
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(jax.nn, name) for name in _NAMES.split()},
    "tanh": jnp.tanh,
    "sin": jnp.sin,
}

# Evenly spaced nodes cope with kinks and saturation better than Gauss-Hermite nodes do.
_NODES = np.linspace(-5, 5, 40)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


@dataclass(frozen=True)
class Activation(Layer):
    """Apply any function of an array, or a usual one by its name, such as "relu" or "tanh"."""

    function: str | Callable[[Array], Array]

    def __post_init__(self) -> None:
        if not callable(self.function) and self.function not in ACTIVATIONS:
            raise ValueError(
                f"activation must be a function or one of {list(ACTIVATIONS)}, "
                f"got {self.function!r}"
            )

    @property
    def _is_usual(self) -> bool:
        named = isinstance(self.function, str)
        known = named or any(self.function is usual for usual in ACTIVATIONS.values())
        return known and type(self) is Activation

    def __call__(self, weights: Weights, x: Array) -> Array:
        return (ACTIVATIONS[self.function] if isinstance(self.function, str) else self.function)(x)

    def forward(self, weights: Weights, x: Array, choose: Choice | None) -> Array:
        if self._is_usual:
            return self(weights, x)
        return row_by_row(self, lambda x: self(weights, x), x)

    def is_elementwise(self, units: int) -> bool:
        """Return whether all units go through one and the same function, each on its own."""
        try:
            return self._is_usual or jaxprs.is_elementwise(lambda x: self(None, x), units)
        except (TypeError, ValueError, IndexError, AssertionError):
            return False  # The function needs its own number of units.

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        if not self.is_elementwise(mean.shape[-1]):
            return super().moments(weights, mean, variance)
        std = jnp.sqrt(variance + 1e-16)  # The floor keeps ratios and gradients finite.
        if self.function in ("relu", jax.nn.relu):
            mean, total, slope = _relu_moments(mean, variance, std)
        else:
            mean, total, slope = _quadrature_moments(lambda x: self(None, x), mean, std)
        unexplained = jnp.maximum(total - slope**2 * variance, 0)
        return Moments(mean, total, slope, unexplained)


def _relu_moments(mean: Array, variance: Array, std: Array) -> tuple[Array, Array, Array]:
    """Return the mean, the variance and the expected slope of relu(z) for a Gaussian z."""
    t = jnp.clip(mean / std, -10, 10)
    on = (1 + jax.lax.erf(t / math.sqrt(2))) / 2
    density = jnp.exp(-(t**2) / 2) / math.sqrt(math.tau)
    # In this order, no two large terms cancel when the unit is almost always on.
    share = on + t**2 * on * (1 - on) + t * density * (1 - 2 * on) - density**2
    return mean * on + std * density, variance * jnp.maximum(share, 0), on


def _quadrature_moments(
    f: Callable[[Array], Array], mean: Array, std: Array
) -> tuple[Array, Array, Array]:
    """Return the same for any f. Its slope is E[f(z) (z - mean)] / variance, by Stein's lemma."""
    center = f(mean)
    first = second = tilt = jnp.zeros_like(center)
    for node, weight in zip(_NODES.tolist(), _WEIGHTS.tolist(), strict=True):
        change = f(mean + std * node) - center
        first += weight * change
        second += weight * change**2
        tilt += weight * node * change
    return center + first, jnp.maximum(second - first**2, 0), tilt / std
