"""How good predicted class probabilities are. Every axis before the last counts as rows."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxdrop.checks import check_count
from jaxdrop.uncertainty.inputs import as_labelled, as_like
from jaxdrop.uncertainty.ranking import risk_coverage, sort
from jaxdrop.uncertainty.scores import floored_log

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
    return _accuracy(*as_labelled(probs, labels))


@jax.jit
def _accuracy(probs: Array, labels: Array) -> Array:
    return jnp.mean(probs.argmax(-1) == labels, dtype=probs.dtype)


def nll(
    probs: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, ""]:
    """The log-loss of probabilities, mean(-log p_label), in nats.

    A probability of 0 is read as the smallest normal float: it costs 87.3 nats in float32.
    """
    return _nll(*as_labelled(probs, labels))


@jax.jit
def _nll(probs: Array, labels: Array) -> Array:
    return -floored_log(at_labels(probs, labels)).mean()


def brier(
    probs: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, ""]:
    """The Brier score of probabilities, mean(Σ_c (p_c - [c = label])²), from 0 to 2.

    With two classes this is twice the binary form, which counts only class 1.
    """
    return _brier(*as_labelled(probs, labels))


@jax.jit
def _brier(probs: Array, labels: Array) -> Array:
    truth = jax.nn.one_hot(labels, probs.shape[-1], dtype=probs.dtype)
    return jnp.square(probs - truth).sum(-1).mean()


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
    return _reliability(*_binned(probs, labels, bins, binning))


def _binned(
    probs: ArrayLike, labels: ArrayLike, bins: int, binning: Binning
) -> tuple[Array, Array, ArrayLike]:
    """Each row's confidence, whether it is right, and the edges between the bins."""
    bins = check_count("bins", bins)
    if binning not in get_args(Binning):
        raise ValueError(f"binning must be 'width' or 'mass', got {binning!r}")
    confidence, correct = _top_class(*as_labelled(probs, labels))
    cuts = np.arange(1, bins)
    if binning == "width":
        return confidence, correct, (cuts / bins).astype(confidence.dtype)
    return confidence, correct, sort(confidence)[(cuts * confidence.size - 1) // bins]


@jax.jit
def _top_class(probs: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's top probability, and whether that class is the label, as flat arrays."""
    return probs.max(-1).ravel(), (probs.argmax(-1) == labels).ravel()


@jax.jit
def _reliability(confidence: Array, correct: Array, cuts: Array) -> Reliability:
    rows, bins = confidence.size, cuts.size + 1
    index = jnp.searchsorted(cuts, confidence)
    # One running float32 sum over a million rows is wrong in the third digit, so sum in blocks.
    block = max(256, bins)
    blocks = jnp.zeros((-(-rows // block), bins, 3), confidence.dtype)
    terms = jnp.stack([jnp.ones_like(confidence), confidence, correct], axis=-1)
    count, *sums = blocks.at[jnp.arange(rows) // block, index].add(terms).sum(0).T
    edges = jnp.pad(cuts, 1, constant_values=(0, 1))
    return Reliability(edges, count.astype(int), *(s / jnp.maximum(count, 1) for s in sums))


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
    return _ece(*_binned(probs, labels, bins, binning))


@jax.jit
def _ece(confidence: Array, correct: Array, cuts: Array) -> Array:
    curve = _reliability(confidence, correct, cuts)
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
    confidence, correct = _top_class(probs, labels)
    if uncertainty is None:
        return risk_coverage(-confidence, ~correct).area
    uncertainty = as_like("uncertainty", uncertainty, labels.shape, "labels")
    return risk_coverage(uncertainty.ravel(), ~correct).area
