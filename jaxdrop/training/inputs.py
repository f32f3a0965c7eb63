"""What `train` is given, checked."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import (
    AnyArray,
    Scalar,
    Shape,
    as_array,
    as_rows,
    check_count,
    check_positive,
    is_concrete,
)
from jaxdrop.heads.targets import as_targets, as_where, fill
from jaxdrop.keys import plain_key
from jaxdrop.models.footprint import Footprint, check_outputs, find_footprint
from jaxdrop.models.inputs import as_batch
from jaxdrop.models.model import Model, NetModel
from jaxdrop.runner import streams
from jaxdrop.runner.compiling import compiled
from jaxdrop.runner.programs import is_array
from jaxdrop.runner.rows import round_up
from jaxdrop.runner.streams import Batches
from jaxdrop.training.step import Batch, Loss, TrainState

_BATCH_SIZE = 100


class DataChecker:
    """Checks pairs (x, y) and triples (x, y, where) against a model and its loss."""

    def __init__(self, model: Model, loss: Loss | None, key: PRNGKeyArray) -> None:
        self.model, self.loss = model, loss
        self.footprints: dict[tuple[Shape, ...], Footprint] = {}
        # A function need not have a mean net, unless it is validated.
        self.masks = None if isinstance(model, NetModel) else plain_key(key)

    def footprint(self, x: PyTree) -> Footprint:
        shapes = streams.row_shapes(x)
        if shapes not in self.footprints:
            self.footprints[shapes] = find_footprint(self.model, x, self.masks)
        return self.footprints[shapes]

    def fits_head(self, batch: Batch) -> bool:
        """Return whether the targets have the head's form, which a custom loss need not."""
        return self.model.head.fits(batch.y, self._shape(batch.x))

    def as_data(
        self, name: str, data: PyTree, reads: int, where: ArrayLike | None = None
    ) -> Batch | Batches:
        """Return the checked rows, or `Batches` of them that can be read so many times."""
        if _is_one_batch(data):
            return self.as_batch(name, data if where is None else (*data, where))
        if where is not None:
            raise ValueError("where= goes with arrays; let each batch be a triple (x, y, where)")
        stream = streams.as_stream(name, data, self.as_batch)
        if isinstance(stream, Batches) and not stream.repeatable and reads > 1:
            raise ValueError(
                f"{name} is an iterator, which can be read only once, and this run reads it again; "
                "pass a list, a data loader or another object whose __iter__ starts anew"
            )
        return stream

    def as_batch(self, name: str, data: PyTree) -> Batch:
        if not isinstance(data, tuple | list) or len(data) not in (2, 3):
            raise ValueError(
                f"{name} must be a pair (x, y) or a triple (x, y, where), got {type(data).__name__}"
            )
        prefix, head = "" if name == "data" else f"{name} ", self.model.head
        where = None if len(data) == 2 or data[2] is None else as_where(f"{prefix}where", data[2])
        x, y = as_batch(self.model, f"{prefix}x", data[0], where), as_array(f"{prefix}y", data[1])
        lengths = [streams.count_rows(x), *y.shape[:1], *([] if where is None else [len(where)])]
        if len(set(lengths)) > 1:
            found = " and ".join(map(str, lengths))
            raise ValueError(f"{prefix}x and y must have equally many rows, got {found}")
        if self.loss is None:
            check_outputs(head, self.footprint(x))
            return Batch(x, *as_targets(head, y, where, self._shape(x), prefix))
        if self.fits_head(Batch(x, y)):
            as_targets(head, y, where, self._shape(x), prefix)
        if where is not None and y.shape[: where.ndim] == where.shape:
            y = fill(y, where)
        return Batch(x, as_rows(f"{prefix}y", y), where)  # A custom loss gets y in its own form.

    def _shape(self, x: PyTree) -> Shape:
        return streams.count_rows(x), *self.footprint(x).shape


def _is_one_batch(data: PyTree) -> bool:
    """Tell (x, y) and (x, y, where) from a list of two or three batches."""
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        return False
    second = data[1]
    holds_arrays = isinstance(second, tuple | list) and second and _is_features(second[0])
    return not holds_arrays


def _is_features(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_features, value))
    return isinstance(value, Mapping) or getattr(value, "ndim", 0) > 1


def split_trainable(params: PyTree) -> tuple[PyTree, PyTree]:
    """Return the arrays of floats, and the other leaves. Each has None in place of the other's."""

    def is_trainable(leaf: object) -> bool:
        return is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.inexact)  # type: ignore[attr-defined]

    trainable = jax.tree.map(lambda leaf: leaf if is_trainable(leaf) else None, params)
    return trainable, jax.tree.map(lambda leaf: None if is_trainable(leaf) else leaf, params)


def join_trainable(trainable: PyTree, fixed: PyTree) -> PyTree:
    """Undo `split_trainable`."""
    return jax.tree.map(
        lambda a, b: b if a is None else a, trainable, fixed, is_leaf=lambda a: a is None
    )


def as_state(optimizer: optax.GradientTransformation, params: PyTree, given: PyTree) -> TrainState:
    """Return a state with these trainable parameters: a new one, unless one was `given`."""
    if not jax.tree.leaves(params):
        raise ValueError("params holds no array of floats to train")
    if not isinstance(given, TrainState):
        return TrainState(params, compiled(_initial_state, optimizer)(params), np.int32(0))
    fresh = jax.eval_shape(optimizer.init, params)
    if len({jax.tree.structure(each) for each in (given.optimizer_state, fresh)}) > 1:
        raise ValueError("params is the state of another kind of optimizer; pass state.params")
    return given._replace(params=params)


def _initial_state(optimizer: optax.GradientTransformation, params: PyTree) -> PyTree:
    # A weak type would turn strong in the first update, and the loop would compile twice.
    state = jax.tree.map(jnp.asarray, optimizer.init(params))
    return jax.tree.map(lambda a: a.astype(a.dtype) if jax.typeof(a).weak_type else a, state)


def as_setting(name: str, value: Scalar | None, *, or_zero: bool = False) -> Array | None:
    """Return a number to trace, so that other values share the compile, or None for no effect."""
    if value is None:
        return None
    value = check_positive(name, value, or_zero=or_zero)
    return None if isinstance(value, int | float) and value == 0 else jnp.asarray(value)


def as_batch_size(asked: int | None, data: Batch | Batches) -> int:
    rows = streams.known_rows(data)
    if asked is None:
        asked = streams.count_rows(data.first) if isinstance(data, Batches) else _BATCH_SIZE
    return min(check_count("batch_size", asked), round_up(rows or asked))


def count_real_rows(data: Batch | Batches) -> AnyArray:
    def count(batch: Batch) -> AnyArray:
        return (
            len(batch.y)
            if batch.where is None
            else batch.where.reshape(len(batch.y), -1).any(1).sum()
        )

    total = sum(map(count, data if isinstance(data, Batches) else [data]))
    if is_concrete(total) and total == 0:
        raise ValueError("where must be True somewhere, but it marks all the data as padding")
    return np.float32(total) if is_concrete(total) else jnp.float32(total)
