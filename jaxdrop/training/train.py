"""`train`, which checks its arguments and sets a run going."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import Scalar, check_count, check_key
from jaxdrop.heads import Head
from jaxdrop.models.inputs import as_model
from jaxdrop.models.model import Function, FunctionModel, Model, NetModel
from jaxdrop.nets.net import Net
from jaxdrop.runner.devices import as_mesh, place, takes_mesh
from jaxdrop.runner.programs import is_traced
from jaxdrop.runner.rows import CELLS
from jaxdrop.runner.streams import Batches, first_batch
from jaxdrop.speed.bfloat16 import with_bfloat16
from jaxdrop.speed.shared_masks import SharedKeyFunction, SharedMaskNet
from jaxdrop.training import inputs, loop
from jaxdrop.training.checkpoint import Checkpoint, WatchedLoader, watched
from jaxdrop.training.feed import Feed
from jaxdrop.training.identity import identify
from jaxdrop.training.optimizers import as_optimizer, check_optimizer
from jaxdrop.training.penalties import weight_matrices
from jaxdrop.training.progress import run_with_progress
from jaxdrop.training.step import Loss, Recipe, TrainState

_SCORED_ROWS = 256  # Validation takes few rows at once, so that little work is spent on padding.


class History(NamedTuple):
    """One entry for each epoch. Validation uses the mean net, and is None without validation data.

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


class DivergenceError(FloatingPointError):
    """Training blew up. `state` is the last sound one, and `history` ends with the bad epoch."""

    def __init__(self, message: str, state: TrainState, history: History) -> None:
        super().__init__(message)
        self.state, self.history = state, history

    def __reduce__(self) -> tuple[object, ...]:
        # With this, the error can come back from a worker process.
        return type(self), (*self.args, self.state, self.history)


@takes_mesh
def train(
    key: PRNGKeyArray,
    net: Net | Function,
    params: PyTree | TrainState,
    data: PyTree,
    *,
    optimizer: optax.GradientTransformation,
    epochs: int,
    batch_size: int | None = None,
    loss: Loss | None = None,
    head: Head | None = None,
    where: ArrayLike | None = None,
    validation: PyTree | None = None,
    l1: Scalar = 0.0,
    l2: Scalar = 0.0,
    max_norm: Scalar | None = None,
    patience: int | None = None,
    shared_masks: bool = False,
    bfloat16: bool = False,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool | None = None,
) -> tuple[TrainState, History]:
    """Train a model, with a fresh mask for every row.

    Under `sweep`, `jit`, `vmap` and `grad` it is a pure function, whose keys, rates, penalties and
    data may be traced. The history then has NaN for the epochs after a run stops, and a run that
    diverges keeps its last sound state and sets `history.diverged`.

    Args:
        key: Decides the order of the rows and the masks.
        net: A net, or `fn(key, params, row)` as in `sample_ensemble`.
        params: Its parameters, of which every array of floats is trained. Or the state that an
            earlier call returned: with the same key, 2 epochs and 2 more equal 4.
        data: The pair (x, y), which may be memory-mapped and is shuffled in each epoch. Or an
            iterable of such pairs, which is read in its own order in each epoch. Any pair may
            have its `where` as a third entry.
        optimizer: An optax optimiser.
        epochs: How many passes over the data.
        batch_size: Rows for each update: by default 100, or as many as an iterable's first batch
            has. The last batch of an epoch takes whatever is left.
        loss: `loss(outputs, y)` for a batch, one value a row or their mean. By default, the
            negative log-likelihood under the head. With your own, each number of rows compiles.
        head: What the outputs of `fn` mean, which is `Softmax()` by default.
        where: False where the training data is padding, which then counts for nothing.
        validation: Data on which the mean net is measured after each epoch.
        l1: Adds l1 * Σ |w| to the mean loss, over each entry "w" of the parameters.
        l2: Adds l2 * Σ w² to the mean loss.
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

    Returns:
        The last state, or with `patience` the best one, and the history of the losses.

    Raises:
        DivergenceError: The loss or the weights blew up.
    """
    check_key(key)
    check_optimizer(optimizer)
    epochs, mesh = check_count("epochs", epochs), as_mesh(mesh)
    if patience is not None and validation is None:
        raise ValueError(f"patience={patience} needs validation data to stop on")
    if checkpoint is not None and is_traced():
        raise ValueError("checkpoint= cannot be used under sweep, jit, vmap or grad")
    model = as_model(net, params.params if isinstance(params, TrainState) else params, head)
    model, restore = _trainable_part(model)
    state = inputs.as_state(optimizer, model.params, params)

    checker = inputs.DataChecker(model, loss, key)
    # A noise's penalty needs one more read, to count the rows. Early stopping scores the start too.
    has_penalty = isinstance(model, NetModel) and model.has_penalty
    data = checker.as_data("data", data, reads=epochs + int(has_penalty), where=where)
    if validation is not None:
        reads = epochs + int(patience is not None)
        validation = checker.as_data("validation", validation, reads=reads)
    counts_rows = has_penalty or not isinstance(data, Batches)
    batch_size = inputs.as_batch_size(batch_size, data)

    recipe = Recipe(
        model=_as_trained(model, shared_masks, bfloat16).with_params(None),
        optimizer=as_optimizer(optimizer, state.params, state.optimizer_state),
        loss=loss,
        l1=inputs.as_setting("l1", l1, or_zero=True),
        l2=inputs.as_setting("l2", l2, or_zero=True),
        max_norm=inputs.as_setting("max_norm", max_norm),
        total_rows=inputs.count_real_rows(data) if counts_rows else np.float32(1),
    )
    _check_penalties(recipe, state.params)
    width = checker.footprint(first_batch(data).x).width
    settings = loop.Settings(
        key=key,
        recipe=recipe,
        batch_size=batch_size,
        model=model.with_params(None),
        scoring_size=max(batch_size, min(_SCORED_ROWS, CELLS // width)),
        has_error=validation is not None and checker.fits_head(first_batch(validation)),
        patience=None if patience is None else jnp.asarray(check_count("patience", patience)),
        mesh=mesh,
    )

    saver = None
    if checkpoint is not None:
        identity = identify(settings, (bool(shared_masks), bool(bfloat16)), state, data, validation)
        data, validation = watched(data), watched(validation)
        saver = Checkpoint(
            checkpoint, identity, [d for d in (data, validation) if isinstance(d, WatchedLoader)]
        )
    feed, state = Feed(settings, data, validation), place(state, mesh)
    run = loop.start(state, None if patience is None else feed.score(state.params))
    if is_traced():
        run, records = feed.advance(run, epochs)
    else:
        run, records = run_with_progress(feed, run, epochs, saver, progress)

    result = run.result._replace(params=restore(run.result.params))
    history = History(records[:, 0], records[:, 1], records[:, 2], run.diverged)
    if validation is None:
        history = history._replace(validation_loss=None, validation_error=None)
    if not is_traced() and run.diverged:
        raise DivergenceError(
            f"training diverged in epoch {int(run.state.epoch) + 1}, with loss "
            f"{records[-1, 0]:.3g}; lower the learning rate, or scale the data",
            result,
            history,
        )
    return result, history


def _check_penalties(recipe: Recipe, params: PyTree) -> None:
    is_asked = any(each is not None for each in (recipe.l1, recipe.l2, recipe.max_norm))
    if is_asked and not weight_matrices(params):
        raise ValueError(
            'l1, l2 and max_norm act on the entries "w" of params, and there are none; '
            "use optax.adamw or optax.add_decayed_weights"
        )


def _trainable_part(model: Model) -> tuple[Model, Callable[[PyTree], PyTree]]:
    """Return the model with only its trainable parameters, and a way to put the others back."""
    if not isinstance(model, FunctionModel):
        return model, lambda params: params
    trainable, fixed = inputs.split_trainable(model.params)
    restore = functools.partial(inputs.join_trainable, fixed=fixed)
    return FunctionModel(Partial(_with_fixed, model.fn, fixed), trainable, model.head), restore


def _with_fixed(
    fn: Function, fixed: PyTree, key: PRNGKeyArray | None, params: PyTree, row: PyTree
) -> Array:
    return fn(key, inputs.join_trainable(params, fixed), row)


def _as_trained(model: Model, shared_masks: bool, bfloat16: bool) -> Model:
    """Return the model with the rewrites that make its updates cheaper."""
    model = with_bfloat16(model) if bfloat16 else model
    if not shared_masks:
        return model
    return (SharedMaskNet if isinstance(model, NetModel) else SharedKeyFunction)(*model)  # type: ignore[misc]
