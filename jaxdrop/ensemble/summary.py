"""The one weighted summary that every ensemble streams its members into.

A summary is a dict of arrays. One member has a summary, and `pool` turns several summaries into
one of the same form, so members, blocks and branches of a tree all combine in the same way.
Classes or targets are on the first axis: a short last axis would waste a CPU's vector units.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdrop.nets.heads import Gaussian, Head

Summary = dict[str, Array]

_UNROLLED = 16  # XLA fuses a short unrolled sum with its neighbours, which a reduction prevents


def outputs_first(outputs: Float[Array, "*cells width"]) -> Float[Array, "width *cells"]:
    """In a summary's layout, and in at least float32."""
    return jnp.moveaxis(outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32)), -1, 0)


def finite_vetoes(outputs: Array) -> Array:
    """A logit of -inf would make 0 * logit NaN. A huge negative one vetoes as well."""
    return jnp.maximum(outputs, -1e30)


def summarize(head: Head, outputs: Float[Array, "width *cells"], y: Array | None) -> Summary:
    """The summaries of single members. `y`, with any axis of targets last, broadcasts to cells."""
    if isinstance(head, Gaussian):
        return _summarize_gaussians(head, outputs, y)
    if len(outputs) < 2:
        raise ValueError(
            "a softmax needs a logit for each of at least 2 classes, got 1; pair a binary logit "
            "with a 0, or for regression use head=Gaussian(...)"
        )
    flat = jax.lax.collapse(outputs, 1)  # axes of length 1 derail XLA's reductions
    shifted = flat - _reduce(jnp.maximum, jnp.max, flat)
    unnormalized = jnp.exp(shifted)
    share = 1 / _sum(unnormalized)
    probs, log_share = unnormalized * share, jnp.log(share)
    summary = {"mean": probs, "logits": flat, "entropy": -_sum(probs * shifted) - log_share}
    if y is not None:
        chosen = jnp.arange(len(flat))[:, None] == jnp.broadcast_to(y, outputs.shape[1:]).ravel()
        summary["log_likelihood"] = _sum(jnp.where(chosen, shifted, 0)) + log_share
    return {name: part.reshape(-1, *outputs.shape[1:]) for name, part in summary.items()}


def _summarize_gaussians(head: Gaussian, outputs: Array, y: Array | None) -> Summary:
    outputs = jnp.moveaxis(outputs, 0, -1)
    mean, std = (jnp.moveaxis(part, -1, 0) for part in head.split(outputs))
    summary = {
        "mean": mean,
        "disagreement": jnp.zeros_like(mean),
        "noise": std**2,
        "precision": std**-2,
        "weighted_mean": mean * std**-2,
        "entropy": gaussian_entropy(std**2),
    }
    if y is not None:
        summary["log_likelihood"] = -head.loss(outputs, y)[None]
    return summary


def gaussian_entropy(variance: Float[Array, "targets *cells"]) -> Float[Array, "1 *cells"]:
    return _sum(jnp.log(math.tau * math.e * variance)) / 2


def pool(summary: Summary, weights: Array, axis: int) -> Summary:
    """Combine summaries along `axis`. The axes of `weights` line up from there."""
    total = weights.sum(0)
    weights = weights / jnp.where(total > 0, total, 1)
    ndim = summary["mean"].ndim
    axis %= ndim
    aligned = weights.reshape(weights.shape + (1,) * (ndim - axis - weights.ndim))

    def average(values: Array) -> Array:
        if len(weights) > _UNROLLED and weights.ndim == 1:
            # A product may add its terms one by one, so keep eight short sums apart.
            lanes = weights[:, None] * (jnp.arange(len(weights))[:, None] % 8 == jnp.arange(8))
            sums = jnp.tensordot(values, lanes.astype(values.dtype), (axis, 0), precision="highest")
            return _sum(sums, sums.ndim - 1)[..., 0]
        # Measured from the first, equal values stay exactly equal and large offsets cancel.
        first = jax.lax.slice_in_dim(values, 0, 1, axis=axis)
        return (first + _sum(aligned.astype(values.dtype) * (values - first), axis)).squeeze(axis)

    pooled = {name: average(values) for name, values in summary.items()}
    if "disagreement" in summary:  # the law of total variance
        between = summary["mean"] - jnp.expand_dims(pooled["mean"], axis)
        pooled["disagreement"] += average(between**2)
    if "log_likelihood" in summary:  # likelihoods are averaged, and underflow unless kept as logs
        logs = summary["log_likelihood"]
        pooled["log_likelihood"] = jax.nn.logsumexp(logs, axis, b=aligned.astype(logs.dtype))
    return pooled


def merge(old: Summary, old_weight: Array, new: Summary, new_weight: Array) -> Summary:
    """Pool two summaries. The weights line up with the axes after the first."""
    both = {name: jnp.stack([old[name], new[name]], axis=1) for name in old}
    return pool(both, jnp.stack([old_weight, new_weight]), axis=1)


def _reduce(combine: Callable, reduce: Callable, values: Array, axis: int = 0) -> Array:
    if values.shape[axis] > _UNROLLED:
        return reduce(values, axis, keepdims=True)
    parts = [jax.lax.index_in_dim(values, i, axis) for i in range(values.shape[axis])]
    return functools.reduce(combine, parts)


_sum = functools.partial(_reduce, jnp.add, jnp.sum)
