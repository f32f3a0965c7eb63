"""One update of the parameters, and the mean net's scores on one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

from jaxdrop.checks import AnyArray
from jaxdrop.heads import Head
from jaxdrop.heads.targets import masked_mean, with_ndim
from jaxdrop.models.model import Model
from jaxdrop.training.optimizers import Optimizer
from jaxdrop.training.penalties import limit_norms, weight_penalty

Loss = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class RowLoss:
    """A loss of ours, which looks at each row alone. So unlike a user's, it may see padding."""

    function: Loss

    def __call__(self, outputs: Array, y: Array) -> Array:
        return self.function(outputs, y)


class TrainState(NamedTuple):
    """All that training needs to carry on: pass it to `train` in place of `params`.

    Attributes:
        params: The model's parameters.
        optimizer_state: The optimiser's state.
        epoch: How many epochs are done.
    """

    params: PyTree
    optimizer_state: PyTree
    epoch: AnyArray


class Batch(NamedTuple):
    """Rows to learn from. `where` is False at padding, or None if there is none."""

    x: PyTree
    y: AnyArray
    where: AnyArray | None = None


class Recipe(NamedTuple):
    """How to update a model. A setting that is None costs nothing.

    Attributes:
        model: The model as it is trained, without its parameters.
        optimizer: Turns gradients into updates.
        loss: Takes the place of the head's loss.
        l1: The weight of Σ |w|.
        l2: The weight of Σ w².
        max_norm: The limit on the length of each unit's incoming weights.
        total_rows: The size of the training set, whose rows share the noise layers' penalties.
    """

    model: Model
    optimizer: Optimizer
    loss: Loss | None
    l1: Array | None
    l2: Array | None
    max_norm: Array | None
    total_rows: AnyArray


def update(
    recipe: Recipe, state: TrainState, batch: Batch, draw: Callable[[Model], PyTree]
) -> tuple[TrainState, Float[Array, ""]]:
    """Return the next state, and the batch's mean loss under the masks that `draw` gives."""

    def objective(params: PyTree) -> tuple[Array, Array]:
        model = recipe.model.with_params(params)
        loss = mean_loss(model.head, recipe.loss, model.outputs(batch.x, draw(model)), batch)
        of_noise = model.penalty(batch.x) / recipe.total_rows
        return loss + of_noise + weight_penalty(params, recipe.l1, recipe.l2), loss

    (value, loss), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer_state = recipe.optimizer(
        grads, state.optimizer_state, state.params, value.astype(float), lambda p: objective(p)[0]
    )
    params = optax.apply_updates(state.params, updates)
    params = recipe.model.with_params(state.params).after_update(params)
    if recipe.max_norm is not None:
        params = limit_norms(params, recipe.max_norm)
    return TrainState(params, optimizer_state, state.epoch), loss


def mean_loss(head: Head, loss: Loss | None, outputs: Array, batch: Batch) -> Float[Array, ""]:
    """Return the mean loss over the real places."""
    where = batch.where
    if where is None:
        return masked_mean(_losses(head, loss, outputs, batch.y), None)
    by_output = where.ndim == outputs.ndim
    places = where.any(head.axis) if by_output else where
    # Whatever the model makes of padding, even NaN, must stay out of the gradient.
    real = where if where.shape == outputs.shape else _over_outputs(head, places, outputs)
    outputs = jnp.where(real, outputs, 0)
    if by_output and loss is None:
        return masked_mean(head.loss(outputs, batch.y, where), places)
    losses = _losses(head, loss, outputs, batch.y)
    if losses.shape[: where.ndim] != where.shape:
        raise ValueError(
            f"with where=, loss must give a value for each of its entries, shape {where.shape}, "
            f"got shape {losses.shape}"
        )
    return masked_mean(losses, with_ndim(where, losses.ndim))


def mean_error(head: Head, outputs: Array, batch: Batch) -> Float[Array, ""]:
    """Return the mean of the head's errors over the real targets."""
    where = batch.where
    if where is not None and where.ndim < outputs.ndim:
        where = with_ndim(where, outputs.ndim - 1)[None]
    elif where is not None:
        where = head.arrange(where, outputs.shape)
    return masked_mean(head.errors(outputs, batch.y), where)


def _over_outputs(head: Head, places: Bool[Array, "rows ..."], outputs: Array) -> Array:
    return jnp.expand_dims(with_ndim(places, outputs.ndim - 1), head.axis)


def _losses(head: Head, loss: Loss | None, outputs: Array, y: Array) -> Array:
    losses, rows = jnp.asarray((loss or head.loss)(outputs, y)), len(outputs)
    if rows > 1 and losses.shape[:2] == (rows, rows) and rows not in outputs.shape[1:]:
        raise ValueError(
            f"loss must give one value a row, got shape {losses.shape}: outputs of shape "
            f"{outputs.shape} and y of shape {y.shape} were broadcast against each other"
        )
    return losses
