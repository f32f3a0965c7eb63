"""Repair of over- or underconfidence. Fit on held-out rows, never on those used for training."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdrop.engine.rows import CELLS, even_chunk, map_rows, round_up
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.uncertainty.arrays import average, flat, sort
from jaxdrop.uncertainty.classification import at_labels
from jaxdrop.uncertainty.inputs import (
    as_floats,
    as_fraction,
    as_gaussian,
    as_labelled,
    as_labels,
    as_logits,
    as_positive,
    as_probs,
    as_regression,
    as_scalar,
)
from jaxdrop.uncertainty.regression import around

__all__ = [
    "apply_temperature",
    "class_scores",
    "conformal_intervals",
    "conformal_sets",
    "conformal_threshold",
    "fit_temperature",
    "fit_variance_scale",
    "residual_scores",
]

MAX_TEMPERATURE = 1000.0


def fit_temperature(
    logits: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, ""]:
    """The T in [0.001, 1000] that minimises the log-loss of softmax(logits / T) (Guo et al., 2017).

    This takes logits: for an ensemble, pass the logarithm of its probabilities. A logit may be
    -inf, and a row whose label has that logit is ignored, since no temperature can help it.

    >>> print(f"{fit_temperature([[4.0, 0.0]] * 4, [0, 0, 0, 1]):.3f}")
    3.641
    """
    logits = as_logits(logits)
    classes = logits.shape[-1]
    xp, logits, labels = flat(logits, as_labels(labels, "logits", logits))
    # Rows of equal logits do not pull on the temperature, so they can pad.
    extra = round_up(max(xp.size(labels), 2**12 // classes)) - xp.size(labels)
    padded = xp.pad(logits, (0, extra * classes)).reshape(-1, classes)
    return _fit_temperature(padded, xp.pad(labels, (0, extra)))


@jax.jit
def _fit_temperature(logits: Array, labels: Array) -> Array:
    def slope(log_temperature: Array) -> Array:
        """The log-loss's derivative in 1 / T. The loss is convex in that, so there is one root."""

        def by_row(rows: tuple[Array, Array]) -> Array:
            leads = rows[0] - at_labels(*rows)[:, None]
            leads = jnp.where(jnp.isfinite(leads), leads, 0)
            return (_apply_temperature(rows[0], jnp.exp(log_temperature)) * leads).sum(-1)

        return map_rows(by_row, (logits, labels), chunk, axis=0).mean()

    def solve(slope: Any, start: Array) -> Array:
        """Bisect seven times, by steps that add up to past log(1000), and then take secants."""

        def step(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, before, earlier = state
            value, most = slope(x), 4 * 0.5 ** jnp.minimum(index, 6).astype(x.dtype)
            secant = jnp.abs(divide(lambda _: value - earlier, value * (x - before)))
            length = jnp.where(index < 7, most, jnp.minimum(secant, most))
            return x + length * jnp.sign(value), x, value  # a flat loss leaves T at 1

        return jax.lax.fori_loop(0, 8 + start.dtype.itemsize, step, (start, start, start))[0]

    def divide(linear: Any, value: Array) -> Array:
        """Solve linear(x) = value, with 0 where the loss is flat."""
        curvature = linear(jnp.ones_like(value))
        return value / jnp.where(jnp.abs(curvature) > 1e-18, curvature, jnp.inf)

    chunk = even_chunk(len(logits), CELLS // (8 * logits.shape[1]))
    root = jax.lax.custom_root(slope, jnp.zeros((), logits.dtype), solve, divide)
    return jnp.clip(jnp.exp(root), 1 / MAX_TEMPERATURE, MAX_TEMPERATURE)


def apply_temperature(
    logits: Float[ArrayLike, "*rows classes"], temperature: Float[ArrayLike, ""]
) -> Float[Array, "*rows classes"]:
    """softmax(logits / temperature): logits in, probabilities out, in the same order of classes."""
    temperature = as_positive("temperature", as_scalar("temperature", temperature))
    return _apply_temperature(as_logits(logits), temperature)


@rowwise(0, ndim=2)
def _apply_temperature(logits: Array, temperature: Array) -> Array:
    # A floor under -inf keeps gradients finite.
    weights = jnp.exp(jnp.maximum(logits - logits.max(-1, keepdims=True), -1e15) / temperature)
    return weights / weights.sum(-1, keepdims=True)


def fit_variance_scale(
    mean: Float[ArrayLike, "*shape"],
    variance: Float[ArrayLike, "..."],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, ""]:
    """The factor on `variance` of highest Gaussian likelihood: mean((y - mean)² / variance).

    It is at least 1e-18, so that a perfect fit leaves a positive variance.
    """
    return jnp.maximum(average(_squared_residuals(*as_regression(mean, variance, targets))), 1e-18)


@rowwise(0, 0, 0)
def _squared_residuals(mean: Array, variance: Array, targets: Array) -> Array:
    return jnp.square(targets - mean) / variance


def conformal_threshold(
    scores: Float[ArrayLike, " rows"], *, coverage: float = 0.9
) -> Float[Array, ""]:
    """The ⌈(n + 1) coverage⌉-th smallest of n held-out scores, or infinity if there are too few.

    A new row's score is at most this with probability at least `coverage`, if it and the held-out
    rows are exchangeable (Vovk et al., 2005). That is an average over rows and over held-out sets,
    not a promise for any one row. `coverage` is static.

    >>> float(conformal_threshold(range(1, 20))), float(conformal_threshold(range(1, 6)))
    (18.0, inf)
    """
    scores = as_floats("scores", scores, finite=False)
    if scores.shape not in (
        (scores.size,),
        (scores.size, 1),
    ):  # outputs of one row are not exchangeable with those of other rows
        raise ValueError(f"scores must have one score for each row, got shape {scores.shape}")
    rank = math.ceil((scores.size + 1) * as_fraction("coverage", coverage))
    return jnp.asarray(sort(scores)[rank - 1] if rank <= scores.size else jnp.inf, scores.dtype)


def class_scores(
    probs: Float[ArrayLike, "*rows classes"], labels: Int[ArrayLike, "*rows"]
) -> Float[Array, "*rows"]:
    """1 - p_label, of probabilities: the conformal scores that go with `conformal_sets`."""
    return _class_scores(*as_labelled(probs, labels))


@rowwise(0, 0, ndim=2)
def _class_scores(probs: Array, labels: Array) -> Array:
    return 1 - at_labels(probs, labels)


def conformal_sets(
    probs: Float[ArrayLike, "*rows classes"], threshold: Float[ArrayLike, ""]
) -> Bool[Array, "*rows classes"]:
    """Which classes have 1 - p ≤ threshold, of probabilities. The top class is always included."""
    return _conformal_sets(as_probs("probs", probs), as_scalar("threshold", threshold))


@rowwise(0, ndim=2)
def _conformal_sets(probs: Array, threshold: Array) -> Array:
    return (1 - probs <= threshold) | (probs == probs.max(-1, keepdims=True))


def residual_scores(
    mean: Float[ArrayLike, "*shape"],
    variance: Float[ArrayLike, "..."],
    targets: Float[ArrayLike, "*shape"],
) -> Float[Array, "*shape"]:
    """|target - mean| / √variance: the conformal scores that go with `conformal_intervals`.

    With several outputs, each row's largest score gives intervals that cover all of them at once.
    """
    return _residual_scores(*as_regression(mean, variance, targets))


@rowwise(0, 0, 0)
def _residual_scores(mean: Array, variance: Array, targets: Array) -> Array:
    return jnp.abs(targets - mean) / jnp.sqrt(variance)


def conformal_intervals(
    mean: Float[ArrayLike, "*shape"],
    variance: Float[ArrayLike, "..."],
    threshold: Float[ArrayLike, ""],
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """(lower, upper) = mean ∓ threshold √variance. A constant variance gives a constant width."""
    threshold = as_positive(
        "threshold", as_scalar("threshold", threshold), or_zero=True, finite=False
    )
    return around(*as_gaussian(mean, variance), threshold)
