"""Dense layers that multiply bfloat16 factors, and sum in float32."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdrop.cpu import isolate
from jaxdrop.nets.dense import Dense
from jaxdrop.nets.layers import Layer
from jaxdrop.nets.nested import Nested

WIDE = 64  # In layers of fewer units, saving arithmetic costs more than it gains.


def with_bfloat16(layers: Sequence[Layer]) -> list[Layer]:
    """Return the same layers, in which every wide dense one rounds its factors."""

    def rounded(layer: Layer) -> Layer:
        if isinstance(layer, Nested):
            return layer.with_layers(with_bfloat16(layer.layers))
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
    return _multiply("ri,io->ro", x, w), (x, w)


def _backward(factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    (x, w), slope = factors, slope.astype(jnp.bfloat16)
    return _multiply("ro,io->ri", slope, w), _multiply("ir,ro->io", x.T, slope)


_product.defvjp(_forward, _backward)


def _multiply(axes: str, left: Array, right: Array) -> Array:
    # XLA must not fold a transposition into the left factor: on a CPU that is slow, or fails.
    return isolate(lambda: jnp.einsum(axes, left, right, preferred_element_type=jnp.float32))
