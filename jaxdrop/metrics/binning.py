"""These measures of calibration compare confidence with accuracy, in bins of confidence."""

import math
from typing import NamedTuple, SupportsIndex, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxdrop.checks import check_count
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    count_real,
    keeps_jax_arrays,
    masked,
    namespace,
    nan_unless,
    sort_real,
)
from jaxdrop.metrics.classification import confidence_and_correctness
from jaxdrop.metrics.inputs import as_labelled


class Reliability(NamedTuple):
    """This is a reliability curve: the rows, grouped by their top probability.

    Attributes:
        edges: The ends of the bins. Each bin holds its upper end.
        rows: How many rows each bin holds.
        confidence: The mean top probability in each bin, or 0 in an empty one.
        accuracy: The share of right predictions in each bin, or 0 in an empty one.
    """

    edges: Float[Array, " bins+1"]
    rows: Int[Array, " bins"]
    confidence: Float[Array, " bins"]
    accuracy: Float[Array, " bins"]


@keeps_jax_arrays
def reliability(
    probs: ArrayInput,
    labels: ArrayInput,
    bins: SupportsIndex = 15,
    binning: str = "width",
    *,
    where: ArrayInput | None = None,
) -> Reliability:
    """Compute the mean confidence and the accuracy in each bin of top probability.

    Args:
        probs: The probabilities, with the classes on the last axis.
        labels: The class of each row.
        bins: How many bins there are.
        binning: "width" cuts [0, 1] evenly, and "mass" cuts at quantiles. Tied rows always share
            a bin, so ties can leave the masses unequal.
        where: False marks a row as padding.

    Returns:
        The `Reliability` curve. For bad values under `jit`, its counts are -1 and the rest is NaN.
    """
    probs, labels, mask = as_labelled(probs, labels, where)
    return binned_means(*confidence_and_correctness(probs, labels), mask, bins, binning)


@keeps_jax_arrays
def ece(
    probs: ArrayInput,
    labels: ArrayInput,
    bins: SupportsIndex = 15,
    binning: str = "width",
    *,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the expected calibration error, Σ_b share_b |accuracy_b - confidence_b|.

    The bins b are those of `reliability` (Guo et al., 2017). On few rows, sampling noise biases
    the error upward.

    Returns:
        A number from 0 to 1. Lower is better.

    >>> print(f"{ece([[0.05, 0.95], [0.0, 1.0]], [1, 0], bins=10):.3f}")
    0.475
    """
    probs, labels, mask = as_labelled(probs, labels, where)
    curve = binned_means(*confidence_and_correctness(probs, labels), mask, bins, binning)
    return (curve.rows * abs(curve.accuracy - curve.confidence)).sum() / curve.rows.sum()


def binned_means(
    confidence: Float[Array, "*rows"],
    correct: Float[Array, "*rows"],
    where: Mask,
    bins: SupportsIndex,
    binning: str,
) -> Reliability:
    """Compute the reliability curve of any probability, from whether its event happened."""
    xp, bins = namespace(confidence, correct), check_count("bins", bins)
    cuts = _cuts(confidence, where, bins, binning)
    index = xp.searchsorted(cuts, confidence.ravel())
    rows, total_confidence, total_correct = (
        _sum_by_bin(masked(values, where, 0).ravel(), index, bins)
        for values in (xp.ones(confidence.shape, int), confidence, correct)
    )
    valid = (rows.sum() > 0) & ~xp.isnan(total_correct).any()
    return Reliability(
        edges=nan_unless(valid, xp.concatenate([xp.zeros(1), cuts, xp.ones(1)])),
        rows=masked(rows.astype(int), valid, -1),
        confidence=nan_unless(valid, total_confidence / xp.maximum(rows, 1)),
        accuracy=nan_unless(valid, total_correct / xp.maximum(rows, 1)),
    )


def _cuts(
    confidence: Float[Array, "*rows"], where: Mask, bins: int, binning: str
) -> Float[Array, " cuts"]:
    steps = np.arange(1, bins)
    if binning == "width":
        return (steps / bins).astype(confidence.dtype)
    if binning == "mass":
        # This is (steps * rows - 1) // bins, in a form that cannot overflow 32 bits.
        whole, rest = divmod(count_real(confidence, where), bins)
        return sort_real(confidence, where)[steps * whole + (steps * rest - 1) // bins]
    raise ValueError(f"binning must be 'width' or 'mass', got {binning!r}")


def _sum_by_bin(values: Array, index: Int[Array, " rows"], bins: int) -> Array:
    if namespace(values, index) is np:
        return np.bincount(index, values, bins)
    # One running float32 sum of a million rows is wrong in its third digit, so groups come first.
    group_size = max(256, bins)
    sums = jnp.zeros((math.ceil(values.size / group_size), bins), values.dtype)
    sums = sums.at[jnp.arange(values.size) // group_size, index].add(values)
    return cast(Array, sums.sum(0))
