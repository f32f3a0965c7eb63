"""A loop of updates over rows that are on the device."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.engine.rows import CELLS, count_cells, with_rows
from jaxdrop.nets import forward
from jaxdrop.nets.noise import Noise
from jaxdrop.training.order import epoch_keys
from jaxdrop.training.step import Draws, Part, Recipe, TrainState, update

_TINY = 1024


def run_batches(
    key: PRNGKeyArray, recipe: Recipe, state: TrainState, data: Part, order: Array, done: Any = 0
) -> tuple[TrainState, Array, Array]:
    """Visit the real rows in this order, after `done` earlier batches of the same epoch.

    Also returns the rows' summed loss, and the first batch's mean loss.
    """
    size, steps = min(recipe.batch_size, len(order)), recipe.net.steps(state.params)
    slots, noises = math.ceil(len(order) / size), forward.count_noise(steps)
    numbers = (done * noises + jnp.arange(slots * noises)).reshape(slots, noises)
    keys = jnp.vectorize(jax.random.fold_in)(epoch_keys(key, state.epoch)[1], numbers)

    def draw(keys: PRNGKeyArray) -> list[Array]:
        return recipe.draw(keys, state.params, with_rows(data.x, size))

    # A tiny step is all overhead, so draw the masks of all steps at once.
    cells = count_cells(jax.eval_shape(draw, keys[0]))
    learned = any(isinstance(layer, Noise) and layer.has_weights for layer, _ in steps)
    small = cells <= _TINY or recipe.shared_masks
    ahead = small and cells * slots <= CELLS and not learned
    counts = jnp.clip(data.count - size * jnp.arange(slots), 0, size)

    def visit(index: Any, carry: Any, draws: Draws, length: int) -> tuple[TrainState, Array]:
        places, rows = jnp.arange(length), None if data.rows is None else counts[index]
        # A padded last batch repeats its rows, and the repeats do not count.
        chosen = order[index * size + (places if rows is None else places % rows)]
        x, y = (part.at[chosen].get(mode="promise_in_bounds") for part in data[:2])
        batch = Part(x, y, rows)
        state, loss = update(jax.tree.map(lambda a: a[index], draws), recipe, carry[0], batch)
        return state, carry[1].at[index].set(loss)

    draws = jax.vmap(draw)(keys) if ahead else keys
    whole, left = divmod(len(order), size) if data.rows is None else ((counts > 0).sum(), 0)
    carry = state, jnp.zeros(slots, float)
    carry = jax.lax.fori_loop(0, whole, lambda i, carry: visit(i, carry, draws, size), carry)
    state, losses = visit(whole, carry, keys, left) if left else carry
    return state, (losses * counts).sum(), losses[0]
