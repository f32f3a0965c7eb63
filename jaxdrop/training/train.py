"""`train`, which checks its arguments and sets a run going."""

import os
from typing import Any

import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxdrop.checks import check_count, check_key
from jaxdrop.engine.devices import as_mesh, place, takes_mesh
from jaxdrop.engine.rows import count_rows, round_up
from jaxdrop.engine.streams import known_rows
from jaxdrop.engine.xla import is_traced
from jaxdrop.nets.net import Net, Params, check_net
from jaxdrop.training import inputs
from jaxdrop.training.checkpoint import Checkpoint
from jaxdrop.training.feeds import feed
from jaxdrop.training.loop import History, Job, start
from jaxdrop.training.optimizers import Optimizer
from jaxdrop.training.step import Loss, Recipe, TrainState, is_users
from jaxdrop.training.watch import watch

_BATCH_SIZE = 100


class DivergenceError(FloatingPointError):
    """Training blew up. `state` is the last sound one, and `history` ends with the bad epoch."""

    def __init__(self, message: str, state: TrainState, history: History) -> None:
        super().__init__(message)
        self.state, self.history = state, history

    def __reduce__(self) -> tuple[Any, ...]:  # so that it can come back from a worker process
        return type(self), (*self.args, self.state, self.history)


@takes_mesh
def train(
    key: PRNGKeyArray,
    net: Net,
    params: Params | TrainState,
    data: Any,
    *,
    optimizer: optax.GradientTransformation,
    epochs: int,
    batch_size: int | None = None,
    loss: Loss | None = None,
    validation: Any = None,
    l1: Any = 0.0,
    l2: Any = 0.0,
    max_norm: Any = None,
    patience: int | None = None,
    shared_masks: bool = False,
    bfloat16: bool = False,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool | None = None,
) -> tuple[TrainState, History]:
    """Train a net, with a fresh mask for every row.

    Under `sweep`, `jit`, `vmap` and `grad` it is a pure function, whose keys, rates, penalties and
    data may be traced. The history then has NaN for the epochs after a run stops, and a run that
    diverges keeps its last sound state and sets `history.diverged`.

    Args:
        key: Decides the order of the rows and the masks.
        net: The net.
        params: Its parameters, or the state that an earlier call returned. With the same key,
            2 epochs and 2 more give the same weights as 4.
        data: The pair (x, y), which may be memory-mapped and is shuffled in each epoch. Or an
            iterable of such pairs, which is read in its own order in each epoch.
        optimizer: Any optax optimiser.
        epochs: How many passes over the data.
        batch_size: Rows for each update: by default 100, or as many as an iterable's first batch
            has. The last batch of an epoch takes whatever is left.
        loss: `loss(outputs, y)` for a batch, one value a row or their mean. By default, the
            negative log-likelihood under the net's head. With your own, each number of rows and
            each optimiser object compiles anew.
        validation: Data on which the mean net is measured after each epoch.
        l1: Adds l1 * sum |w| to the mean loss.
        l2: Adds l2 * sum w^2 to the mean loss.
        max_norm: After each update, limits the length of each unit's incoming weights.
        patience: Stop after this many epochs without a lower validation loss, and return the
            state that had the lowest.
        shared_masks: Draw one mask for each batch, and multiply only its kept units. Updates of
            a wide net are then quicker but noisier. Before a wide dense layer, a mask of a static
            rate keeps exactly the expected number of units.
        bfloat16: Round the factors of dense layers' products to bfloat16, which is quicker where
            the processor has it. Weights, sums and validation stay in float32.
        mesh: Devices that divide each batch among them.
        checkpoint: A file to save the run in between epochs. If it exists, the same call carries
            on from it, and ends with the weights of a run that was never interrupted.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.

    Raises:
        DivergenceError: The loss or the weights blew up.
    """
    check_key(key)
    check_net(net)
    epochs, mesh = check_count("epochs", epochs), as_mesh(mesh)
    wrapped = Optimizer(optimizer, own_loss=is_users(loss))
    if patience is not None and validation is None:
        raise ValueError(f"patience={patience} needs validation data to stop on")
    if checkpoint is not None and is_traced():
        raise ValueError("checkpoint= cannot be used under sweep, jit, vmap or grad")
    state = inputs.as_state(wrapped, net, params)
    model = net, state.params
    data = inputs.as_data("data", data, *model, loss, epochs + inputs.needs_total(net))
    if validation is not None:
        reads = epochs + (patience is not None)
        validation = inputs.as_data("validation", validation, *model, loss, reads)
    recipe = Recipe(
        net,
        wrapped,
        loss,
        _batch_size(batch_size, data),
        inputs.as_setting("l1", l1, or_zero=True),
        inputs.as_setting("l2", l2, or_zero=True),
        inputs.as_setting("max_norm", max_norm),
        bool(shared_masks),
        bool(bfloat16),
        mesh,
        inputs.count_total(data, net),
    )
    wait = None if patience is None else jnp.asarray(check_count("patience", patience))
    job = Job(key, recipe, wait, validation is not None and inputs.fits_head(validation, *model))
    saver = None if checkpoint is None else Checkpoint(checkpoint, job, state, data, validation)

    job, state = place((job, state), mesh)
    source = feed(job, data, validation)
    run = place(start(state, None if patience is None else source.score(state.params)), mesh)
    records: Any
    if is_traced():
        run, records = source.advance(run, epochs)
    else:
        run, records = watch(source, run, epochs, saver, progress)
    scores = (None, None) if validation is None else records.T[1:]
    history = History(records[:, 0], scores[0], scores[1], run.diverged)
    if not is_traced() and run.diverged:
        raise DivergenceError(
            f"training diverged in epoch {int(run.state.epoch) + 1}, with loss "
            f"{records[-1, 0]:.3g}; lower the learning rate, or scale the data",
            run.result,
            history,
        )
    return run.result, history


def _batch_size(asked: int | None, data: Any) -> int:
    rows = known_rows(data)
    if asked is None:
        asked = count_rows(data.first) if rows is None else _BATCH_SIZE
    return min(check_count("batch_size", asked), round_up(rows or asked))
