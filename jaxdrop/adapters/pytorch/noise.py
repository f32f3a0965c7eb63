"""PyTorch's random operations in JAX. Each takes a key before PyTorch's own arguments."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray


def dropout(key: PRNGKeyArray, x: Array, rate: float, train: bool = True) -> tuple[Array, Array]:
    """Return the input after dropout, and the mask."""
    if not train or rate == 0:
        return x, jnp.ones(x.shape, bool)
    kept = jax.random.bernoulli(key, 1 - rate, x.shape)
    return jnp.where(kept, x / (1 - rate), 0), kept


def _bernoulli(key: PRNGKeyArray, x: Array, p: ArrayLike | None = None) -> Array:
    # A probability in half precision would be compared with a draw that is just as coarse.
    return jax.random.bernoulli(key, jnp.asarray(x if p is None else p, float), x.shape)


def _uniform(key: PRNGKeyArray, x: Array, low: float = 0.0, high: float = 1.0) -> Array:
    return jax.random.uniform(key, x.shape, minval=low, maxval=high)


def _normal(
    key: PRNGKeyArray,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    size: list[int] | None = None,
) -> Array:
    shape = jnp.broadcast_shapes(jnp.shape(mean), jnp.shape(std)) if size is None else size
    return jax.random.normal(key, shape) * std + mean


def _attention(
    dropout_key: PRNGKeyArray,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    if enable_gqa:
        key, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = scale * jnp.einsum("...qd,...kd->...qk", query, key)
    if is_causal:
        scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -jnp.inf)
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == bool
        scores = jnp.where(attn_mask, scores, -jnp.inf) if is_boolean else scores + attn_mask
    # PyTorch gives weights of zero to a query that may attend to nothing.
    weights = jax.nn.softmax(scores, where=scores != -jnp.inf)
    return dropout(dropout_key, weights, dropout_p)[0] @ value


OPERATIONS: dict[str, Callable] = {
    "bernoulli": _bernoulli,
    "native_dropout": dropout,
    "normal": _normal,
    "normal_functional": lambda key, x, mean=0.0, std=1.0: _normal(key, mean, std, x.shape),
    "rand": jax.random.uniform,
    "rand_like": _uniform,
    "randn": jax.random.normal,
    "randn_like": lambda key, x: jax.random.normal(key, x.shape),
    "scaled_dot_product_attention": _attention,
    "uniform": _uniform,
}
