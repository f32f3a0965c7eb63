"""Sample in stages, and stop each row once its standard error is small enough."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.engine.rows import count_rows, even_chunk
from jaxdrop.ensemble.blocks import Sampler, Sampling
from jaxdrop.ensemble.models import Model
from jaxdrop.ensemble.result import Ensemble, from_blocks, standard_error
from jaxdrop.ensemble.summary import Summary, merge
from jaxdrop.nets.heads import Softmax

STAGE = 128  # members between two looks at the error
_CHUNK = 256  # rows: small, so that little work is spent on rows that have stopped


class _Progress(NamedTuple):
    summary: Summary
    stages: Array  # finished by each row
    variance: Array  # of one stage's mean, summed over the stages
    error: Array
    active: Array


def sample_until(
    key: PRNGKeyArray, model: Model, x: Any, y: Array | None, sampling: Sampling
) -> tuple[Ensemble, Summary]:
    """The ensemble, and the summaries of its blocks."""
    rows, sizes, tolerance = count_rows(x), sampling.counts, jnp.asarray(sampling.tolerance)
    plan = model.plan(x, even_chunk(rows, _CHUNK))
    sampler = Sampler(plan, model.head, sampling)
    # Near 0 or 1, a rare member can move a probability by 1 / members without having been seen
    # in the spread so far. So the count must also bring that below the tolerance.
    least = 1 / tolerance if isinstance(model.head, Softmax) else 0

    @jax.jit
    def sample(stage: Array, chosen: Array) -> Summary:
        data = jax.tree.map(lambda part: part.at[chosen].get(mode="clip"), (x, y))
        return sampler(jax.random.fold_in(key, stage), data)

    def advance(stage: Array, chosen: Array, progress: _Progress) -> _Progress:
        new = sample(stage, chosen)
        old = {name: part[:, :, chosen] for name, part in progress.summary.items()}
        summary = merge(old, stage * 1.0, new, jnp.ones(()))
        variance = progress.variance[:, chosen] + standard_error(new["mean"], sizes) ** 2
        # The stages' own spreads give a steadier error than the blocks', which keeps rows from
        # stopping just when the blocks happen to agree.
        error = jnp.maximum(
            standard_error(summary["mean"], sizes), jnp.sqrt(variance) / (stage + 1)
        )
        worst = jnp.moveaxis(error, 1, 0).reshape(len(chosen), -1).max(1)
        active = (worst > tolerance) | ((stage + 1) * sizes.sum() < least) | (stage == 0)
        return _Progress(
            {
                name: part.at[:, :, chosen].set(summary[name])
                for name, part in progress.summary.items()
            },
            progress.stages.at[chosen].add(1),
            progress.variance.at[:, chosen].set(variance),
            progress.error.at[:, chosen].set(error),
            progress.active.at[chosen].set(active),
        )

    def run_stage(state: tuple[Array, _Progress]) -> tuple[Array, _Progress]:
        stage, progress = state
        # Active rows come first. The padding lies out of bounds, where JAX drops all writes.
        padded = math.ceil(rows / plan.chunk) * plan.chunk
        queue = jnp.flatnonzero(progress.active, size=padded, fill_value=rows).reshape(
            -1, plan.chunk
        )
        chunks = (progress.active.sum() + plan.chunk - 1) // plan.chunk
        return stage + 1, jax.lax.fori_loop(
            0, chunks, lambda i, p: advance(stage, queue[i], p), progress
        )

    shapes = sample.eval_shape(jnp.int32(0), jnp.arange(plan.chunk))
    empty = {
        name: jnp.zeros((*s.shape[:2], rows, *s.shape[3:]), s.dtype) for name, s in shapes.items()
    }
    zeros = empty["mean"][:, 0]
    start = _Progress(empty, jnp.zeros(rows, jnp.int32), zeros, zeros, jnp.ones(rows, bool))
    _, progress = jax.lax.while_loop(
        lambda state: (state[0] < sampling.stages) & state[1].active.any(),
        run_stage,
        (jnp.int32(0), start),
    )
    result = from_blocks(progress.summary, jnp.asarray(sizes), progress.stages * sizes.sum())
    return dataclasses.replace(result, stderr=jnp.moveaxis(progress.error, 0, -1)), progress.summary
