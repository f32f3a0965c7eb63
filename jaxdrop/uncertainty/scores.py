"""How uncertain each prediction is. All take probabilities, with classes on the last axis.

`member_probs` also has the members of an ensemble on axis 0. Entropies are in nats.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxdrop.uncertainty.inputs import as_member_probs, as_probs


def floored_log(probs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log p, with 0 read as the smallest normal float, so that values and gradients are finite."""
    return jnp.log(jnp.maximum(probs, jnp.finfo(probs.dtype).tiny))


def entropy(probs: Float[ArrayLike, "*rows classes"]) -> Float[Array, "*rows"]:
    """H(p) = -Σ_c p_c log p_c, of probabilities. For an ensemble's mean, the total uncertainty.

    >>> print(f"{entropy([0.5, 0.5, 0.0]):.4f}")
    0.6931
    """
    return _entropy(as_probs("probs", probs))


@jax.jit
def _entropy(probs: Array) -> Array:
    return jnp.abs(jnp.sum(probs * floored_log(probs), axis=-1))  # negating would give -0.0


def expected_entropy(
    member_probs: Float[ArrayLike, "members *rows classes"],
) -> Float[Array, "*rows"]:
    """mean_m H(p_m), of members' probabilities: the uncertainty that each has on its own."""
    return _expected_entropy(as_member_probs(member_probs))


@jax.jit
def _expected_entropy(member_probs: Array) -> Array:
    return _entropy(member_probs).mean(0)


def mutual_information(
    member_probs: Float[ArrayLike, "members *rows classes"],
) -> Float[Array, "*rows"]:
    """H(mean_m p_m) - mean_m H(p_m), of members' probabilities: how much they disagree.

    It is never negative, and exactly 0 for identical members.

    >>> print(f"{mutual_information([[1.0, 0.0], [0.0, 1.0]]):.4f}")
    0.6931
    """
    return _mutual_information(as_member_probs(member_probs))


@jax.jit
def _mutual_information(member_probs: Array) -> Array:
    # Computed as mean_m KL(p_m ‖ mean) from the gaps to the mean. The difference of two entropies
    # would bury a small disagreement in their rounding error.
    limits = jnp.finfo(member_probs.dtype)
    mean = member_probs[0] + (member_probs - member_probs[0]).mean(0)
    gaps = member_probs - mean
    relative = gaps / jnp.maximum(mean, limits.tiny**0.5)  # the gradient squares the divisor
    divergences = member_probs * jnp.log1p(jnp.maximum(relative, limits.eps - 1)) - gaps
    return jnp.maximum(divergences.mean(0).sum(-1), 0)


def variation_ratio(
    member_probs: Float[ArrayLike, "members *rows classes"],
) -> Float[Array, "*rows"]:
    """1 - (votes for the commonest top class) / members, of members' probabilities.

    A member whose top classes tie votes for the first of them.
    """
    return _variation_ratio(as_member_probs(member_probs))


@jax.jit
def _variation_ratio(member_probs: Array) -> Array:
    members, classes = len(member_probs), member_probs.shape[-1]
    votes = jax.nn.one_hot(member_probs.argmax(-1), classes, dtype=member_probs.dtype).sum(0)
    return (members - votes.max(-1)) / members


def margin(probs: Float[ArrayLike, "*rows classes"]) -> Float[Array, "*rows"]:
    """The largest probability minus the second largest. Unlike the other scores, low is unsure."""
    return _margin(as_probs("probs", probs))


@jax.jit
def _margin(probs: Array) -> Array:
    is_top = jax.nn.one_hot(probs.argmax(-1), probs.shape[-1], dtype=bool)
    return probs.max(-1) - jnp.where(is_top, 0, probs).max(-1)
