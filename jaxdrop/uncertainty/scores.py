"""How uncertain each prediction is. All take probabilities, with classes on the last axis.

`member_probs` also has the members of an ensemble on axis 0. Entropies are in nats.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxdrop.engine.rowwise import rowwise
from jaxdrop.uncertainty.inputs import as_member_probs, as_probs


def floored_log(probs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log p, with 0 read as the smallest normal float, so that values and gradients are finite."""
    tiny = jnp.finfo(probs.dtype).tiny
    return jnp.log(jnp.where(probs < tiny, tiny, probs))  # `maximum` lets 0 * inf into gradients


def entropy(probs: Float[ArrayLike, "*rows classes"]) -> Float[Array, "*rows"]:
    """H(p) = -Σ_c p_c log p_c, of probabilities. For an ensemble's mean, the total uncertainty.

    >>> print(f"{entropy([0.5, 0.5, 0.0]):.4f}")
    0.6931
    """
    return _entropy(as_probs("probs", probs))


@rowwise(0, ndim=2)
def _entropy(probs: Array) -> Array:
    return jnp.abs(_plogp(probs).sum(-1))  # negating would give -0.0


def _plogp(probs: Array) -> Array:
    return probs * floored_log(probs)


def expected_entropy(
    member_probs: Float[ArrayLike, "members *rows classes"],
) -> Float[Array, "*rows"]:
    """mean_m H(p_m), of members' probabilities: the uncertainty that each has on its own."""
    return _expected_entropy(as_member_probs(member_probs))


@rowwise(1, ndim=3)
def _expected_entropy(member_probs: Array) -> Array:
    return jnp.abs(sum_over(member_probs, _plogp).sum(-1)) / len(member_probs)


def mutual_information(
    member_probs: Float[ArrayLike, "members *rows classes"],
) -> Float[Array, "*rows"]:
    """H(mean_m p_m) - mean_m H(p_m), of members' probabilities: how much they disagree.

    It is never negative, and exactly 0 for identical members.

    >>> print(f"{mutual_information([[1.0, 0.0], [0.0, 1.0]]):.4f}")
    0.6931
    """
    return information(as_member_probs(member_probs))


@rowwise(1, ndim=3)
def information(member_probs: Array) -> Array:
    # Computed as mean_m KL(p_m ‖ mean) from the gaps to the mean. The difference of two entropies
    # would bury a small disagreement in their rounding error.
    members, first, limits = len(member_probs), member_probs[0], jnp.finfo(member_probs.dtype)
    mean = first + sum_over(member_probs, lambda probs: probs - first) / members

    def divergence(probs: Array) -> Array:
        gap = probs - mean
        relative = gap / jnp.maximum(mean, limits.tiny**0.5)  # the gradient squares the divisor
        return probs * jnp.log1p(jnp.maximum(relative, limits.eps - 1)) - gap

    return jnp.maximum(sum_over(member_probs, divergence).sum(-1) / members, 0)


def sum_over(member_probs: Array, term: Callable[[Array], Array]) -> Array:
    """Σ_m term(p_m), a member at a time: up to 7 times faster on a CPU than `sum(axis=0)`."""
    zero = jnp.zeros_like(member_probs[0])
    return jax.lax.scan(lambda total, probs: (total + term(probs), None), zero, member_probs)[0]


def variation_ratio(
    member_probs: Float[ArrayLike, "members *rows classes"],
) -> Float[Array, "*rows"]:
    """1 - (votes for the commonest top class) / members, of members' probabilities.

    A member whose top classes tie votes for the first of them.
    """
    return _variation_ratio(as_member_probs(member_probs))


@rowwise(1, ndim=3)
def _variation_ratio(member_probs: Array) -> Array:
    members, votes = len(member_probs), sum_over(member_probs, _is_top)
    return (members - votes.max(-1)) / members


def margin(probs: Float[ArrayLike, "*rows classes"]) -> Float[Array, "*rows"]:
    """The largest probability minus the second largest. Unlike the other scores, low is unsure."""
    return _margin(as_probs("probs", probs))


@rowwise(0, ndim=2)
def _margin(probs: Array) -> Array:
    return probs.max(-1) - jnp.where(_is_top(probs), 0, probs).max(-1)


def _is_top(probs: Array) -> Array:
    return jax.nn.one_hot(top_class(probs), probs.shape[-1], dtype=bool)


def top_class(probs: Array) -> Array:
    """`argmax` on the last axis, from two plain reductions, which a CPU does many times faster."""
    classes = probs.shape[-1]
    if classes <= 8:
        return probs.argmax(-1)
    places = jnp.arange(classes, dtype=probs.dtype)
    return jnp.where(probs == probs.max(-1, keepdims=True), places, classes).min(-1).astype(int)
