"""The one weighted summary that every ensemble streams its members into.

One member has a summary, and `pool` turns several summaries into one of the same form. So members,
blocks of members, branches of a tree and whole nets all combine in the same way.

A summary's arrays have the classes or targets first, and the places last. A place is a row, or a
token or pixel of one.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jaxdrop import information
from jaxdrop.checks import AnyArray, Shape
from jaxdrop.heads import Head
from jaxdrop.heads.head import VETO
from jaxdrop.heads.targets import Targets

_SHORT_SUM, _LANES = 16, 8


class Summary(NamedTuple):
    """Averages over members. What the head does not define, or nothing needs, is None.

    Attributes:
        mean: The mean of their means, which is the arithmetic mean of their distributions.
        natural: The mean of their natural parameters, from which the geometric mean follows.
        entropy: The mean of their entropies.
        noise: The mean of their variances.
        disagreement: The variance of their means.
        log_likelihood: The logarithm of the mean of their likelihoods.
        between_groups: The variance of the mean between the groups that were marked as such.
    """

    mean: Float[Array, "targets ... places"]
    natural: Array | None = None
    entropy: Array | None = None
    noise: AnyArray | None = None
    disagreement: AnyArray | None = None
    log_likelihood: Array | None = None
    between_groups: Array | None = None

    def as_groups(self) -> "Summary":
        """Mark these summaries, so that `pool` measures the variance between them."""
        return self._replace(between_groups=jnp.zeros_like(self.mean))


class Observed(NamedTuple):
    """Targets in a summary's layout, and which of them are real."""

    y: Array
    where: Bool[Array, "..."]


def arrange_outputs(head: Head, outputs: Float[Array, "rows ..."]) -> Float[Array, "width places"]:
    """Return a batch of outputs in a summary's layout, and in at least float32."""
    wide = outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
    # On a CPU, `maximum` can turn NaN into the other number.
    wide = jnp.where(wide < VETO, VETO, wide) if head.shift_invariant else wide
    return jax.lax.collapse(jnp.moveaxis(wide, head.axis, 0), 1)


def arrange_targets(head: Head, targets: Targets | None, shape: Shape) -> Observed | None:
    """Return the targets for outputs of this shape in a summary's layout."""
    if targets is None or targets.y is None:
        return None
    where = True if targets.where is None else targets.where
    return Observed(*(jax.lax.collapse(head.arrange(a, shape), 1) for a in (targets.y, where)))


def rows_first(tree: PyTree, places: Shape) -> PyTree:
    """Move the last axis of each array to the front, and give it the shape of the places."""
    return jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0).reshape(*places, *a.shape[:-1]), tree)


def places_last(tree: PyTree, places: Shape) -> PyTree:
    """Undo `rows_first`."""
    return jax.tree.map(lambda a: jnp.moveaxis(jax.lax.collapse(a, 0, len(places)), 0, -1), tree)


def summarize(head: Head, outputs: Float[Array, "width ..."], observed: Observed | None) -> Summary:
    """Return a summary of each single member. The targets broadcast against the outputs."""
    parameters = head.parameters(outputs)
    mean, noise = head.mean(parameters), head.variance(parameters)
    if jnp.shape(mean)[1:] != outputs.shape[1:]:
        raise ValueError(f"{head}.mean must keep the targets on axis 0, and all the other axes")
    return Summary(
        mean=mean,
        natural=head.natural(parameters),
        entropy=head.entropy(parameters),
        noise=noise,
        disagreement=None if noise is None else jnp.zeros_like(mean),
        log_likelihood=observed and log_likelihood(head, parameters, observed),
    )


def log_likelihood(head: Head, parameters: PyTree, observed: Observed) -> Array | None:
    """Return log p(y) at each place, and 0 at padding."""
    terms = head.log_likelihood(parameters, observed.y)
    if terms is not None and terms.ndim != observed.y.ndim:
        raise ValueError(f"{head}.log_likelihood must keep its terms apart on axis 0")
    return None if terms is None else jnp.where(observed.where, terms, 0).sum(0)


def entropy_of(head: Head, summary: Summary) -> Array | None:
    """Return the entropy of the members' mixture, if the head defines it."""
    if summary.entropy is None:
        return None
    return head.mixture_entropy(summary.mean, summary.noise, summary.disagreement, summary.entropy)


def information_of(head: Head, summary: Summary) -> Array | None:
    """Return the mutual information between the prediction and the member."""
    total = entropy_of(head, summary)
    if total is None or summary.entropy is None:
        return None
    return information.mutual_information(total, summary.entropy)


def pool(summary: Summary, weights: Array, axis: int) -> Summary:
    """Combine summaries along `axis`, which counts from the end. `weights` line up from there."""
    total = weights.sum(0)
    weights = (weights / jnp.where(total > 0, total, 1)).astype(summary.mean.dtype)
    aligned = weights.reshape(weights.shape + (1,) * (-axis - weights.ndim))

    def average(values: Array) -> Array:
        if weights.ndim == 1 and len(weights) > _SHORT_SUM:
            # A long float32 sum loses digits, so a product makes a few shorter ones.
            lanes = weights[:, None] * jax.nn.one_hot(jnp.arange(len(weights)) % _LANES, _LANES)
            return jnp.tensordot(values, lanes, (axis, 0), precision="highest").sum(-1)
        # Measured from the first, equal values stay exactly equal and large offsets cancel.
        first = jax.lax.slice_in_dim(values, 0, 1, axis=axis % values.ndim)
        return first.squeeze(axis) + (aligned * (values - first)).sum(axis)

    pooled = jax.tree.map(average, summary._replace(log_likelihood=None))
    for name in ("disagreement", "between_groups"):
        if (within := getattr(pooled, name)) is not None:  # This is the law of total variance.
            between = average((summary.mean - jnp.expand_dims(pooled.mean, axis)) ** 2)
            pooled = pooled._replace(**{name: within + between})
    if summary.log_likelihood is None:
        return pooled
    return pooled._replace(log_likelihood=jax.nn.logsumexp(summary.log_likelihood, axis, aligned))


def merge(old: Summary, old_weight: Array, new: Summary, new_weight: Array) -> Summary:
    """Pool two summaries. Their weights are numbers, or vectors along axis -2."""
    axis = -2 - jnp.ndim(new_weight)
    both = jax.tree.map(lambda *parts: jnp.stack(parts, axis), old, new)
    return pool(both, jnp.stack([old_weight, new_weight]), axis)


def accumulate(part: Callable[[Array], tuple[Summary, Array]], count: int | Array) -> Summary:
    """Pool `part(0)` to `part(count - 1)` in turn. Each gives a summary and its weight."""
    if isinstance(count, int) and count == 1:
        return part(jnp.int32(0))[0]
    part = jax.jit(part)  # Finding its shapes then costs no second trace.

    def add(index: Array, total: tuple[Summary, Array]) -> tuple[Summary, Array]:
        summary, weight = part(index)
        return merge(*total, summary, weight), total[1] + weight

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, jnp.int32(0)))
    return jax.lax.fori_loop(0, count, lambda i, total: add(jnp.int32(i), total), nothing)[0]
