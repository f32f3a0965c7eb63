"""Penalties and constraints on the entry "w" of each layer. Biases are left alone."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array

from jaxdrop.nets.layers import Weights
from jaxdrop.nets.net import Net, Params, Step


def _has_w(weights: Weights) -> bool:
    return isinstance(weights, dict) and "w" in weights


def penalty(steps: Sequence[Step], l1: Array | None, l2: Array | None) -> Array | float:
    """l1 * sum |w| + l2 * sum w^2."""
    total: Array | float = 0.0
    for _, weights in steps:
        if _has_w(weights) and l1 is not None:
            total += l1 * (jnp.sign(weights["w"]) * weights["w"]).sum()  # slope 0 at 0
        if _has_w(weights) and l2 is not None:
            total += l2 * jnp.square(weights["w"]).sum()
    return total


def limit_norms(net: Net, params: Params, max_norm: Array) -> Params:
    """Shrink each unit's incoming weights to a length of at most `max_norm`."""

    def limit(w: Array) -> Array:
        squares = jnp.square(w).sum(range(w.ndim - 1))
        return w * (max_norm / jnp.sqrt(jnp.maximum(squares, max_norm**2))).astype(w.dtype)

    return tuple(
        {**weights, "w": limit(weights["w"])} if _has_w(weights) else weights
        for layer, weights in net.steps(params)
        if layer.has_weights
    )
