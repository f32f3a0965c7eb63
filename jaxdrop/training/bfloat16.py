"""Dense layers that multiply bfloat16 factors, and sum in float32."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxdrop.engine.xla import apart
from jaxdrop.nets.layers import Dense
from jaxdrop.nets.net import Step

WIDE = 64  # units: in narrower layers, saving arithmetic costs more than it gains


def rounded(steps: Sequence[Step]) -> list[Step]:
    return [
        Step(_Rounded(layer.units) if type(layer) is Dense else layer, weights)
        for layer, weights in steps
    ]


class _Rounded(Dense):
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
    return apart(lambda: jnp.einsum(axes, left, right, preferred_element_type=jnp.float32))
