"""The pure training loop: epochs, validation, early stopping and the watch for divergence."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxdrop.checks import AnyArray
from jaxdrop.models.model import Model
from jaxdrop.runner.streams import count_rows
from jaxdrop.speed.masks_ahead import mask_source
from jaxdrop.training import shuffle
from jaxdrop.training.batches import Chunk, count_batches, fold_batches
from jaxdrop.training.step import Batch, Recipe, TrainState, mean_error, mean_loss, update

_BLOW_UP = 1e5  # A loss this many times the first batch's has diverged, even if it is finite.


class Settings(NamedTuple):
    """What stays the same from epoch to epoch.

    Attributes:
        key: Decides the order of the rows and the masks.
        recipe: How to update the model.
        batch_size: The rows in one update.
        model: The model as it is validated, without its parameters.
        scoring_size: The rows that are validated at once.
        has_error: Whether the validation targets have the head's own form.
        patience: How many epochs without progress end the run.
        mesh: The devices that divide each batch.
    """

    key: PRNGKeyArray
    recipe: Recipe
    batch_size: int
    model: Model
    scoring_size: int
    has_error: bool
    patience: Array | None
    mesh: Mesh | None


class Run(NamedTuple):
    """A run between two epochs. Its losses are infinite until they are known.

    Attributes:
        state: The latest sound state.
        best: The state with the lowest validation loss, if the run stops early.
        best_loss: That loss.
        first_loss: The loss of the very first batch.
        active: Whether the run goes on.
        diverged: Whether it stopped because it blew up.
    """

    state: TrainState
    best: TrainState | None
    best_loss: AnyArray
    first_loss: AnyArray
    active: AnyArray
    diverged: AnyArray

    @property
    def result(self) -> TrainState:
        return self.state if self.best is None else self.best


class Tally(NamedTuple):
    """Sums over the batches of an epoch so far, each weighted by its real places."""

    loss: AnyArray
    error: AnyArray
    weight: AnyArray
    batches: AnyArray
    first_loss: AnyArray

    @classmethod
    def empty(cls) -> "Tally":
        zero = np.zeros((), jax.dtypes.canonicalize_dtype(float))
        return cls(zero, zero, zero, np.int32(0), zero)

    def add(self, batch: Batch, loss: Array, error: Array | float = 0.0) -> "Tally":
        weight = count_rows(batch) if batch.where is None else batch.where.sum()
        first = jnp.where(self.weight == 0, loss, self.first_loss)
        sums = self.loss + weight * loss, self.error + weight * error, self.weight + weight
        return Tally(*sums, self.batches + 1, first)


def train_on(
    settings: Settings, state: TrainState, tally: Tally, chunk: Chunk
) -> tuple[TrainState, Tally]:
    """Make an update for each batch of the chunk."""
    recipe, size, done = settings.recipe, settings.batch_size, tally.batches
    key = shuffle.epoch_keys(settings.key, state.epoch)[1]
    updates = done + jnp.arange(count_batches(chunk, size))
    masks = mask_source(recipe.model.with_params(state.params), key, updates, chunk.data.x, size)

    def visit(
        number: Array, batch: Batch, carry: tuple[TrainState, Tally]
    ) -> tuple[TrainState, Tally]:
        state, loss = update(recipe, carry[0], batch, lambda model: masks(model, number, batch.x))
        return state, carry[1].add(batch, loss)

    return fold_batches(visit, (state, tally), chunk, size, settings.mesh)


def score_on(settings: Settings, params: PyTree, tally: Tally, chunk: Chunk) -> Tally:
    """Add the mean net's loss and error on the chunk to the tally."""
    model = settings.model.with_params(params)

    def visit(_: Array, batch: Batch, tally: Tally) -> Tally:
        outputs = model.outputs(batch.x)
        loss = mean_loss(model.head, settings.recipe.loss, outputs, batch)
        error = mean_error(model.head, outputs, batch) if settings.has_error else jnp.nan
        return tally.add(batch, loss, jnp.where(jnp.isnan(loss), jnp.nan, error))

    return fold_batches(visit, tally, chunk, settings.scoring_size, settings.mesh)


def start(state: TrainState, scores: Tally | None) -> Run:
    """Begin a run. With validation `scores` it stops early, and must first beat those scores."""
    unknown = np.array(np.inf, jax.dtypes.canonicalize_dtype(float))
    if scores is None:
        return Run(state, None, unknown, unknown, np.True_, np.False_)
    return Run(
        state, state, jnp.fmin(scores.loss / scores.weight, unknown), unknown, np.True_, np.False_
    )


def finish_epoch(
    settings: Settings, run: Run, state: TrainState, trained: Tally, scores: Tally
) -> tuple[Run, Float[Array, "3"]]:
    """Return the run after an epoch that led to `state`, and that epoch's line of the history."""
    loss, first = trained.loss / trained.weight, run.first_loss
    first = jnp.where(jnp.isinf(first), trained.first_loss, first)
    finite = jnp.array([jnp.isfinite(leaf.sum()) for leaf in jax.tree.leaves(state.params)]).all()
    sound = finite & (jnp.abs(loss) < _BLOW_UP * (1 + jnp.abs(first)))
    state = _choose(sound, state._replace(epoch=state.epoch + 1), run.state)
    error = settings.model.head.overall_error(jnp.divide(scores.error, scores.weight))
    record = jnp.array([loss, jnp.divide(scores.loss, scores.weight), error], float)
    best, best_loss, active = run.best, run.best_loss, sound
    if best is not None:
        better = sound & (record[1] < best_loss)
        best, best_loss = _choose(better, (state, record[1]), (best, best_loss))
        active &= state.epoch - best.epoch < settings.patience
    return Run(state, best, best_loss, first, active, ~sound), record


class Stages(NamedTuple):
    """The stages of an epoch, with their settings bound. On the host each is compiled apart."""

    train_on: Callable[[TrainState, Tally, Chunk], tuple[TrainState, Tally]]
    score_on: Callable[[PyTree, Tally, Chunk], Tally]
    finish_epoch: Callable[[Run, TrainState, Tally, Tally], tuple[Run, Array]]

    @classmethod
    def bind(cls, give_settings: Callable[..., Callable[..., PyTree]]) -> "Stages":
        return cls(give_settings(train_on), give_settings(score_on), give_settings(finish_epoch))


def score(stages: Stages, params: PyTree, validation: Iterable[Chunk]) -> Tally:
    return functools.reduce(functools.partial(stages.score_on, params), validation, Tally.empty())


def run_epoch(
    stages: Stages, run: Run, chunks: Iterable[Chunk], validation: Iterable[Chunk]
) -> tuple[Run, Array]:
    state, tally = run.state, Tally.empty()
    for chunk in chunks:
        state, tally = stages.train_on(state, tally, chunk)
    return stages.finish_epoch(run, state, tally, score(stages, state.params, validation))


def run_epochs(
    settings: Settings,
    max_epochs: int,
    run: Run,
    data: Chunk,
    validation: list[Chunk],
    epochs: int | Array,
) -> tuple[Run, Float[Array, "max_epochs 3"]]:
    """Run up to `epochs` epochs on data that is one chunk. The history is NaN after the last."""
    stages = Stages.bind(lambda stage: functools.partial(stage, settings))
    slots, blank = count_rows(data.data), jnp.full((max_epochs, 3), jnp.nan, float)
    rows = slots if data.rows is None else data.rows

    def one_epoch(run: Run) -> tuple[Run, Array]:
        ranks = shuffle.draw_ranks(settings.key, shuffle.count_sorts(slots), slots, run.state.epoch)
        order = shuffle.shuffle(ranks, rows * (rows > settings.batch_size))  # One batch needs none.
        return run_epoch(stages, run, [data._replace(order=order)], validation)

    def unless_stopped(index: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, record = jax.lax.cond(
            carry[0].active, one_epoch, lambda run: (run, blank[0]), carry[0]
        )
        return run, carry[1].at[index].set(record)

    return jax.lax.fori_loop(0, epochs, unless_stopped, (run, blank))


def _choose(condition: Bool[Array, ""], yes: PyTree, no: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
