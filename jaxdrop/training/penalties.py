"""Penalties and constraints, which act on each entry "w" of the parameters and spare the rest."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxdrop.checks import Scalar


def weight_matrices(params: PyTree) -> list[Array]:
    return [leaf for path, leaf in jax.tree.leaves_with_path(params) if _is_w(path)]


def weight_penalty(params: PyTree, l1: Array | None, l2: Array | None) -> Scalar:
    """Return l1 Σ |w| + l2 Σ w²."""
    total: Scalar = 0.0
    for w in weight_matrices(params):
        if l1 is not None:
            total += l1 * (jnp.sign(w) * w).sum()  # Unlike `abs`, this has slope 0 at 0.
        if l2 is not None:
            total += l2 * jnp.square(w).sum()
    return total


def limit_norms(params: PyTree, max_norm: Array) -> PyTree:
    """Shrink each unit's incoming weights to a length of at most `max_norm`."""

    def limit(w: Array) -> Array:
        squares = jnp.square(w).sum(range(w.ndim - 1))
        return w * (max_norm / jnp.sqrt(jnp.maximum(squares, max_norm**2))).astype(w.dtype)

    return jax.tree.map_with_path(lambda path, leaf: limit(leaf) if _is_w(path) else leaf, params)


def _is_w(path: jax.tree_util.KeyPath) -> bool:
    return path[-1:] == (jax.tree_util.DictKey("w"),)
