"""These functions turn any score, such as an ensemble's `mutual_information`, into a batch."""

from collections.abc import Callable
from typing import NamedTuple, SupportsIndex

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdrop.checks import check_count, is_concrete
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    at_least,
    in_namespace,
    keeps_jax_arrays,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.classification import SMALLEST_FLOAT32
from jaxdrop.metrics.draws import uniforms
from jaxdrop.metrics.validation import as_finite, as_mask, as_scalar, checked, with_axes

# This gives each row a priority, which never falls as the row's score rises.
Priority = Callable[[Array], Array]
# No two Gumbel numbers made from `uniforms` differ by this much.
NOISE_RANGE = 20


class Batch(NamedTuple):
    """These are distinct rows of a pool, in the order in which they were picked.

    Attributes:
        indices: The rows. Under `jit`, a pick that cannot be made has the pool's length as its
            index, which is out of range, and the score NaN.
        scores: The score of each pick. Information is in nats.
    """

    indices: Int[Array, " size"]
    scores: Float[Array, " size"]


@keeps_jax_arrays
def top_batch(scores: ArrayInput, size: SupportsIndex, *, where: ArrayInput | None = None) -> Batch:
    """Pick the `size` rows of highest score. A tie goes to the earlier row.

    Args:
        scores: One score for each row of the pool.
        size: How many rows to pick.
        where: A row for which this is False is never picked.

    Returns:
        The `Batch` of rows and their scores.

    >>> top_batch([0.1, 0.7, 0.4], 2).indices.tolist()
    [1, 2]
    """
    return pick(*_as_scores(scores, where), size)


@keeps_jax_arrays
def power_batch(
    key: jax.typing.ArrayLike,
    scores: ArrayInput,
    size: SupportsIndex,
    power: ArrayInput = 1.0,
    *,
    where: ArrayInput | None = None,
) -> Batch:
    """Draw rows without replacement, each with a probability in proportion to score^power.

    These are the top rows by power × log(score) + Gumbel noise (Kirsch et al., 2023). The noise
    spreads a batch over the pool, where the top scores would give near copies.

    Args:
        key: It chooses the rows.
        scores: One score of at least 0 for each row. Rows that score 0 come last, in random order.
        size: How many rows to pick.
        power: 0 picks uniformly, and a large one picks as `top_batch` does.
        where: A row for which this is False is never picked.

    Returns:
        The `Batch` of rows and their scores, without the noise.

    >>> sorted(power_batch(jax.random.key(0), [0.0, 0.7, 0.0, 0.4], 2).indices.tolist())
    [1, 3]
    """
    scores, free = _as_scores(scores, where)
    scores = checked("scores", scores, scores >= 0, "at least 0")
    return pick(scores, free, size, power_priority(key, power, free))


@keeps_jax_arrays
def pooled_scores(
    scores: ArrayInput, pooling: str = "mean", *, where: ArrayInput | None = None
) -> Float[Array, " rows"]:
    """Pool the scores of each row's tokens, pixels or labels into one score.

    Args:
        scores: The scores, with rows on axis 0. All the other axes are pooled.
        pooling: "mean", "sum" or "max". A sum favours long rows, and a maximum one unsure place.
        where: False marks a place as padding.

    Returns:
        One score for each row. A row that is all padding gets 0.

    >>> pooled_scores([[1, 3], [4, 9]], where=[[True, True], [True, False]]).tolist()
    [2.0, 4.0]
    """
    scores = with_axes("scores", scores, "rows")
    mask = as_mask(where, scores.shape)
    return pool_places(as_finite("scores", scores, mask), mask, pooling)


def pool_places(scores: Array, where: Mask, pooling: str) -> Float[Array, " rows"]:
    """Compute `pooled_scores` of scores that are already checked."""
    if pooling not in ("mean", "sum", "max"):
        raise ValueError(f"pooling must be 'mean', 'sum' or 'max', got {pooling!r}")
    xp = namespace(scores, where)
    scores = in_namespace(xp, scores).reshape(len(scores), -1)
    real = np.ones(scores.shape, bool) if where is None else where.reshape(scores.shape)
    if pooling == "max":
        largest = masked(masked(scores, real, -np.inf).max(1), real.sum(1) > 0, 0)
        return nan_unless(~xp.isnan(scores).any(1), largest)
    total = masked(scores, real, 0).sum(1)
    return total if pooling == "sum" else total / xp.maximum(real.sum(1), 1)


def _as_scores(
    scores: ArrayInput, where: ArrayInput | None
) -> tuple[Float[Array, " rows"], Bool[Array, " rows"]]:
    scores = with_axes("scores", scores, "rows")
    if scores.size != len(scores):
        raise ValueError(
            f"scores must have one score for each row, got shape {scores.shape}; for tokens, "
            "pixels or labels, take their `pooled_scores` first"
        )
    mask = as_mask(where, scores.shape)
    return as_finite("scores", scores, mask).ravel(), free_rows(mask, len(scores))


def free_rows(where: Mask, rows: int) -> Bool[Array, " rows"]:
    """Return which rows have a place that is not padding."""
    return np.ones(rows, bool) if where is None else where.reshape(rows, -1).sum(1) > 0


def as_size(size: SupportsIndex, free: Bool[Array, " rows"]) -> int:
    """Return the size of a batch, if the pool has that many rows."""
    size, rows = check_count("size", size), int(free.sum()) if is_concrete(free) else free.size
    if size > rows:
        raise ValueError(f"size must be at most the pool's {rows} rows, got {size}")
    return size


def by_score(scores: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """Give each row its own score as its priority."""
    return scores


def power_priority(
    key: jax.typing.ArrayLike, power: ArrayInput, free: Bool[Array, " rows"]
) -> Priority:
    """Return the priority of `power_batch`, whose noise is drawn once."""
    exponent = as_finite("power", as_scalar("power", power))
    exponent = checked("power", exponent, exponent >= 0, "at least 0")
    draws = uniforms(key, len(free))
    # The free rows take the draws in order, so that padding changes no pick.
    draws = namespace(draws, free).asarray(draws)[free.cumsum() - 1]

    def priority(scores: Array) -> Array:
        xp = namespace(scores, exponent, draws)
        noisy = exponent * xp.log(at_least(scores, SMALLEST_FLOAT32)) - xp.log(-xp.log(draws))
        # The floor alone would let the noise lift a score of 0 above others at a small power.
        return xp.where((scores <= 0) & (exponent > 0), noisy - NOISE_RANGE, noisy)

    return priority


def pick(
    scores: Float[Array, " rows"],
    free: Bool[Array, " rows"],
    size: SupportsIndex,
    priority: Priority = by_score,
) -> Batch:
    """Return the free rows of the highest priority."""
    priorities = masked(priority(in_namespace(namespace(scores), scores)), free, -np.inf)
    xp = namespace(priorities)
    indices = xp.argsort(-priorities, stable=True)[: as_size(size, free)]
    valid = xp.asarray(free)[indices] & ~xp.isnan(priorities).any()
    return as_batch(indices, in_namespace(xp, scores)[indices], valid, len(free))


def as_batch(
    indices: Int[Array, " size"], scores: Float[Array, " size"], valid: Array, rows: int
) -> Batch:
    """Return the picks, and mark those that could not be made under `jit`."""
    return Batch(masked(indices, valid, rows), nan_unless(valid, scores))
