"""The two ways to combine distributions that are already at hand."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdrop.uncertainty.inputs import as_probs


def mixture(probs: Any) -> Float[Array, "... classes"]:
    """The arithmetic mean of probabilities, with members on axis 0 and classes last.

    >>> mixture([[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]).round(4).tolist()  # doctest: +NUMBER
    [0.2, 0.5, 0.3]
    """
    return jnp.mean(_as_members(probs), axis=0)


def product(probs: Any) -> Float[Array, "... classes"]:
    """The normalised geometric mean of probabilities, with members on axis 0 and classes last.

    A member that gives a class probability 0 vetoes it. Where every class is vetoed the product
    is undefined, and the result is NaN.

    >>> product([[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]).tolist()  # doctest: +NUMBER
    [0.2174, 0.5020, 0.2806]
    """
    return _product(_as_members(probs))


@jax.jit
def _product(probs: Array) -> Array:
    logs = jnp.log(jnp.where(probs == 0, 1, probs)).mean(0)
    return jax.nn.softmax(jnp.where((probs == 0).any(0), -jnp.inf, logs))


def _as_members(probs: Any) -> Array:
    return as_probs("probs", probs, ("members", "classes"))
