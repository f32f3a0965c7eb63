"""The two ways to combine distributions: their arithmetic mean, and their geometric mean."""

import numpy as np
from jaxtyping import Array, Float

from jaxdrop.checks import AnyArray
from jaxdrop.heads import Head
from jaxdrop.heads.head import Parameters
from jaxdrop.metrics.arrays import ArrayInput, keeps_jax_arrays, map_rows, namespace
from jaxdrop.metrics.inputs import as_member_probs


def geometric_mean(head: Head, mean_natural: Array) -> Parameters:
    """Return the parameters of the normalised geometric mean of the members' distributions.

    In an exponential family, log p(y | θ) is θ · T(y), plus a term in θ alone and one in y alone.
    Normalising removes the term in θ, and so

        Π_m p(y | θ_m)^(w_m)  ∝  p(y | Σ_m w_m θ_m)

    For classes θ is the logits, and for a Gaussian it is (mean / variance, 1 / variance).
    """
    return head.from_natural(mean_natural)


@keeps_jax_arrays
def mixture(probs: ArrayInput) -> Float[AnyArray, "... classes"]:
    """Average probabilities that have the members on axis 0 and the classes last.

    Returns:
        Their arithmetic mean.

    >>> mixture([[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]).tolist()  # doctest: +NUMBER
    [0.2, 0.5, 0.3]
    """
    members = as_member_probs(probs, "probs")
    return map_rows(lambda p: p.mean(0), members.shape[1:-1], members, axis=1)


@keeps_jax_arrays
def product(probs: ArrayInput) -> Float[AnyArray, "... classes"]:
    """Multiply probabilities that have the members on axis 0 and the classes last.

    Returns:
        Their normalised geometric mean. A member that gives a class probability 0 vetoes it. Where
        every class is vetoed the product is undefined, and the result is NaN.

    >>> product([[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]).tolist()  # doctest: +NUMBER
    [0.2174, 0.5020, 0.2806]
    """

    def of_rows(p: AnyArray) -> AnyArray:
        xp = namespace(p)
        # The inner `where` keeps the gradient finite at a veto.
        logits = xp.where(p == 0, -np.inf, xp.log(xp.where(p == 0, 1, p))).mean(0)
        with np.errstate(invalid="ignore"):
            weights = xp.exp(logits - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    members = as_member_probs(probs, "probs")
    return map_rows(of_rows, members.shape[1:-1], members, axis=1)
