"""How good predicted class probabilities are. Every axis before the last counts as rows."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdrop.checks import check_count
from jaxdrop.engine.costs import PER_VALUE, Cost
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.uncertainty.arrays import as_result, average, flat, sort
from jaxdrop.uncertainty.inputs import as_labelled, as_like
from jaxdrop.uncertainty.ranking import risk_coverage
from jaxdrop.uncertainty.scores import floored_log, top_class

Binning = Literal["width", "mass"]


class Reliability(NamedTuple):
    """Rows grouped by their top probability. An empty bin has rows, confidence and accuracy 0."""

    edges: Float[Array, " bins+1"]
    rows: Int[Array, " bins"]
    confidence: Float[Array, " bins"]
    accuracy: Float[Array, " bins"]


def at_labels(
    values: Float[Array, "*rows classes"], labels: Int[Array, "*rows"]
) -> Float[Array, "*rows"]:
    """Each row's entry for its label. A label out of range, which `jit` lets through, gives NaN."""
    return jnp.take_along_axis(values, labels[..., None], -1, wrap_negative_indices=False)[..., 0]


def accuracy(
    probs: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, ""]:
    """The share of rows whose label has the top probability. A tie goes to the first class."""
    return average(_top_class(*as_labelled(probs, labels))[1])


def nll(
    probs: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, ""]:
    """The log-loss of probabilities, mean(-log p_label), in nats.

    A probability of 0 is read as the smallest normal float: it costs 87.3 nats in float32.
    """
    return average(_nll(*as_labelled(probs, labels)))


@rowwise(0, 0, ndim=2)
def _nll(probs: Array, labels: Array) -> Array:
    return -floored_log(at_labels(probs, labels))


def brier(
    probs: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, ""]:
    """The Brier score of probabilities, mean(Σ_c (p_c - [c = label])²), from 0 to 2.

    With two classes this is twice the binary form, which counts only class 1.
    """
    return average(_brier(*as_labelled(probs, labels)))


@rowwise(0, 0, ndim=2)
def _brier(probs: Array, labels: Array) -> Array:
    truth = jax.nn.one_hot(labels, probs.shape[-1], dtype=probs.dtype)
    return jnp.square(probs - truth).sum(-1)


def reliability(
    probs: Float[ArrayLike, "*rows classes"],
    labels: Int[ArrayLike, "*rows"],
    bins: int = 15,
    binning: Binning = "width",
) -> Reliability:
    """The mean top probability, and the accuracy, in each bin (low, high] of top probability.

    `binning="width"` cuts [0, 1] evenly, and `"mass"` cuts at quantiles. Tied rows always share a
    bin, so the order of the rows does not matter, and ties can leave the masses unequal.
    """
    bins = check_count("bins", bins)
    if binning not in get_args(Binning):
        raise ValueError(f"binning must be 'width' or 'mass', got {binning!r}")
    xp, confidence, correct = flat(*_top_class(*as_labelled(probs, labels)))
    numbers = np.arange(1, bins)
    if binning == "width":
        cuts = (numbers / bins).astype(confidence.dtype)
    else:
        cuts = sort(confidence)[(numbers * confidence.size - 1) // bins]
    # One running float32 sum over a million rows is wrong in the third digit, so sum in blocks.
    block = max(256, bins)
    terms = xp.stack([xp.ones_like(confidence), confidence, correct])
    blocks = xp.pad(terms, ((0, 0), (0, -confidence.size % block))).reshape(3, -1, block)
    cost = Cost(50 * PER_VALUE * block, 64 * block)
    count, *sums = xp.asarray(_sums_by_bin(blocks, cuts, cost=cost)).sum(0, float).T
    edges, means = xp.pad(cuts, 1, constant_values=(0, 1)), (s / xp.maximum(count, 1) for s in sums)
    return as_result(Reliability(edges, count.astype(int), *means))


@rowwise(0, 0, ndim=2)
def _top_class(probs: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's top probability, and 1 if that class is the label."""
    return probs.max(-1), (top_class(probs) == labels).astype(probs.dtype)


@rowwise(1)
def _sums_by_bin(
    terms: Float[Array, "3 blocks rows"], cuts: Array
) -> Float[Array, "blocks bins 3"]:
    """Of each row's count, confidence and correctness."""
    sums = jnp.zeros((terms.shape[1], cuts.size + 1, 3), terms.dtype)
    places = jnp.arange(len(sums))[:, None], jnp.searchsorted(cuts, terms[1])
    return sums.at[places].add(jnp.moveaxis(terms, 0, -1))


def ece(
    probs: Float[ArrayLike, "*rows classes"],
    labels: Int[ArrayLike, "*rows"],
    bins: int = 15,
    binning: Binning = "width",
) -> Float[Array, ""]:
    """The expected calibration error of probabilities: Σ_b share_b |accuracy_b - confidence_b|.

    The bins are those of `reliability`. Sampling noise biases it upward on few rows.

    >>> print(f"{ece([[0.05, 0.95], [0.0, 1.0]], [1, 0], bins=10):.3f}")
    0.475
    """
    return _ece(reliability(probs, labels, bins, binning))


@jax.jit
def _ece(curve: Reliability) -> Array:
    return jnp.average(jnp.abs(curve.accuracy - curve.confidence), weights=curve.rows)


def aurc(
    probs: Float[ArrayLike, "*rows classes"],
    labels: Int[ArrayLike, "*rows"],
    uncertainty: Float[ArrayLike, "*rows"] | None = None,
) -> Float[Array, ""]:
    """The area under the `risk_coverage` curve of the errors that probabilities make.

    Rows are kept in order of their top probability, or of another `uncertainty` if one is given.
    Lower is better, and an uninformative order gives the error rate.
    """
    probs, labels = as_labelled(probs, labels)
    _, confidence, correct = flat(*_top_class(probs, labels))
    if uncertainty is None:
        return risk_coverage(-confidence, 1 - correct).area
    uncertainty = as_like("uncertainty", uncertainty, labels.shape, "labels")
    return risk_coverage(flat(uncertainty)[1], 1 - correct).area
