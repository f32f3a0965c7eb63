"""One pass over the training data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.keys import plain_key
from jaxdrop.nets import forward
from jaxdrop.nets.net import Net, Params
from jaxdrop.nets.noise import Noise
from jaxdrop.rows import CELLS
from jaxdrop.training.weights import limit_norms, penalty
from jaxdrop.xla import materialize

Loss = Callable[[Array, Array], Array]
Data = tuple[Any, Any]
Draws = PRNGKeyArray | list[Array]  # a key for each noise layer, or the masks themselves

_TINY = 1024
_STATIC = {"static": True}


class TrainState(NamedTuple):
    """All that training needs to carry on: pass it to `train` in place of `params`."""

    params: Params
    optimizer_state: Any
    epoch: Array  # how many are done


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Recipe:
    """How to update a net. A setting that is None costs nothing."""

    net: Net
    l1: Any
    l2: Any
    max_norm: Any
    optimizer: optax.GradientTransformation = field(metadata=_STATIC)
    loss: Loss | None = field(metadata=_STATIC)
    batch_size: int = field(metadata=_STATIC)

    def mean_loss(self, outputs: Array, y: Array) -> Array:
        losses, rows = (self.loss or self.net.head.loss)(outputs, y), len(outputs)
        if rows > 1 and jnp.shape(losses)[:2] == (rows, rows) and outputs.shape[1] != rows:
            raise ValueError(
                f"loss must give one value a row, got shape {losses.shape}: outputs of shape "
                f"{outputs.shape} and y of shape {y.shape} were broadcast against each other"
            )
        return jnp.mean(losses)

    def update(self, grads: Any, state: Any, params: Any, value: Array, value_fn: Any) -> Any:
        extras = {"value": value, "grad": grads, "value_fn": value_fn}  # for line searches
        return optax.with_extra_args_support(self.optimizer).update(grads, state, params, **extras)


def run_epoch(
    key: PRNGKeyArray, recipe: Recipe, state: TrainState, data: Data
) -> tuple[TrainState, Array, Array]:
    """Visit every row once, in random order. Also returns the mean loss and the first batch's."""
    rows = len(data[0])
    size = min(recipe.batch_size, rows)
    full = rows // size
    # The epoch's number picks its key, so a resumed run repeats an uninterrupted one.
    order_key, mask_key = jax.random.split(jax.random.fold_in(plain_key(key), state.epoch))
    order = jax.random.permutation(order_key, rows) if size < rows else jnp.arange(rows)
    steps = recipe.net.steps(state.params)
    keys = jax.random.split(mask_key, (full + 1, forward.count_noise(steps)))

    def step(state: TrainState, batch: tuple[Draws, Array]) -> tuple[TrainState, Array]:
        draws, chosen = batch
        x, y = (part.at[chosen].get(mode="promise_in_bounds") for part in data)
        return _update(draws, recipe, state, x, y, rows)

    def draw(keys: PRNGKeyArray) -> list[Array]:
        return forward.draw_each(keys, steps, data[0][:size])

    # A tiny step is all overhead, so draw the epoch's masks at once, and unroll a long loop.
    cells = sum(mask.size for mask in jax.eval_shape(draw, keys[0]))
    learned = any(isinstance(layer, Noise) and layer.has_weights for layer, _ in steps)
    ahead = cells * full <= CELLS and cells <= _TINY and not learned
    batches = (
        jax.vmap(draw)(keys[:full]) if ahead else keys[:full],
        order[: full * size].reshape(full, -1),
    )
    tiny = sum(leaf.size for leaf in jax.tree.leaves(state.params)) * size <= _TINY
    state, losses = jax.lax.scan(step, state, batches, unroll=4 if tiny and full % 4 == 0 else 1)
    total = losses.sum() * size
    if rows % size:
        state, loss = step(state, (keys[full], order[full * size :]))
        total += loss * (rows % size)
    return state._replace(epoch=state.epoch + 1), total / rows, losses[0]


def _update(
    draws: Draws, recipe: Recipe, state: TrainState, x: Array, y: Array, rows: int
) -> tuple[TrainState, Array]:
    def objective(params: Params) -> tuple[Array, Array]:
        steps = recipe.net.steps(params)
        # Stored, because the backward pass needs them too.
        masks = (
            draws if isinstance(draws, list) else materialize(forward.draw_each(draws, steps, x))
        )
        values = forward.trace(steps, x, masks)
        loss = recipe.mean_loss(values[-1], y)
        of_noise = sum(
            layer.penalty(weights, value.shape)
            for (layer, weights), value in zip(steps, values, strict=False)
            if isinstance(layer, Noise)
        )
        return loss + of_noise / rows + penalty(steps, recipe.l1, recipe.l2), loss

    (value, loss), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
    updates, optimizer_state = recipe.update(
        grads, state.optimizer_state, state.params, value, lambda params: objective(params)[0]
    )
    params: Any = optax.apply_updates(state.params, updates)
    if recipe.max_norm is not None:
        params = limit_norms(recipe.net, params, recipe.max_norm)
    return TrainState(params, optimizer_state, state.epoch), loss
