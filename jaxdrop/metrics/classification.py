"""These measures say how good class probabilities are. Every axis but the last counts as rows.

If `probs` has the shape of `labels`, it holds the probability that each label is 1, and each label
counts as a row.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    average,
    in_namespace,
    keeps_jax_arrays,
    map_rows,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.binary import is_binary
from jaxdrop.metrics.inputs import as_labelled

# The log-loss reads a probability of 0 as this number, whatever the precision.
SMALLEST_FLOAT32 = float(np.finfo(np.float32).tiny)


def at_labels(
    values: Float[Array, "*rows classes"], labels: Int[Array, "*rows"]
) -> Float[Array, "*rows"]:
    """Return each row's entry for its label, in the working precision."""
    xp = namespace(values, labels)
    return in_namespace(xp, xp.take_along_axis(values, labels[..., None], -1)[..., 0])


def confidence_and_correctness(
    probs: Float[Array, "*rows classes"], labels: Int[Array, "*rows"]
) -> tuple[Float[Array, "*rows"], Float[Array, "*rows"]]:
    """Return each row's top probability, and 1 if its class is the label or else 0."""
    top_class = probs.argmax(-1)
    confidence = at_labels(probs, top_class)
    correct = (top_class == labels).astype(confidence.dtype)
    return confidence, nan_unless(~namespace(confidence).isnan(confidence), correct)


@keeps_jax_arrays
def accuracy(
    probs: ArrayInput, labels: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the share of rows whose label has the top probability.

    A tie goes to the first of the tied classes.

    Returns:
        A number from 0 to 1.

    >>> probs, labels = [[0.9, 0.1], [0.8, 0.2], [0.0, 0.0]], np.array([0, 1, -100])
    >>> float(accuracy(probs, labels, where=labels != -100))
    0.5
    """
    probs, labels, mask = as_labelled(probs, labels, where)
    _, correct = confidence_and_correctness(probs, labels)
    return average(correct, mask)


@keeps_jax_arrays
def nll(
    probs: ArrayInput, labels: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the log-loss, or negative log-likelihood, of probabilities: mean(-log p_label).

    A probability of exactly 0 costs 87.3 nats, as the smallest normal float32 does.

    Returns:
        The loss in nats. Lower is better.
    """
    probs, labels, mask = as_labelled(probs, labels, where)
    return average(log_losses(probs, labels), mask)


def log_losses(
    probs: Float[Array, "*rows classes"], labels: Int[Array, "*rows"]
) -> Float[Array, "*rows"]:
    """Return each row's term of `nll`."""
    likelihood = at_labels(probs, labels)
    return -namespace(likelihood).log(masked(likelihood, likelihood != 0, SMALLEST_FLOAT32))


@keeps_jax_arrays
def brier(
    probs: ArrayInput, labels: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Compute the Brier score of probabilities, mean(Σ_c (p_c - [c = label])²).

    With one probability for each label it is the binary form, mean((p - label)²). That is half of
    the score of the two columns 1 - p and p.

    Returns:
        A number from 0 to 2. Lower is better.
    """
    share = 0.5 if is_binary(probs, labels) else 1
    probs, labels, mask = as_labelled(probs, labels, where)
    return share * average(squared_errors(probs, labels), mask)


def squared_errors(
    probs: Float[Array, "*rows classes"], labels: Int[Array, "*rows"]
) -> Float[Array, "*rows"]:
    """Return each row's term of `brier`, summed over all its classes."""
    return map_rows(_squared_error, labels.shape, probs, labels)


def _squared_error(
    probs: Float[Array, "rows classes"], labels: Int[Array, " rows"]
) -> Float[Array, " rows"]:
    is_label = labels[:, None] == np.arange(probs.shape[-1])
    return ((probs - is_label) ** 2).sum(-1)
