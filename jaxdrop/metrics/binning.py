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
    average,
    count_real,
    in_namespace,
    keeps_jax_arrays,
    map_items,
    masked,
    namespace,
    nan_unless,
    sort_real,
)
from jaxdrop.metrics.binary import is_binary
from jaxdrop.metrics.classification import confidence_and_correctness
from jaxdrop.metrics.inputs import as_labelled
from jaxdrop.metrics.validation import with_axes


class Reliability(NamedTuple):
    """This is a reliability curve: the rows, grouped by their top probability.

    With a `positive_class`, it is that class's probability, and `accuracy` is its frequency.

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
    positive_class: SupportsIndex | None = None,
    where: ArrayInput | None = None,
) -> Reliability:
    """Compute the mean confidence and the accuracy in each bin of top probability.

    Args:
        probs: The probabilities, with the classes on the last axis.
        labels: The class of each row.
        bins: How many bins there are.
        binning: "width" cuts [0, 1] evenly, and "mass" cuts at quantiles. Tied rows always share
            a bin, so ties can leave the masses unequal.
        positive_class: With it, the curve compares this class's probability with how often it is
            the label. For binary labels, 1 gives the usual calibration curve, which pools all the
            labels of a multi-label model.
        where: False marks a row as padding.

    Returns:
        The `Reliability` curve. For bad values under `jit`, its counts are -1 and the rest is NaN.
    """
    return binned_means(*_events(probs, labels, positive_class, where), bins, binning)


@keeps_jax_arrays
def ece(
    probs: ArrayInput,
    labels: ArrayInput,
    bins: SupportsIndex = 15,
    binning: str = "width",
    *,
    positive_class: SupportsIndex | None = None,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the expected calibration error, Σ_b share_b |accuracy_b - confidence_b|.

    The bins b are those of `reliability` (Guo et al., 2017). On few rows, sampling noise biases
    the error upward. For binary labels, most papers report the error with `positive_class=1`.

    Returns:
        A number from 0 to 1. Lower is better.

    >>> print(f"{ece([[0.05, 0.95], [0.0, 1.0]], [1, 0], bins=10):.3f}")
    0.475
    """
    return _mean_gap(binned_means(*_events(probs, labels, positive_class, where), bins, binning))


@keeps_jax_arrays
def classwise_ece(
    probs: ArrayInput,
    labels: ArrayInput,
    bins: SupportsIndex = 15,
    binning: str = "width",
    *,
    where: ArrayInput | None = None,
) -> Float[Array, ""]:
    """Compute the class-wise calibration error, mean_c Σ_b share_bc |frequency_bc - p_bc|.

    This is the mean over the classes c of `ece(..., positive_class=c)` (Kull et al., 2019), so it
    checks all probabilities and not only the top one. For a multi-label model it is the mean over
    the labels on the last axis, of which one that is all padding is left out. For one binary label
    at each token or pixel, pass one column, `probs[..., None]`.

    Returns:
        A number from 0 to 1. Lower is better. It shrinks as classes are added, so compare it only
        on one task.

    >>> print(f"{classwise_ece([[0.5, 0.4, 0.1], [0.5, 0.4, 0.1]], [0, 2]):.3f}")
    0.267
    """
    has_labels_last = is_binary(probs, labels) and with_axes("probs", probs).shape[1:][-1:] > (1,)
    probs, labels, mask = as_labelled(probs, labels, where)
    xp = namespace(probs, labels)
    probs, labels = xp.asarray(probs), xp.asarray(labels)
    real = xp.ones(labels.shape, bool) if mask is None else xp.asarray(mask)

    def error(c: Array) -> Array:
        if has_labels_last:
            events = *_one_class(probs[..., c, :], labels[..., c], 1), real[..., c]
        else:
            events = *_one_class(probs, labels, c), real
        return xp.stack([_mean_gap(binned_means(*events, bins, binning)), events[-1].any()])

    errors, is_present = map_items(error, xp.arange(probs.shape[-2 if has_labels_last else -1])).T
    return average(errors, is_present > 0)


def _events(
    probs: ArrayInput,
    labels: ArrayInput,
    positive_class: SupportsIndex | None,
    where: ArrayInput | None,
) -> tuple[Float[Array, "*rows"], Float[Array, "*rows"], Mask]:
    """Return a probability for each row, whether its event happened, and the rows' mask."""
    probs, labels, mask = as_labelled(probs, labels, where)
    if positive_class is None:
        return *confidence_and_correctness(probs, labels), mask
    chosen = check_count("positive_class", positive_class, minimum=0, maximum=probs.shape[-1] - 1)
    return *_one_class(probs, labels, chosen), mask


def _one_class(
    probs: Float[Array, "*rows classes"], labels: Int[Array, "*rows"], chosen: Array | int
) -> tuple[Float[Array, "*rows"], Float[Array, "*rows"]]:
    xp = namespace(probs, labels)
    probability = in_namespace(xp, probs[..., chosen])
    happened = (labels == chosen).astype(probability.dtype)
    return probability, nan_unless(~xp.isnan(probability), happened)


def _mean_gap(curve: Reliability) -> Float[Array, ""]:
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
    cuts = bin_cuts(confidence, where, bins, binning)
    index = xp.searchsorted(cuts, confidence.ravel())
    rows, total_confidence, total_correct = (
        sum_by_bin(masked(values, where, 0).ravel(), index, bins)
        for values in (xp.ones(confidence.shape, int), confidence, correct)
    )
    valid = (rows.sum() > 0) & ~xp.isnan(total_correct).any()
    return Reliability(
        edges=nan_unless(valid, xp.concatenate([xp.zeros(1), cuts, xp.ones(1)])),
        rows=masked(rows.astype(int), valid, -1),
        confidence=nan_unless(valid, total_confidence / xp.maximum(rows, 1)),
        accuracy=nan_unless(valid, total_correct / xp.maximum(rows, 1)),
    )


def bin_cuts(
    confidence: Float[Array, "*rows"], where: Mask, bins: int, binning: str
) -> Float[Array, " cuts"]:
    """Return the inner ends of the bins."""
    steps = np.arange(1, bins)
    if binning == "width":
        return (steps / bins).astype(confidence.dtype)
    if binning == "mass":
        # This is (steps * rows - 1) // bins, in a form that cannot overflow 32 bits.
        whole, rest = divmod(count_real(confidence, where), bins)
        return sort_real(confidence, where)[steps * whole + (steps * rest - 1) // bins]
    raise ValueError(f"binning must be 'width' or 'mass', got {binning!r}")


def sum_by_bin(values: Array, index: Int[Array, " rows"], bins: int) -> Array:
    """Add up the values that have each index."""
    if namespace(values, index) is np:
        return np.bincount(index, values, bins)
    # One running float32 sum of a million rows is wrong in its third digit, so groups come first.
    group_size = max(256, bins)
    sums = jnp.zeros((math.ceil(values.size / group_size), bins), values.dtype)
    sums = sums.at[jnp.arange(values.size) // group_size, index].add(values)
    return cast(Array, sums.sum(0))
