"""The pure training loop: epochs, validation, early stopping and the watch for divergence."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdrop.checks import as_batch, as_rows, check_count, check_key, check_positive
from jaxdrop.nets import forward
from jaxdrop.nets.heads import Softmax
from jaxdrop.nets.net import Net, Params, check_net
from jaxdrop.rows import CELLS, even_chunk, map_rows
from jaxdrop.training.epoch import Data, Loss, Recipe, TrainState, run_epoch

_BLOW_UP = 1e5  # a loss this many times the first batch's has diverged, though it is finite


class History(NamedTuple):
    """One entry an epoch. Validation uses the mean net, and is None without validation data.

    Attributes:
        loss: The mean over the epoch's cases, under their masks and without penalties.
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
    """A run between two epochs."""

    state: TrainState
    best: TrainState | None  # by validation loss, if it stops early
    best_loss: Array
    first_loss: Array
    active: Array
    diverged: Array

    @property
    def result(self) -> TrainState:
        return self.state if self.best is None else self.best


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Job:
    """Everything about a run that stays the same from epoch to epoch."""

    key: PRNGKeyArray
    recipe: Recipe
    data: Data
    validation: Data | None
    patience: Any
    has_error: bool = field(metadata={"static": True})


def fit(
    key: PRNGKeyArray,
    net: Net,
    params: Params | TrainState,
    data: Data,
    *,
    epochs: int,
    **options: Any,
) -> tuple[TrainState, History]:
    """`train` as a pure function, to put under `jit`, `vmap` and `grad`.

    It has the options of `train`, except `checkpoint` and `progress`.
    Keys, rates, learning rates, penalties and data may all be traced, so a sweep compiles once.
    The history has NaN for the epochs after a run stops. One that diverges keeps its last sound
    state and sets `history.diverged`.

    >>> import jaxdrop as jd
    >>> key, x, y = jax.random.key(0), jnp.eye(4), jnp.arange(4)
    >>> def final_loss(rate, learning_rate):
    ...     net = jd.mlp((16,), 4, rate=rate)
    ...     options = dict(optimizer=optax.adam(learning_rate), epochs=5, batch_size=2)
    ...     return fit(key, net, jd.init(key, net, x), (x, y), **options)[1].loss[-1]
    >>> jax.jit(jax.vmap(final_loss))(jnp.array([0.1, 0.5]), jnp.array([0.1, 0.01])).shape
    (2,)
    """
    epochs = check_count("epochs", epochs)
    job, state = prepare(key, net, params, data, **options)
    run, records = advance(job, start(job, state), epochs, epochs)
    return run.result, as_history(job, records, run.diverged)


def prepare(
    key: PRNGKeyArray,
    net: Net,
    params: Params | TrainState,
    data: Data,
    *,
    optimizer: optax.GradientTransformation,
    batch_size: int = 100,
    loss: Loss | None = None,
    validation: Data | None = None,
    l1: Any = 0.0,
    l2: Any = 0.0,
    max_norm: Any = None,
    patience: int | None = None,
) -> tuple[Job, TrainState]:
    """Check the arguments of `train` or `fit`."""
    check_key(key)
    check_net(net)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax one, like optax.adam(1e-3), got {optimizer!r}"
        )
    if patience is not None and validation is None:
        raise ValueError(f"patience={patience} needs validation data to stop on")
    if max_norm is not None:
        check_positive("max_norm", max_norm)
    patience = None if patience is None else check_count("patience", patience)
    penalties = _as_penalty("l1", l1), _as_penalty("l2", l2)
    recipe = Recipe(
        net, *penalties, max_norm, optimizer, loss, check_count("batch_size", batch_size)
    )
    state = params if isinstance(params, TrainState) else None
    weights = params if state is None else state.params
    data, has_error = _as_data("data", recipe, weights, data)
    if validation is not None:
        validation, has_error = _as_data("validation", recipe, weights, validation)
    job = Job(key, recipe, data, validation, patience, has_error)
    if state is None:
        return job, _new_state(recipe, weights)
    if len({jax.tree.structure(s) for s in (state, _new_state.eval_shape(recipe, weights))}) > 1:
        raise ValueError("params is the state of another kind of optimizer; pass state.params")
    return job, state


def _as_penalty(name: str, value: Any) -> Any:
    check_positive(name, value, or_zero=True)
    return None if isinstance(value, int | float) and value == 0 else value


def _as_data(name: str, recipe: Recipe, params: Params, data: Any) -> tuple[Data, bool]:
    """The checked pair, and whether its targets have the head's own form."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"{name} must be a pair (x, y), got {type(data).__name__}")
    prefix, head = "" if name == "data" else f"{name} ", recipe.net.head
    x, y = as_batch(f"{prefix}x", data[0]), as_rows(f"{prefix}y", data[1])
    if len(x) != len(y):
        raise ValueError(f"{prefix}x and y must have equally many rows, got {len(x)} and {len(y)}")
    shape = _outputs.eval_shape(recipe.net, params, x).shape
    if isinstance(head, Softmax):
        usual = shape[-1] > 1 and y.shape == shape[:-1] and jnp.issubdtype(y.dtype, jnp.integer)
    else:
        usual = y.size * head.width(1) == math.prod(shape)
    if usual or recipe.loss is None:
        checked = head.targets(f"{prefix}y", y, shape)
        y = checked if recipe.loss is None else y  # a custom loss gets y as it was given
    return (jnp.asarray(x), jnp.asarray(y)), usual


@jax.jit
def _new_state(recipe: Recipe, params: Params) -> TrainState:
    return TrainState(tuple(params), recipe.optimizer.init(tuple(params)), jnp.int32(0))


@jax.jit
def _outputs(net: Net, params: Params, x: Array) -> Array:
    steps = net.steps(params)
    chunk = even_chunk(len(x), CELLS // max(map(math.prod, forward.shapes(steps, x[:1]))))
    return map_rows(lambda rows: forward.run(steps, rows), x, chunk, axis=0)


def _validate(job: Job, params: Params) -> list[Array | float]:
    if job.validation is None:
        return [jnp.nan, jnp.nan]
    (x, y), net = job.validation, job.recipe.net
    outputs = _outputs(net, params, x)
    return [
        job.recipe.mean_loss(outputs, y),
        net.head.error(outputs, y) if job.has_error else jnp.nan,
    ]


@jax.jit
def start(job: Job, state: TrainState) -> Run:
    unset = jnp.asarray(jnp.nan, float)
    if job.patience is None:
        return Run(state, None, unset, unset, jnp.bool(True), jnp.bool(False))
    # The weights it starts from are the ones to beat, so carrying on can never make things worse.
    loss = jnp.asarray(_validate(job, state.params)[0], float)
    return Run(state, state, loss, unset, jnp.bool(True), jnp.bool(False))


def advance(job: Job, run: Run, epochs: int | Array, slots: int) -> tuple[Run, Array]:
    """Run up to `epochs` <= `slots` epochs. Returns their records, and NaN in the other slots."""
    blank = jnp.full((slots, 3), jnp.nan, float)

    def one_epoch(index: Array, carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, records = carry
        run, record = jax.lax.cond(run.active, lambda: _next(job, run), lambda: (run, blank[0]))
        return run, records.at[index].set(record)

    return jax.lax.fori_loop(0, epochs, one_epoch, (run, blank))


def _next(job: Job, run: Run) -> tuple[Run, Array]:
    state, loss, first = run_epoch(job.key, job.recipe, run.state, job.data)
    first = jnp.where(jnp.isnan(run.first_loss), first, run.first_loss)
    finite = jnp.stack([jnp.isfinite(leaf.sum()) for leaf in jax.tree.leaves(state.params)]).all()
    sound = finite & (jnp.abs(loss) < _BLOW_UP * (1 + jnp.abs(first)))
    state = _choose(sound, state, run.state)
    record = jnp.array([loss, *_validate(job, state.params)], float)
    best, best_loss, active = run.best, run.best_loss, sound
    if best is not None:
        better = sound & (record[1] < jnp.nan_to_num(best_loss, nan=jnp.inf))
        best, best_loss = _choose(better, (state, record[1]), (best, best_loss))
        active &= state.epoch - best.epoch < job.patience
    return Run(state, best, best_loss, first, active, ~sound), record


def _choose(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def as_history(job: Job, records: Any, diverged: Array) -> History:
    loss, *validation = records.T
    validation_loss, error = (None, None) if job.validation is None else validation
    return History(loss, validation_loss, error, diverged)
