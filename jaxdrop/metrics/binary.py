"""These functions read one probability or logit for each label as a choice between two classes."""

import numpy as np
from jaxtyping import Float, Int

from jaxdrop.checks import is_concrete, require
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    in_namespace,
    keeps_jax_arrays,
    masked,
    namespace,
)
from jaxdrop.metrics.validation import as_floats, as_mask, checked, with_axes


@keeps_jax_arrays
def two_classes(
    probs: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*shape classes"]:
    """Turn each probability p of a binary label into the distribution (1 - p, p).

    Functions that get no labels cannot tell such probabilities from those of classes, so they need
    this first. Each label of a multi-label model then counts as a row.

    Args:
        probs: The probability that each label is 1, in any shape.
        where: False marks padding, which gets equal probabilities.

    Returns:
        The probabilities, with one more axis for the two classes.

    >>> two_classes([0.25, 1.0]).tolist()
    [[0.75, 0.25], [0.0, 1.0]]
    """
    probs = with_axes("probs", probs)
    return with_complement("probs", probs, as_mask(where, probs.shape))


def with_complement(name: str, probs: Array, where: Mask) -> Float[Array, "... 2"]:
    """Return the columns 1 - p and p, in the working precision."""
    probs = as_floats(name, probs, where, fill=0.5)
    expected = "probabilities from 0 to 1 (apply a sigmoid to logits first)"
    probs = checked(name, probs, (probs >= 0) & (probs <= 1), expected)
    xp = namespace(probs)
    probs = in_namespace(xp, probs)
    return xp.stack([1 - probs, probs], -1)


def is_binary(probs: ArrayInput, labels: ArrayInput) -> bool:
    """Tell whether each label has one probability. Either may have a last axis of length 1."""
    first, second = with_axes("probs", probs).shape, with_axes("labels", labels).shape
    return first in (second, (*second, 1)) or (*first, 1) == second


def as_binary_labels(labels: Array, where: Mask) -> Int[Array, "..."]:
    """Return labels of any type as the integers 0 and 1. A bad traced label becomes -1."""
    labels = masked(labels, where, 0)
    valid = (labels == 0) | (labels == 1)
    if is_concrete(valid):
        expected = "0 or 1, because there is one prediction for each label"
        require("labels", labels, np.asarray(valid), expected)
    return masked((labels == 1).astype(int), valid, -1)
