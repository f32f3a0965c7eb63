"""Whether a score puts the right rows first: errors, or novel inputs. Higher means less certain."""

import math
from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Float

from jaxdrop.uncertainty.arrays import as_result, average, flat
from jaxdrop.uncertainty.inputs import as_floats, as_fraction, as_like


class RiskCoverage(NamedTuple):
    """The mean loss, `risk`, over the most certain rows, which are a share `coverage` of all."""

    coverage: Float[Array, " rows"]
    risk: Float[Array, " rows"]

    @property
    def area(self) -> Float[Array, ""]:
        return average(self.risk) if self.risk.ndim == 1 else self.risk.mean(-1)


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
    xp, uncertainty, losses = flat(uncertainty, losses)
    order = xp.argsort(uncertainty)
    ranked, total = uncertainty[order], xp.pad(xp.cumsum(losses[order], dtype=float), (1, 0))
    start, stop = (xp.searchsorted(ranked, ranked, side) for side in ("left", "right"))
    kept = xp.arange(1, ranked.size + 1)
    loss = total[start] + (total[stop] - total[start]) * (kept - start) / (stop - start)
    return as_result(RiskCoverage(kept / ranked.size, loss / kept))


def auroc(familiar: Float[ArrayLike, "..."], novel: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """P(novel > familiar) + P(novel = familiar) / 2, from the uncertainty scores of two sets.

    This is the area under the ROC curve, with novel as the positive class: 0.5 is chance.
    """
    xp, familiar, novel = flat(as_floats("familiar", familiar), as_floats("novel", novel))
    # Sorting the novel scores too makes the searches for them several times faster.
    familiar, novel = xp.sort(familiar), xp.sort(novel)
    below, up_to = (xp.searchsorted(familiar, novel, side) for side in ("left", "right"))
    return average((below + (up_to - below) / 2) / xp.size(familiar))


def fpr_at_recall(
    familiar: Float[ArrayLike, "..."], novel: Float[ArrayLike, "..."], recall: float = 0.95
) -> Float[Array, ""]:
    """The share of familiar scores flagged by the highest threshold that flags `recall` of novel.

    Novel is the positive class, and a score at the threshold is flagged. `recall` is static.

    >>> float(fpr_at_recall([1, 2, 3, 4], [2.5, 5, 6, 7]))
    0.5
    """
    xp, familiar, novel = flat(as_floats("familiar", familiar), as_floats("novel", novel))
    flagged = math.ceil(xp.size(novel) * as_fraction("recall", recall, or_one=True))
    return average(familiar >= xp.sort(novel)[-flagged])
