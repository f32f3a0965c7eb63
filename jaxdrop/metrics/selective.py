"""These measures say whether refusing the most uncertain rows removes the errors."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdrop.checks import is_concrete
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    count_real,
    in_namespace,
    keeps_jax_arrays,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.classification import confidence_and_correctness
from jaxdrop.metrics.inputs import are_binary_labels, as_labelled
from jaxdrop.metrics.validation import as_finite, as_mask, with_axes, with_shape


class RiskCoverage(NamedTuple):
    """This is a risk-coverage curve, with one point for each number of rows that are kept.

    Attributes:
        coverage: The share of rows that are kept. The most certain rows are kept first.
        risk: The mean loss of those rows.
    """

    coverage: Float[Array, "*curves rows"]
    risk: Float[Array, "*curves rows"]

    @property
    def area(self) -> Float[Array, "*curves"]:
        """The area under the curve is the mean risk over all coverages."""
        xp = np if is_concrete(self) else jnp
        widths = xp.diff(in_namespace(xp, self.coverage), prepend=0)
        return (widths * in_namespace(xp, self.risk)).sum(-1)


@keeps_jax_arrays
def risk_coverage(
    uncertainty: ArrayInput, losses: ArrayInput, *, where: ArrayInput | None = None
) -> RiskCoverage:
    """Compute the mean loss of the k least uncertain rows, for every k.

    This is the curve of Geifman and El-Yaniv (2017). Tied rows count with their mean loss, which
    is the average over every way to break the ties.

    Args:
        uncertainty: A score for each row. Higher means less certain.
        losses: Any loss for each row, such as 1 for a wrong class, or a squared error.
        where: False marks a row as padding.

    Returns:
        The `RiskCoverage` curve, with one point for each real row. Under `jit` its length is
        fixed, so its last point is repeated once for each row of padding.

    >>> risk_coverage([0.1, 0.5, 0.5], [0, 1, 0]).risk.tolist()[:2]
    [0.0, 0.25]
    """
    uncertainty = with_axes("uncertainty", uncertainty)
    losses = with_shape("losses", losses, uncertainty.shape, "uncertainty")
    mask = as_mask(where, uncertainty.shape)
    uncertainty = as_finite("uncertainty", uncertainty, mask)
    losses = as_finite("losses", losses, mask)
    swapped = are_binary_labels(uncertainty, mask) & (losses != losses.round()).any()
    if is_concrete(swapped) and swapped:
        raise ValueError(
            "uncertainty holds two labels and losses holds scores, so they seem to be swapped; "
            "the order is (uncertainty, losses). If that is what you meant, add 2 to uncertainty"
        )
    return _curve(uncertainty, nan_unless(~swapped, losses), mask)


@keeps_jax_arrays
def aurc(
    probs: ArrayInput,
    labels: ArrayInput,
    uncertainty: ArrayInput | None = None,
    *,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the area under the `risk_coverage` curve of a classifier's errors.

    Rows are kept in order of their top probability, or of `uncertainty` if it is given.

    Returns:
        A number from 0 to 1. Lower is better, and a random order gives the error rate.
    """
    probs, labels, mask = as_labelled(probs, labels, where)
    confidence, correct = confidence_and_correctness(probs, labels)
    if uncertainty is None:
        return _curve(-confidence, 1 - correct, mask).area
    uncertainty = with_shape("uncertainty", uncertainty, labels.shape, "labels")
    return _curve(as_finite("uncertainty", uncertainty, mask), 1 - correct, mask).area


def _curve(
    uncertainty: Float[Array, "*rows"], losses: Float[Array, "*rows"], where: Mask
) -> RiskCoverage:
    xp, rows = namespace(uncertainty, losses), count_real(losses, where)
    uncertainty = in_namespace(xp, masked(uncertainty, where, np.inf)).ravel()
    losses = in_namespace(xp, masked(losses, where, 0)).ravel()
    order = xp.argsort(uncertainty)
    ranked, total_loss = uncertainty[order], xp.pad(xp.cumsum(losses[order]), (1, 0))
    kept = xp.minimum(xp.arange(1, (rows if xp is np else losses.size) + 1), rows)

    # The last row that is kept ties with those from `start` to `stop`, and they share their loss.
    start, stop = (xp.searchsorted(ranked, ranked[kept - 1], side) for side in ("left", "right"))
    tied_loss = (total_loss[stop] - total_loss[start]) / (stop - start)
    risk = (total_loss[start] + (kept - start) * tied_loss) / kept
    valid = ~(xp.isnan(uncertainty) | xp.isnan(losses)).any()
    return RiskCoverage(nan_unless(valid, kept / rows), nan_unless(valid, risk))
