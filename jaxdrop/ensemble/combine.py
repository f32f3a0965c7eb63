"""The two ways to combine distributions that are already at hand."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdrop.engine.rowwise import rowwise
from jaxdrop.metrics.inputs import as_member_probs


def mixture(probs: Any) -> Float[Array, "... classes"]:
    """The arithmetic mean of probabilities, with members on axis 0 and classes last.

    >>> mixture([[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]).round(4).tolist()  # doctest: +NUMBER
    [0.2, 0.5, 0.3]
    """
    return _mixture(as_member_probs(probs, "probs"))


@rowwise(1, ndim=3)
def _mixture(probs: Array) -> Array:
    return probs.mean(0)


def product(probs: Any) -> Float[Array, "... classes"]:
    """The normalised geometric mean of probabilities, with members on axis 0 and classes last.

    A member that gives a class probability 0 vetoes it. Where every class is vetoed the product
    is undefined, and the result is NaN.

    >>> product([[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]).tolist()  # doctest: +NUMBER
    [0.2174, 0.5020, 0.2806]
    """
    return _product(as_member_probs(probs, "probs"))


@rowwise(1, ndim=3)
def _product(probs: Array) -> Array:
    def log(member: Array) -> Array:  # with a finite gradient at a veto
        return jnp.where(member == 0, -jnp.inf, jnp.log(jnp.where(member == 0, 1, member)))

    return jax.nn.softmax(log(probs).mean(0))
