"""These functions rescale predictions by one number: a temperature, or a factor on variances."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    at_least,
    average,
    in_namespace,
    keeps_jax_arrays,
    map_rows,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.binary import as_binary_labels
from jaxdrop.metrics.classification import at_labels
from jaxdrop.metrics.inputs import as_binary_logits, as_logits, as_regression, with_labels
from jaxdrop.metrics.validation import as_positive, as_scalar, with_axes, with_shape

MAX_TEMPERATURE = 1000.0
MAX_NEWTON_STEPS = 100

# This function gives the first and the second derivative of a loss at a point.
Derivatives = Callable[[Array], tuple[Array, Array]]


@keeps_jax_arrays
def apply_temperature(
    logits: ArrayInput,
    temperature: ArrayInput,
    *,
    binary: bool = False,
    where: ArrayInput | None = None,
) -> Float[Array, "..."]:
    """Turn logits into probabilities at a temperature: softmax(logits / temperature).

    With `binary`, or with one column, each logit has a label of its own, and the probabilities are
    sigmoid(logits / temperature).

    Returns:
        Probabilities in the shape of `logits`. A row of padding gets equal probabilities.

    >>> apply_temperature([0.0, np.log(9)], 2, binary=True).round(2).tolist()
    [0.5, 0.75]
    """
    temperature = as_positive("temperature", as_scalar("temperature", temperature))
    binary = binary or _is_one_column(logits)
    logits, _ = as_binary_logits(logits, where) if binary else as_logits(logits, where)
    xp = namespace(logits, temperature)
    scale = 1 / in_namespace(xp, temperature)
    if xp is not np:
        logits = in_namespace(xp, logits)
    probs = map_rows(lambda block: _softmax(block, scale), logits.shape[:-1], logits)
    return probs[..., 1] if binary else probs


def _is_one_column(logits: ArrayInput) -> bool:
    return with_axes("logits", logits).shape[1:][-1:] == (1,)


def _softmax(logits: Float[Array, "rows classes"], scale: Array) -> Float[Array, "rows classes"]:
    weights = namespace(logits).exp(_gaps_to_top(logits) * scale)
    return weights / weights.sum(-1, keepdims=True)


def _gaps_to_top(logits: Float[Array, "rows classes"]) -> Float[Array, "rows classes"]:
    # A floor under -inf keeps products, squares and gradients finite.
    return at_least(logits - logits.max(-1, keepdims=True), -1e15)


@keeps_jax_arrays
def fit_temperature(
    logits: ArrayInput, labels: ArrayInput, *, binary: bool = False, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Find the temperature T that minimises the log-loss of softmax(logits / T).

    This is temperature scaling (Guo et al., 2017).

    Args:
        logits: The logits of held-out rows. For an ensemble, pass the logarithm of its
            probabilities. A logit may be -inf, and a row whose label has that logit is ignored,
            because no temperature can help it.
        labels: The class of each row.
        binary: Whether each logit has its own label of 0 or 1, as for the `Bernoulli` head. One
            column always does. For an ensemble, pass log(p / (1 - p)). All labels share T.
        where: False marks a row as padding.

    Returns:
        A temperature from 0.001 to 1000. It is 0.001 if no row is wrong.

    >>> print(f"{fit_temperature([[4.0, 0.0]] * 4, [0, 0, 0, 1]):.3f}")
    3.641
    """
    if binary or _is_one_column(logits):
        logits, mask = as_binary_logits(logits, where)
        labels = as_binary_labels(with_shape("labels", labels, logits.shape[:-1], "logits"), mask)
    else:
        logits, mask = as_logits(logits, where)
        if with_axes("labels", labels).shape == logits.shape:
            raise ValueError(
                f"labels has the shape of logits, {logits.shape}; pass labels.argmax(-1) if they "
                "are one-hot, or binary=True if each logit has its own label"
            )
    logits, labels = with_labels("logits", logits, labels, mask)
    xp, at_label = namespace(logits), at_labels(logits, labels)

    def derivatives(scale: Array) -> tuple[Array, Array]:
        each = map_rows(lambda *rows: _loss_derivatives(scale, *rows), labels.shape, logits, labels)
        return average(each[..., 0], mask), average(each[..., 1], mask)

    # Where every label has the top logit, the loss falls for as long as the temperature does.
    is_right = (at_label == at_labels(logits, logits.argmax(-1))) | (at_label == -np.inf)
    start = xp.ones((), at_label.dtype)
    slope, _ = derivatives(start)
    start = xp.where(is_right.all() & (slope < 0), MAX_TEMPERATURE, start)
    temperature = 1 / _minimise(derivatives, start)
    return nan_unless(~xp.isnan(slope), xp.clip(temperature, 1 / MAX_TEMPERATURE, MAX_TEMPERATURE))


def _loss_derivatives(
    scale: Array, logits: Float[Array, "rows classes"], labels: Int[Array, " rows"]
) -> Float[Array, "rows 2"]:
    """Return the derivatives of the log-loss in scale = 1 / T.

    They are the mean and the variance, under the softmax, of each logit's lead over the label's.
    """
    xp, gaps = namespace(logits), _gaps_to_top(logits)
    weights = xp.exp(gaps * scale)
    total, weighted_gaps = weights.sum(-1), weights * gaps
    mean, mean_square = weighted_gaps.sum(-1) / total, (weighted_gaps * gaps).sum(-1) / total
    derivatives = xp.stack([mean - at_labels(gaps, labels), mean_square - mean**2], -1)
    return masked(derivatives, at_labels(logits, labels)[:, None] != -np.inf, 0)


class _Search(NamedTuple):
    """This is the state of a search for a minimum, which lies between `low` and `high`."""

    point: Array
    low: Array
    high: Array
    change: Array
    steps: Array


def _minimise(derivatives: Derivatives, start: Array) -> Array:
    """Minimise a convex loss of a positive number by Newton's method, with bisection as a guard."""
    xp, tolerance = namespace(start), 64 * float(np.finfo(start.dtype).eps)

    def step(search: _Search) -> _Search:
        slope, curvature = derivatives(search.point)
        low = xp.where(slope < 0, search.point, search.low)
        high = xp.where(slope > 0, search.point, search.high)
        newton = search.point - slope / xp.maximum(curvature, 1e-30)
        point = xp.where((low <= newton) & (newton <= high), newton, xp.sqrt(low * high))
        return _Search(point, low, high, abs(point / search.point - 1), search.steps + 1)

    def is_moving(search: _Search) -> Array:
        is_inside = (search.low < MAX_TEMPERATURE) & (search.high > 1 / MAX_TEMPERATURE)
        return (search.change > tolerance) & is_inside & (search.steps < MAX_NEWTON_STEPS)

    one = xp.ones_like(start)
    search = _Search(start, one / MAX_TEMPERATURE / 2, one * MAX_TEMPERATURE * 2, one, 0 * one)
    if xp is np:
        while is_moving(search):
            search = step(search)
        return search.point

    def divide(linear: Callable[[Array], Array], value: Array) -> Array:
        curvature = linear(one)
        return value / masked(curvature, curvature > 1e-18, np.inf)  # A flat loss gives 0.

    # The gradient comes from the condition that the slope is 0, and not from the loop.
    return jax.lax.custom_root(
        lambda point: derivatives(point)[0],
        start,
        solve=lambda *_: jax.lax.while_loop(is_moving, step, search).point,
        tangent_solve=divide,
    )


@keeps_jax_arrays
def fit_variance_scale(
    mean: ArrayInput, variance: ArrayInput, targets: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, ""]:
    """Find the factor on `variance` of highest Gaussian likelihood, mean((y - mean)² / variance).

    Returns:
        One factor for all outputs. It is at least 1e-18, so that a perfect fit leaves a positive
        variance.
    """
    mean, variance, targets, mask = as_regression(mean, variance, targets, where)
    squares = map_rows(lambda m, v, y: (y - m) ** 2 / v, targets.shape, mean, variance, targets)
    return at_least(average(squares, mask), 1e-18)
