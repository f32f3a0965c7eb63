"""Layers with weights: dense ones, and layer normalisation."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import Scalar, Shape, check_count, check_positive
from jaxdrop.nets.layers import Layer, Moments, Weights


class Affine(Layer):
    """A layer that computes product(x, w) + b, with its output units on the last axis of w."""

    def product(self, x: Array, w: Array) -> Array:
        raise NotImplementedError

    def weight_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        *fan_in, units = size = self.weight_shape(shape)
        flat = jax.random.normal(key, (math.prod(size),))  # A flat draw compiles much sooner.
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

    def absorb(self, weights: Weights, factor: Scalar) -> Weights:
        return {**weights, "w": weights["w"] * factor}


@dataclass(frozen=True)
class Dense(Affine):
    """Compute x @ w + b. Weights start with variance 1 / inputs, and biases at 0."""

    units: int

    def __post_init__(self) -> None:
        vars(self)["units"] = check_count("units", self.units)

    def weight_shape(self, shape: Shape) -> Shape:
        return shape[-1], self.units

    def product(self, x: Array, w: Array) -> Array:
        return x @ w


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardise the last axis, and then scale and shift each unit (Ba et al. 2016).

    y = (x - mean(x)) / √(var(x) + epsilon) * scale + b
    """

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        check_positive("epsilon", self.epsilon)

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return {"scale": jnp.ones(shape[-1]), "b": jnp.zeros(shape[-1])}

    def __call__(self, weights: Weights, x: Array) -> Array:
        epsilon = check_positive("epsilon", self.epsilon)
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        centered = wide - wide.mean(-1, keepdims=True)
        variance = jnp.mean(centered**2, -1, keepdims=True)
        standardized = (centered * jax.lax.rsqrt(variance + epsilon)).astype(x.dtype)
        return standardized * weights["scale"] + weights["b"]


@dataclass(frozen=True)
class Scale(Layer):
    """Multiply by a constant. `mean_net` leaves one where no weights can absorb a mask's mean."""

    factor: Scalar

    def __call__(self, weights: Weights, x: Array) -> Array:
        return x * self.factor
