"""Whether a score puts the right rows first: errors, or novel inputs. Higher means less certain."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxdrop.checks import is_concrete
from jaxdrop.uncertainty.inputs import as_floats, as_fraction, as_like


class RiskCoverage(NamedTuple):
    """The mean loss, `risk`, over the most certain rows, which are a share `coverage` of all."""

    coverage: Float[Array, " rows"]
    risk: Float[Array, " rows"]

    @property
    def area(self) -> Float[Array, ""]:
        return self.risk.mean(-1)


def sort(values: Any) -> Any:
    """Flatten and sort; in NumPy if the values can be read: XLA's CPU sort is 30 times slower."""
    return np.sort(np.asarray(values), None) if is_concrete(values) else jnp.sort(values, None)


def argsort(values: Any) -> Any:
    """The order that `sort` puts the flattened values in. Ties come in any order."""
    return (
        np.argsort(np.asarray(values), None) if is_concrete(values) else jnp.argsort(values, None)
    )


def risk_coverage(
    uncertainty: Float[ArrayLike, "*rows"], losses: Float[ArrayLike, "*rows"]
) -> RiskCoverage:
    """The mean loss of the k least uncertain rows, for every k (Geifman and El-Yaniv, 2017).

    `losses` holds any loss for each row: 0 or 1 for a classifier, a squared error in regression.
    Tied rows count with their mean loss, which is the average over every way to break the ties.

    >>> risk_coverage([0.1, 0.5, 0.5], [0, 1, 0]).risk.tolist()[:2]
    [0.0, 0.25]
    """
    uncertainty = as_floats("uncertainty", uncertainty)
    losses = as_like("losses", losses, uncertainty.shape, "uncertainty")
    return _risk_coverage(uncertainty, losses, argsort(uncertainty))


@jax.jit
def _risk_coverage(uncertainty: Array, losses: Array, order: Array) -> RiskCoverage:
    ranked = uncertainty.ravel()[order]
    total = jnp.cumulative_sum(losses.ravel()[order], include_initial=True)
    start, stop = (jnp.searchsorted(ranked, ranked, side) for side in ("left", "right"))
    kept = jnp.arange(1, ranked.size + 1)
    loss = total[start] + (total[stop] - total[start]) * (kept - start) / (stop - start)
    return RiskCoverage(kept / ranked.size, loss / kept)


def auroc(familiar: Float[ArrayLike, "..."], novel: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """P(novel > familiar) + P(novel = familiar) / 2, from the uncertainty scores of two sets.

    This is the area under the ROC curve, with novel as the positive class: 0.5 is chance.
    """
    # Sorting the novel scores too makes the searches for them several times faster.
    return _auroc(sort(as_floats("familiar", familiar)), sort(as_floats("novel", novel)))


@jax.jit
def _auroc(familiar: Array, novel: Array) -> Array:
    below, up_to = (jnp.searchsorted(familiar, novel, side) for side in ("left", "right"))
    return jnp.mean(below + (up_to - below) / 2) / familiar.size


def fpr_at_recall(
    familiar: Float[ArrayLike, "..."], novel: Float[ArrayLike, "..."], recall: float = 0.95
) -> Float[Array, ""]:
    """The share of familiar scores flagged by the highest threshold that flags `recall` of novel.

    Novel is the positive class, and a score at the threshold is flagged. `recall` is static.

    >>> float(fpr_at_recall([1, 2, 3, 4], [2.5, 5, 6, 7]))
    0.5
    """
    familiar, novel = as_floats("familiar", familiar), as_floats("novel", novel)
    flagged = math.ceil(novel.size * as_fraction("recall", recall, or_one=True))
    return _share_from(familiar, sort(novel)[-flagged])


@jax.jit
def _share_from(scores: Array, threshold: Array) -> Array:
    return jnp.mean(scores >= threshold, dtype=scores.dtype)
