"""Deterministic layers. Each owns its forward rule and, if it has one, its rule for moments."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import check_count
from jaxdrop.nets import gaussian_moments
from jaxdrop.nets.spec import Spec

Shape = tuple[int, ...]
Weights = Any  # one layer's entry in `params`, or None for a layer that has no weights

_NAMES = "relu relu6 sigmoid softplus soft_sign silu leaky_relu elu celu selu gelu mish hard_tanh"
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(jax.nn, name) for name in _NAMES.split()},
    "tanh": jnp.tanh,
    "sin": jnp.sin,
}


class Moments(NamedTuple):
    """A layer's output, seen as a linear map of its input plus independent noise of its own.

    `linear` is that map or, where each unit depends on one input, the slopes.
    """

    mean: Array
    variance: Array
    linear: Callable[[Array], Array] | Array | float
    own_variance: Array | float = 0.0


class Layer(Spec):
    """Subclass this as a frozen dataclass, with `__call__` and, if it has weights, `init`."""

    #: Whether layer(c * x) = c * layer(x) for c > 0, which lets a mask's mean pass through.
    homogeneous: ClassVar[bool] = False

    @property
    def has_weights(self) -> bool:
        return type(self).init is not Layer.init

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        """Draw the weights for inputs of this shape."""
        return None

    def __call__(self, weights: Weights, x: Array) -> Array:
        """The outputs for a batch, in which no row may depend on another."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(weights, x)")

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        """Carry each unit's mean and variance through the layer, for `moment_ensemble`."""
        raise ValueError(
            f"moment_ensemble has no closed form for {self} once noise has entered the net; "
            "use sample_ensemble, or give the layer a `moments` method"
        )


class Affine(Layer):
    """A layer that computes product(x, w) + b, with its output units on the last axis of w."""

    def product(self, x: Array, w: Array) -> Array:
        raise NotImplementedError

    def weight_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        *fan_in, units = size = self.weight_shape(shape)
        flat = jax.random.normal(key, (math.prod(size),))  # which compiles three times as fast
        w = flat.reshape(size) / math.sqrt(math.prod(fan_in))
        return {"w": w, "b": jnp.zeros(units, w.dtype)}

    def __call__(self, weights: Weights, x: Array) -> Array:
        w, b, expected = weights["w"], weights["b"], self.weight_shape(x.shape)
        if w.shape != expected or b.shape != expected[-1:]:
            raise ValueError(
                f"x does not fit params: {self} got {x.shape[-1]} features, which need w of shape "
                f"{expected} and b of shape {expected[-1:]}, but params has {w.shape} and {b.shape}"
            )
        return self.product(x, w) + b

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        w = weights["w"]
        return Moments(
            self(weights, mean), self.product(variance, w**2), lambda x: self.product(x, w)
        )


@dataclass(frozen=True)
class Dense(Affine):
    """x @ w + b. Weights start with variance 1 / inputs, and biases at 0."""

    units: int

    def __post_init__(self) -> None:
        vars(self)["units"] = check_count("units", self.units)

    def weight_shape(self, shape: Shape) -> Shape:
        return shape[-1], self.units

    def product(self, x: Array, w: Array) -> Array:
        return x @ w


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

    def __call__(self, weights: Weights, x: Array) -> Array:
        return (ACTIVATIONS[self.function] if isinstance(self.function, str) else self.function)(x)

    def is_elementwise(self, units: int) -> bool:
        """Whether all units go through one and the same function, each on its own."""
        return isinstance(self.function, str) or _is_elementwise(self.function, units)

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        if not self.is_elementwise(mean.shape[-1]):
            return super().moments(weights, mean, variance)
        if self.function in ("relu", jax.nn.relu):
            mean, total, slope = gaussian_moments.of_relu(mean, variance)
        else:
            mean, total, slope = gaussian_moments.of(lambda x: self(None, x), mean, variance)
        unexplained = jnp.maximum(total - slope**2 * variance, 0)
        return Moments(mean, total, slope, unexplained)


@functools.lru_cache(maxsize=64)
def _is_elementwise(function: Callable[[Array], Array], units: int) -> bool:
    """Try it: a softmax or a slope for each unit gives other values when laid out as a column."""
    row = np.linspace(-5, 7, units, dtype=np.float32)[None]
    with jax.ensure_compile_time_eval():
        try:
            whole, apart = function(jnp.asarray(row)), function(jnp.asarray(row.T))
            return apart.shape == row.T.shape and np.allclose(
                whole, apart.T, atol=1e-6, equal_nan=True
            )
        except (TypeError, ValueError, AssertionError):  # it needs units side by side, or is traced
            return False


@dataclass(frozen=True)
class Scale(Layer):
    """Multiply by a constant: what `mean_net` leaves where no weights can absorb a mask's mean."""

    factor: float | Array

    def __call__(self, weights: Weights, x: Array) -> Array:
        return x * self.factor
