"""Checks of the model and the rows that a public function is given."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, as_array, as_rows, check_digits_fit
from jaxdrop.heads import Head, Softmax, check_head
from jaxdrop.heads.targets import as_where, fill, with_ndim
from jaxdrop.models.footprint import GUESSED_HEAD, find_footprint
from jaxdrop.models.model import Function, FunctionModel, Model, NetModel
from jaxdrop.nets.net import Net, check_batch
from jaxdrop.runner.streams import Batches, is_batched, row_shapes

_HUGE = 1e18  # The square of a larger number is infinite in float32.


def as_model(model: Net | Function, params: PyTree, head: Head | None) -> Model:
    if isinstance(model, Net):
        if head is not None and head != model.head:
            raise ValueError(f"head is {head}, but the net has its own, {model.head}")
        model.steps(params)
        return NetModel(model, tuple(params))
    if not callable(model):
        raise ValueError(f"model must be a Net or a function fn(key, params, row), got {model!r}")
    if any(
        hasattr(model, name) for name in ("state_dict", "trainable_variables", "init_with_output")
    ):
        raise ValueError(f"{type(model).__name__} is another library's model; call jd.adapt on it")
    if head is None:
        head = GUESSED_HEAD if getattr(model, "channels_first", False) else Softmax()
    check_head(head)
    return FunctionModel(model, params, head)


def as_inputs(model: Model, x: PyTree, where: ArrayLike | None = None) -> PyTree | Batches:
    """Return `x` as checked rows, or as `Batches` of them."""
    if not is_batched(x):
        return as_batch(model, "x", x, where)
    if isinstance(x, list) and _could_be_rows(model, x):
        raise ValueError(
            "x is a list of arrays, which could be rows or batches; pass np.stack(x) or iter(x)"
        )
    first: list[PyTree] = []

    def check(name: str, batch: PyTree) -> PyTree:
        batch = as_batch(model, name, batch)
        first[:] = first or [batch]
        if isinstance(model, NetModel) and batch.shape[-1] != first[0].shape[-1]:
            ours, theirs = (list(row_shapes(each)[0]) for each in (batch, first[0]))
            raise ValueError(f"{name} has rows of shape {ours}, but the first had {theirs}")
        return batch

    return Batches("x", x, check)


def as_batch(model: Model, name: str, x: PyTree, where: ArrayLike | None = None) -> PyTree:
    """Return one batch: an array for a net, and for a function a pytree of arrays."""

    def check(name: str, part: ArrayLike) -> AnyArray:
        return as_rows(name, part if where is None else _tame(as_array(name, part), where))

    if isinstance(model, NetModel):
        if isinstance(x, tuple) and any(getattr(part, "ndim", 0) > 1 for part in x):
            raise ValueError(
                f"{name} must be one array of features, got a tuple of {len(x)} arrays"
            )
        x = check(name, x)
        check_batch(name, x.shape)
        if x.dtype.kind in "iu":  # A net takes them as floats.
            check_digits_fit(name, x)
        return x
    x = jax.tree.map_with_path(
        lambda path, part: check(f"{name}{jax.tree_util.keystr(path)}", part),
        dict(x) if isinstance(x, Mapping) else x,  # A tokenizer's output is no pytree.
        is_leaf=lambda node: isinstance(node, list),
    )
    if len({len(part) for part in jax.tree.leaves(x)}) != 1:
        lengths = jax.tree.map(len, x)
        raise ValueError(f"{name} must hold arrays with equally many rows, got {lengths}")
    return x


def _could_be_rows(model: Model, x: list[PyTree]) -> bool:
    """Return whether this list of matrices might be one batch of images or sequences."""
    if not isinstance(model, NetModel):
        return not (isinstance(x[0], Mapping) and {"input_ids", "attention_mask"} & {*x[0]})
    if len(x) == 1 or len({getattr(part, "shape", None) for part in x}) > 1:
        return False
    try:
        find_footprint(model, jax.ShapeDtypeStruct((len(x), *np.shape(x[0])), jnp.float32))
    except (ValueError, TypeError):
        return False
    return hasattr(x[0], "shape")


def _tame(values: AnyArray, where: ArrayLike) -> AnyArray:
    """Replace what is not a finite number at the padding. A model may need its other values."""
    real = as_where("where", where)
    if not jnp.issubdtype(values.dtype, jnp.floating) or values.shape[:1] != real.shape[:1]:
        return values
    if values.shape[: real.ndim] != real.shape:
        real = real.reshape(len(real), -1).any(1)
    with np.errstate(over="ignore"):
        usable = with_ndim(real, values.ndim) | (abs(values) < _HUGE)
    return values if isinstance(usable, np.ndarray) and usable.all() else fill(values, usable)
