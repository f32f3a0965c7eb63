"""The pure training loop: epochs, validation, early stopping and the watch for divergence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdrop.engine.costs import footprint
from jaxdrop.engine.devices import constrain
from jaxdrop.engine.rows import CELLS, even_chunk, map_rows
from jaxdrop.engine.xla import kernel
from jaxdrop.nets.forward import mean_outputs
from jaxdrop.nets.net import Params
from jaxdrop.training.epoch import run_batches
from jaxdrop.training.order import shuffled
from jaxdrop.training.step import Part, Recipe, TrainState

_BLOW_UP = 1e5  # a loss this many times the first batch's has diverged, though it is finite
_PADDED_CHUNK = 256  # rows: small, so that little work is spent on padding


class History(NamedTuple):
    """One entry an epoch. Validation uses the mean net, and is None without validation data.

    Attributes:
        loss: The mean over the epoch's rows, under their masks and without penalties.
        validation_loss: The same loss on the validation data.
        validation_error: The share of wrong labels, or the root mean squared error. It is NaN
            if a custom loss takes targets of another form than the head's.
        diverged: Whether the run stopped because it blew up.
    """

    loss: Float[Array, " epochs"]
    validation_loss: Float[Array, " epochs"] | None
    validation_error: Float[Array, " epochs"] | None
    diverged: Bool[Array, ""]


class Run(NamedTuple):
    """A run between two epochs. Its losses are infinite until they are known."""

    state: TrainState
    best: TrainState | None  # by validation loss, if it stops early
    best_loss: Any
    first_loss: Any
    active: Any
    diverged: Any

    @property
    def result(self) -> TrainState:
        return self.state if self.best is None else self.best


class Job(NamedTuple):
    """The settings that stay the same from epoch to epoch."""

    key: PRNGKeyArray
    recipe: Recipe
    patience: Array | None
    has_error: bool  # whether the validation targets have the head's own form


@kernel
def score(job: Job, params: Params, validation: Part) -> Array:
    """The mean net's mean loss and mean error on these rows."""
    (x, y, rows), net = validation, job.recipe.net
    most = CELLS // footprint(mean_outputs, x, net, params).width
    chunk = even_chunk(len(x), most if rows is None else min(most, _PADDED_CHUNK))

    def predict(x: Array) -> Array:
        return mean_outputs(constrain(x, job.recipe.mesh, axis=0), net, params)

    outputs = map_rows(predict, x, chunk, axis=0, needed=rows)
    error = validation.mean(net.head.errors(outputs, y)) if job.has_error else jnp.nan
    scores = jnp.array([validation.mean(job.recipe.losses(outputs, y)), error], float)
    return constrain(scores, job.recipe.mesh)


def start(state: TrainState, scores: Array | None) -> Run:
    """With validation `scores`, the run stops early. The weights that it starts from are then the
    ones to beat, so carrying on can never make things worse."""
    unknown = np.array(np.inf, jax.dtypes.canonicalize_dtype(float))
    best, loss = (None, unknown) if scores is None else (state, jnp.fmin(scores[0], unknown))
    return Run(state, best, loss, unknown, np.True_, np.False_)


@kernel
def finish_epoch(
    job: Job, run: Run, state: TrainState, loss: Array, first: Array, scores: Array | None
) -> tuple[Run, Array]:
    """The run after an epoch that led to `state`, and that epoch's line of the history."""
    first = jnp.where(jnp.isinf(run.first_loss), first, run.first_loss)
    finite = jnp.stack([jnp.isfinite(leaf.sum()) for leaf in jax.tree.leaves(state.params)]).all()
    sound = finite & (jnp.abs(loss) < _BLOW_UP * (1 + jnp.abs(first)))
    state = _choose(sound, state._replace(epoch=state.epoch + 1), run.state)
    held_out, error = (jnp.nan, jnp.nan) if scores is None else scores
    record = jnp.array([loss, held_out, job.recipe.net.head.overall_error(error)], float)
    best, best_loss, active = run.best, run.best_loss, sound
    if best is not None:
        better = sound & (record[1] < best_loss)
        best, best_loss = _choose(better, (state, record[1]), (best, best_loss))
        active &= state.epoch - best.epoch < job.patience
    return constrain((Run(state, best, best_loss, first, active, ~sound), record), job.recipe.mesh)


@kernel
def run_epochs(
    job: Job, run: Run, data: Part, validation: Part | None, epochs: int | Array, slots: int
) -> tuple[Run, Array]:
    """Run up to `epochs` <= `slots` epochs. Returns their records, and NaN in the other slots."""
    blank = jnp.full((slots, 3), jnp.nan, float)

    def run_epoch(run: Run) -> tuple[Run, Array]:
        unshuffled = data.count <= job.recipe.batch_size  # a single batch needs no order
        order = shuffled(job.key, run.state.epoch, len(data.x), ~jnp.bool(unshuffled) * data.count)
        state, total, first = run_batches(job.key, job.recipe, run.state, data, order)
        scores = None if validation is None else score(job, state.params, validation)
        return finish_epoch(job, run, state, total / data.count, first, scores)

    def unless_stopped(index: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, records = carry
        run, record = jax.lax.cond(run.active, run_epoch, lambda run: (run, blank[0]), run)
        return run, records.at[index].set(record)

    return constrain(jax.lax.fori_loop(0, epochs, unless_stopped, (run, blank)), job.recipe.mesh)


def _choose(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
