"""Sample in stages, and stop each row once its standard error is small enough."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from jaxdrop.ensemble.blocks import Sampling, block_summarizer
from jaxdrop.ensemble.jackknife import standard_error
from jaxdrop.ensemble.result import Blocks, Ensemble, from_summary
from jaxdrop.ensemble.summary import Summary, merge, places_last, pool, rows_first
from jaxdrop.heads.targets import Targets
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.model import Model
from jaxdrop.runner.devices import divide_members
from jaxdrop.runner.streams import count_rows, take_rows

STAGE = 128  # The error is looked at after every so many members.
_PIECE = 256  # Few rows are sampled together, so that little is spent on rows that have stopped.


class _Progress(NamedTuple):
    """Where each row stands. All arrays have the rows first."""

    blocks: Summary
    stages: Int[Array, " rows"]
    variances: Array  # This is the sum over the stages of each one's squared error.
    stderr: Array
    active: Bool[Array, " rows"]


def sample_until(
    key: PRNGKeyArray,
    model: Model,
    footprint: Footprint,
    sampling: Sampling,
    tolerance: Array,
    most_stages: int,
    x: PyTree,
    targets: Targets | None,
) -> Ensemble:
    """Draw the blocks again and again, for the rows whose errors are above the tolerance."""
    rows, sizes = count_rows(x), sampling.sizes
    pieces = math.ceil(rows / _PIECE)
    piece = math.ceil(rows / pieces)
    places = model.head.places((piece, *footprint.shape))
    # Near 0 or 1, a rare member can move a probability by 1 / members before it has been seen.
    # So the number of members must bring that below the tolerance too.
    least = 1 / tolerance if model.head.has_labels else 0

    def error_of(blocks: Summary) -> Array:
        between = pool(Summary(blocks.mean).as_groups(), sizes, axis=-2).between_groups
        return rows_first(standard_error(between, sizes), places)

    @jax.jit
    def sample_stage(stage: Array, chosen: Array) -> Summary:
        data = take_rows((x, targets), jnp.minimum(chosen, rows - 1))
        summarize = block_summarizer(
            jax.random.fold_in(key, stage), model, footprint, sampling, *data
        )
        return divide_members(summarize, sampling.devices, -2, jnp.arange(len(sizes)), sizes)

    def advance(stage: Array, chosen: Array, progress: _Progress) -> _Progress:
        old, new = take_rows(progress, chosen), sample_stage(stage, chosen)
        weights = jnp.ones_like(sizes)
        blocks = merge(places_last(old.blocks, places), stage * weights, new, weights)
        variances = old.variances + error_of(new) ** 2
        # The stages' own errors are steadier than the blocks', which can agree by chance.
        stderr = jnp.maximum(error_of(blocks), jnp.sqrt(variances) / (stage + 1))
        too_few = (stage == 0) | ((stage + 1) * sizes.sum() < least)
        active = too_few | (stderr.reshape(piece, -1).max(1) > tolerance)
        updated = _Progress(rows_first(blocks, places), old.stages + 1, variances, stderr, active)
        return jax.tree.map(lambda whole, part: whole.at[chosen].set(part), progress, updated)

    def run_stage(state: tuple[Array, _Progress]) -> tuple[Array, _Progress]:
        stage, progress = state
        # The queue is padded with a row that is out of bounds, where JAX drops all writes.
        queue = jnp.flatnonzero(progress.active, size=pieces * piece, fill_value=rows)
        queue, needed = queue.reshape(pieces, piece), -(-progress.active.sum() // piece)
        return stage + 1, jax.lax.fori_loop(
            0, needed, lambda i, p: advance(stage, queue[i], p), progress
        )

    like = jax.eval_shape(lambda: rows_first(sample_stage(jnp.int32(0), jnp.arange(piece)), places))
    blocks = jax.tree.map(lambda part: jnp.zeros((rows, *part.shape[1:]), part.dtype), like)
    zeros = blocks.mean[..., 0]
    start = _Progress(blocks, jnp.zeros(rows, jnp.int32), zeros, zeros, jnp.ones(rows, bool))
    _, end = jax.lax.while_loop(
        lambda state: (state[0] < most_stages) & state[1].active.any(),
        run_stage,
        (jnp.int32(0), start),
    )
    every_place = (rows, *places[1:])
    total = pool(places_last(end.blocks, every_place), sizes, axis=-2)
    total = jax.tree.map(lambda part: part + 0 * tolerance, total)  # A bad tolerance is NaN.
    ensemble = from_summary(model.head, total, every_place, end.stages * sizes.sum())
    kept = Blocks(end.blocks if sampling.keep_blocks else None, ())
    return dataclasses.replace(ensemble, stderr=end.stderr + 0 * tolerance, blocks=kept)
