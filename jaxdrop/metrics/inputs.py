"""These functions read the kinds of prediction that the measures take.

Each refuses what is not of its kind. Under `jit`, `vmap` and `grad`, a bad row becomes NaN.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdrop.checks import check_labels, is_concrete, require
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    at_least,
    count_real,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.binary import as_binary_labels, is_binary, with_complement
from jaxdrop.metrics.validation import (
    as_finite,
    as_floats,
    as_mask,
    as_numbers,
    as_positive,
    check_shape,
    with_axes,
    with_shape,
)

# This is wide enough for a softmax that was taken in bfloat16.
SUM_TOLERANCE = 0.01
# More binary logits than this are unlikely to all lie between 0 and 1.
FEW_LOGITS = 16


def as_probs(
    probs: ArrayInput, where: ArrayInput | None = None
) -> tuple[Float[Array, "*rows classes"], Mask]:
    """Return distributions over the last axis, and the mask of their rows."""
    probs = with_axes("probs", probs, "classes")
    mask = as_mask(where, probs.shape[:-1])
    return _as_distributions("probs", probs, mask), mask


def as_members(
    member_probs: ArrayInput, where: ArrayInput | None = None, name: str = "member_probs"
) -> tuple[Float[Array, "members *rows classes"], Mask]:
    """Return each member's distributions, and the mask of the rows that they share."""
    member_probs = with_axes(name, member_probs, "members", "classes")
    mask = as_mask(where, member_probs.shape[1:-1])
    return _as_distributions(name, member_probs, mask), mask


def as_member_probs(
    values: ArrayInput, name: str = "member_probs"
) -> Float[Array, "members *rows classes"]:
    """Return each member's distributions as floats of at least 32 bits."""
    member_probs = with_axes(name, values, "members", "classes")
    if (shape := member_probs.shape)[-1] < 2:
        raise ValueError(
            f"{name} must have at least two classes on its last axis, got shape {shape}; "
            "for the probability p of one class, pass the columns 1 - p and p"
        )
    return _as_distributions(name, member_probs, None)


def _as_distributions(name: str, probs: Array, where: Mask) -> Float[Array, "... classes"]:
    classes = probs.shape[-1]
    if classes == 1:
        return with_complement(name, probs[..., 0], where)
    probs = as_floats(name, probs, for_each_class(where), fill=1 / classes)
    sums = _row_sums(probs)
    sums_to_one = abs(sums - 1) <= SUM_TOLERANCE
    if not is_concrete(probs):
        return nan_unless((sums_to_one & (probs >= 0).all(-1))[..., None], probs)
    if not (sums_to_one.all() and probs.min() >= 0):
        expected = "probabilities (apply softmax to logits first)"
        require(name, probs, as_finite(name, probs) >= 0, expected)
        expected = "1 (apply softmax to logits, or `metrics.two_classes` to binary probabilities)"
        require(f"each row sum of {name}", sums, np.asarray(sums_to_one), expected)
    return probs


def _row_sums(values: Float[Array, "*rows classes"]) -> Float[Array, "*rows"]:
    if not is_concrete(values):
        return values.sum(-1)
    # This is much faster than NumPy's sum of a short axis, and it starts no threads as `@` would.
    return np.einsum("...c->...", values)


def for_each_class(where: Mask) -> Mask:
    """Give a mask of rows one more axis, so that it broadcasts over the classes."""
    return None if where is None else where[..., None]


def as_logits(
    logits: ArrayInput, where: ArrayInput | None = None
) -> tuple[Float[Array, "*rows classes"], Mask]:
    """Return logits, in which -inf stands for probability 0, and the mask of their rows."""
    logits = with_axes("logits", logits)
    if logits.ndim < 2 or logits.shape[-1] < 2:
        raise ValueError(
            f"logits must have axes for rows and at least two classes, got shape {logits.shape}; "
            "for one logit a label, pass binary=True; for one row, add an axis"
        )
    mask = as_mask(where, logits.shape[:-1])
    logits = as_floats("logits", logits, for_each_class(mask))
    are_probs = _are_probabilities(logits, mask)
    if not is_concrete(logits):
        has_top = abs(logits.max(-1, keepdims=True)) < np.inf
        return nan_unless(has_top & ~are_probs, logits), mask
    if not np.isfinite(logits).all():
        as_finite("each row maximum of logits", as_numbers("logits", logits).max(-1))
    if are_probs:
        raise ValueError(
            "logits holds probabilities, since every row is non-negative and sums to 1; pass "
            "their logarithm (or, if they are logits after all, subtract 1 from them)"
        )
    return logits, mask


def as_binary_logits(
    logits: ArrayInput, where: ArrayInput | None
) -> tuple[Float[Array, "*rows 2"], Mask]:
    """Return two classes' logits for each binary logit, and the mask of those."""
    logits = with_axes("logits", logits)
    mask = as_mask(where, logits.shape)
    logits = as_numbers("logits", logits, mask)
    are_probs = (count_real(logits, mask) > FEW_LOGITS) & (logits.min() >= 0) & (logits.max() <= 1)
    if is_concrete(are_probs) and are_probs:
        raise ValueError(
            "logits holds probabilities, since all are from 0 to 1; pass log(p / (1 - p)) (or, if "
            "they are logits z after all, the two columns -z / 2 and z / 2)"
        )
    # The larger of the two is 0, so that an infinite logit is valid.
    xp = namespace(logits)
    return nan_unless(~are_probs, -at_least(xp.stack([logits, -logits], -1), 0)), mask


def _are_probabilities(values: Float[Array, "*rows classes"], where: Mask) -> Bool[Array, ""]:
    sums = _row_sums(values)
    # One or two rows of true logits can come near a sum of 1 by chance.
    tolerance = namespace(sums).where(count_real(sums, where) > 2, SUM_TOLERANCE, 1e-6)
    return (values.min() >= 0) & masked(abs(sums - 1) <= tolerance, where, True).all()


def with_labels(
    name: str, predictions: Float[Array, "*rows classes"], labels: ArrayInput, where: Mask
) -> tuple[Float[Array, "*rows classes"], Int[Array, "*rows"]]:
    """Return the predictions called `name` with their labels. A bad traced label spoils its row."""
    labels, classes = with_axes("labels", labels), predictions.shape[-1]
    check_shape("labels", labels, predictions.shape[:-1], f"{name} of shape {predictions.shape}")
    if jnp.issubdtype(labels.dtype, jnp.integer):
        labels = masked(labels, where, 0)
    check_labels("labels", labels, classes)
    labels = labels.astype(int)  # An int8 cannot be compared with 200 classes.
    if is_concrete(labels):
        return predictions, labels
    valid = (labels >= 0) & (labels < classes)
    return nan_unless(valid[..., None], predictions), masked(labels, valid, 0)


def as_labelled(
    probs: ArrayInput, labels: ArrayInput, where: ArrayInput | None
) -> tuple[Float[Array, "*rows classes"], Int[Array, "*rows"], Mask]:
    """Return probabilities, a label for each of their rows, and the mask of those rows.

    If each label has one probability, then it becomes a row with two classes.
    """
    probs, labels = with_axes("probs", probs), with_axes("labels", labels)
    if not is_binary(probs, labels):
        probs, mask = as_probs(probs, where)
        return *with_labels("probs", probs, labels, mask), mask
    mask = as_mask(where, labels.shape)
    both = with_complement("probs", probs.reshape(labels.shape), mask)
    labels = as_binary_labels(labels, mask)
    if probs.shape == labels.shape and probs.size > 2 and probs.shape[-1] > 1:
        both = _unless_classes(both, labels, mask)
    return *with_labels("probs", both, labels, mask), mask


def _unless_classes(
    both: Float[Array, "*rows 2"], labels: Int[Array, "*rows"], where: Mask
) -> Float[Array, "*rows 2"]:
    """Refuse the probabilities of classes, where each label should have its own probability."""
    probs, rows = masked(both[..., 1], where, 0), None if where is None else where.sum(-1) > 0
    is_one_hot = _are_probabilities(probs, rows) & (labels.sum(-1) <= 1).all()
    if is_concrete(is_one_hot) and is_one_hot:
        raise ValueError(
            "labels seem to be one-hot, since probs has their shape and sums to 1; pass "
            "labels.argmax(-1) (or, if the labels are binary after all, probs[..., None])"
        )
    is_softmax = _is_softmax(probs, rows)
    if is_concrete(is_softmax) and is_softmax:
        raise ValueError(
            "probs seems to be a softmax, since every row sums to 1, but labels has its shape; "
            "take a sigmoid, as `apply_temperature` does with binary=True (or, if these are "
            "binary probabilities after all, pass probs[..., None])"
        )
    return nan_unless(~(is_one_hot | is_softmax), both)


def _is_softmax(probs: Float[Array, "*rows labels"], where: Mask) -> Bool[Array, ""]:
    """Tell whether rows that differ all sum to 1. A constant baseline may do so by chance."""
    sums, squares = _row_sums(probs), _row_sums(probs**2)
    differ = masked(squares, where, 0).max() - masked(squares, where, 1).min() > SUM_TOLERANCE
    return differ & (count_real(sums, where) > 2) & masked(abs(sums - 1) < 1e-5, where, True).all()


def as_gaussian(
    mean: ArrayInput, variance: ArrayInput, where: ArrayInput | None, *, members: bool = False
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"], Mask]:
    """Return a mean, a positive variance of its shape, and the mask of one member's entries."""
    prefix, axes = ("member_", ["members"]) if members else ("", [])
    mean = with_axes(f"{prefix}mean", mean, *axes)
    variance = with_axes(f"{prefix}variance", variance)
    sizes = zip(variance.shape[::-1], mean.shape[::-1], strict=False)
    if variance.ndim > mean.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"{prefix}variance must broadcast to the shape of {prefix}mean, {mean.shape}, "
            f"got shape {variance.shape}"
        )
    mask = as_mask(where, mean.shape[len(axes) :])
    variance = as_positive(f"{prefix}variance", variance, mask)
    variance = namespace(variance).broadcast_to(variance, mean.shape)
    return as_finite(f"{prefix}mean", mean, mask), variance, mask


def as_regression(
    mean: ArrayInput,
    variance: ArrayInput,
    targets: ArrayInput,
    where: ArrayInput | None,
    *,
    members: bool = False,
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"], Float[Array, "..."], Mask]:
    """Return a mean, its variance, the targets and their mask, for a measure of residuals."""
    mean, variance, mask = as_gaussian(mean, variance, where, members=members)
    shape, source = (mean.shape[1:], "one member's mean") if members else (mean.shape, "mean")
    targets = as_finite("targets", with_shape("targets", targets, shape, source), mask)
    if is_concrete((mean, targets)) and not is_concrete(variance):
        # Residuals keep their digits in JAX's 32 bits, even where the targets would not.
        mean, targets = np.subtract(mean, targets, dtype=float), np.zeros(shape)
    return mean, variance, targets, mask


def are_binary_labels(values: Float[Array, "..."], where: Mask) -> Bool[Array, ""]:
    """Tell whether the real entries are just the two labels 0 and 1, or -1 and 1."""
    values = masked(values, where, np.inf)
    lowest = values.min()
    is_label = masked((values == lowest) | (values == 1), where, True)
    return ((lowest == 0) | (lowest == -1)) & (values == 1).any() & is_label.all()
