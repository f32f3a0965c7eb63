"""Models whose wide products round their factors to bfloat16, and sum in float32."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxdrop.cpu import multiply_halves
from jaxdrop.models.model import Function, FunctionModel, Model, NetModel
from jaxdrop.nets.dense import Dense
from jaxdrop.nets.layers import Layer
from jaxdrop.nets.nested import Nested
from jaxdrop.nets.net import Net
from jaxdrop.rewrites import WIDE, run_rewritten, wide_product


def with_bfloat16(model: Model) -> Model:
    if isinstance(model, NetModel):
        return NetModel(Net(_rounded(model.net.layers), model.head), model.params)
    assert isinstance(model, FunctionModel)
    return model._replace(fn=jax.tree_util.Partial(_call_rounded, model.fn))


def _call_rounded(fn: Function, *arguments: PyTree) -> Array:
    rule = functools.partial(wide_product, dtype=jnp.float32, multiply=multiply_halves)
    return run_rewritten(rule, lambda: fn(*arguments))


def _rounded(layers: Sequence[Layer]) -> list[Layer]:
    def rounded(layer: Layer) -> Layer:
        if isinstance(layer, Nested):
            return layer.with_layers(_rounded(layer.layers))
        return _RoundedDense(layer.units) if type(layer) is Dense else layer

    return list(map(rounded, layers))


class _RoundedDense(Dense):
    def product(self, x: Array, w: Array) -> Array:
        if min(w.shape) < WIDE or not x.dtype == w.dtype == jnp.float32:
            return x @ w
        return _product(x.reshape(-1, len(w)), w).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _product(x: Array, w: Array) -> Array:
    return _forward(x, w)[0]


def _forward(x: Array, w: Array) -> tuple[Array, tuple[Array, Array]]:
    x, w = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    return multiply_halves("ri,io->ro", x, w), (x, w)


def _backward(factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    (x, w), slope = factors, slope.astype(jnp.bfloat16)
    return multiply_halves("ro,io->ri", slope, w), multiply_halves("ir,ro->io", x.T, slope)


_product.defvjp(_forward, _backward)
