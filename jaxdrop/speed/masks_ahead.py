"""An update of a tiny net is all overhead, so the masks of all its updates are drawn at once."""

from collections.abc import Callable

import jax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxdrop.models.model import Model, NetModel
from jaxdrop.runner.rows import CELLS
from jaxdrop.runner.streams import count_rows, with_rows

_TINY = 2048


def mask_source(
    model: Model, key: PRNGKeyArray, updates: Int[Array, " batches"], x: PyTree, batch_size: int
) -> Callable[[Model, Array, PyTree], PyTree]:
    """Return `lambda model, i, x: model.training_masks(key, updates[i], x)`, or its equal."""

    def in_turn(model: Model, index: int | Array, x: PyTree) -> PyTree:
        return model.training_masks(key, updates[index], x)

    if not isinstance(model, NetModel):
        return in_turn
    full = with_rows(x, min(batch_size, count_rows(x)))
    learned = any(noise.has_weights for layer in model.net.layers for noise in layer.noises)
    cells = sum(mask.size for mask in jax.eval_shape(lambda: in_turn(model, 0, full)))
    if learned or cells > min(_TINY, CELLS // len(updates)):
        return in_turn
    ahead = jax.vmap(lambda update: model.training_masks(key, update, full))(updates)

    def drawn(model: Model, index: Array, x: PyTree) -> PyTree:
        is_full = count_rows(x) == count_rows(full)
        return [mask[index] for mask in ahead] if is_full else in_turn(model, index, x)

    return drawn
