"""One update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.engine.devices import constrain
from jaxdrop.engine.rows import with_rows
from jaxdrop.engine.xla import materialize
from jaxdrop.nets import forward
from jaxdrop.nets.net import Net, Params, Step
from jaxdrop.nets.noise import Noise
from jaxdrop.training import bfloat16, shared_masks
from jaxdrop.training.optimizers import Optimizer
from jaxdrop.training.weights import limit_norms, penalty

Loss = Callable[[Array, Array], Array]
Draws = PRNGKeyArray | list[Array]  # a key for each noise layer, or the masks themselves


@dataclass(frozen=True)
class RowLoss:
    """A loss of ours, which is known to be pure and to look at each row alone."""

    function: Loss

    def __call__(self, outputs: Array, y: Array) -> Array:
        return self.function(outputs, y)


def is_users(loss: Loss | None) -> bool:
    return not (loss is None or isinstance(loss, RowLoss))


class TrainState(NamedTuple):
    """All that training needs to carry on: pass it to `train` in place of `params`."""

    params: Params
    optimizer_state: Any
    epoch: Any  # how many are done


class Part(NamedTuple):
    """Features and targets. If `rows` is not None, only so many are real, and the rest padding."""

    x: Any
    y: Any
    rows: Any = None

    @property
    def count(self) -> Any:  # type: ignore[override]
        return len(self.x) if self.rows is None else self.rows

    def mean(self, values: Array) -> Array:
        """Over the real rows."""
        values = values.astype(jnp.promote_types(values.dtype, jnp.float32))
        if self.rows is None:
            return jnp.mean(values)
        by_row = values.reshape(len(values), -1).mean(1)
        return jnp.where(jnp.arange(len(values)) < self.rows, by_row, 0).sum() / self.rows


class Recipe(NamedTuple):
    """How to update a net. A setting that is None costs nothing."""

    net: Net
    optimizer: Optimizer
    loss: Loss | None
    batch_size: int
    l1: Array | None
    l2: Array | None
    max_norm: Array | None
    shared_masks: bool
    bfloat16: bool
    mesh: Mesh | None
    total: Any  # rows in the training set, which share the noise layers' penalties

    def steps(self, params: Params, x: Any) -> list[Step]:
        """The net as it is trained on batches like `x`."""
        steps = self.net.steps(params)
        if self.shared_masks:
            steps = shared_masks.counted(steps, forward.shapes(steps, x))
        return bfloat16.rounded(steps) if self.bfloat16 else steps

    def draw(self, keys: PRNGKeyArray, params: Params, x: Any) -> list[Array]:
        x = with_rows(x, 1) if self.shared_masks else x
        return forward.draw_each(keys, self.steps(params, x), x)

    def losses(self, outputs: Array, y: Array) -> Array:
        losses, rows = (self.loss or self.net.head.loss)(outputs, y), len(outputs)
        if rows > 1 and jnp.shape(losses)[:2] == (rows, rows) and outputs.shape[1] != rows:
            raise ValueError(
                f"loss must give one value a row, got shape {losses.shape}: outputs of shape "
                f"{outputs.shape} and y of shape {y.shape} were broadcast against each other"
            )
        return jnp.asarray(losses)


def update(
    draws: Draws, recipe: Recipe, state: TrainState, batch: Part
) -> tuple[TrainState, Array]:
    """The next state, and the batch's mean loss."""
    x, y = constrain((batch.x, batch.y), recipe.mesh, axis=0)

    def objective(params: Params) -> tuple[Array, Array]:
        # Stored, because the backward pass needs them too.
        masks = draws if isinstance(draws, list) else materialize(recipe.draw(draws, params, x))
        steps, masks = shared_masks.narrowed(recipe.steps(params, x), masks)
        values = forward.trace(steps, x, masks)
        loss = batch.mean(recipe.losses(values[-1], y))
        of_noise = sum(
            layer.penalty(weights, value.shape)
            for (layer, weights), value in zip(steps, values, strict=False)
            if isinstance(layer, Noise)
        )
        of_weights = penalty(recipe.net.steps(params), recipe.l1, recipe.l2)
        return loss + of_noise / recipe.total + of_weights, loss

    (value, loss), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer_state = recipe.optimizer.update(
        grads, state.optimizer_state, state.params, value, lambda params: objective(params)[0]
    )
    params: Any = optax.apply_updates(state.params, updates)
    if recipe.max_norm is not None:
        params = limit_norms(recipe.net, params, recipe.max_norm)
    return constrain((TrainState(params, optimizer_state, state.epoch), loss), recipe.mesh)
