"""What a model makes of a row, which is found from its trace before anything is computed."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from jaxdrop import jaxprs
from jaxdrop.checks import Shape
from jaxdrop.heads import Head, Softmax
from jaxdrop.models.model import FunctionModel, Model
from jaxdrop.nets.forward import Shaped
from jaxdrop.runner.compiling import analyze
from jaxdrop.runner.programs import Program, is_traced, split_arrays
from jaxdrop.runner.streams import row_shapes, with_rows

#: The head of a model whose library puts an image's channels first, unless the user gives one.
GUESSED_HEAD = Softmax()
_MANY_ROWS = 2**16  # With so many, the arrays that do not grow with the rows are negligible.


class Footprint(NamedTuple):
    """What a model makes of one row.

    Attributes:
        inputs: How many values it has.
        shape: The shape of its outputs.
        width: How many values of the model's largest array belong to the row.
        epsilon: The relative rounding error of the narrowest float on the way.
        exponentiated: Whether the outputs come from a softmax, a sigmoid or the like.
        is_whole: Whether the outputs are integers or booleans.
    """

    inputs: int
    shape: Shape
    width: int
    epsilon: float
    exponentiated: bool
    is_whole: bool

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)


def prepare(model: Model, key: Shaped | None, x: PyTree) -> tuple[Model, Footprint]:
    """Return the model for rows like `x` and keys like `key`, and its footprint.

    A user's function is traced here, once, and becomes data by which the cache can know it.
    """
    if not isinstance(model, FunctionModel):
        return model, find_footprint(model, x)
    if not is_traced():
        fn = model
        row = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), x)
        program = Program.trace(
            lambda key, params, row: fn.with_params(params).on_row(key, row), key, fn.params, row
        )
        model = FunctionModel(program, split_arrays(fn.params)[1], fn.head)
    footprint = find_footprint(model, x, key)
    if key is not None and not analyze(_depends_on_key, model, key, with_rows(x, 1)):
        raise ValueError(
            "no noise was found: fn's output does not depend on its key. Turn dropout on and pass "
            "the key to the model, or for a model without dropout use jd.predict"
        )
    return model, footprint


def find_footprint(model: Model, x: PyTree, masks: PyTree | None = None) -> Footprint:
    try:
        return analyze(_footprint, model, with_rows(x, _MANY_ROWS), masks)
    except (ValueError, TypeError):
        pass
    # This raises the same error, with the shape that the user gave.
    return analyze(_footprint, model, x, masks)


def check_outputs(head: Head, footprint: Footprint) -> None:
    """Refuse a head that would take the model's outputs for something else."""
    axes = len(footprint.shape) + 1
    if not -axes < head.axis < axes:
        raise ValueError(f"{head} has no such axis in outputs of shape (rows, *{footprint.shape})")
    if head is GUESSED_HEAD and len(footprint.shape) > 2:
        raise ValueError(
            f"the outputs have shape (rows, *{footprint.shape}), so say where the classes are: "
            "head=jd.Softmax(axis=1) for channels first, or head=jd.Softmax() for the last axis"
        )
    if footprint.is_whole and head.if_exponentiated:
        raise ValueError(
            f"the outputs are integers or booleans, like labels, but {head} takes logits"
        )
    if footprint.exponentiated and head.if_exponentiated:
        raise ValueError(
            f"the model ends in a softmax, a sigmoid or an exponential, so its outputs look like "
            f"probabilities or rates, but {type(head).__name__} takes logarithms of them (logits); "
            + head.if_exponentiated
        )


def _footprint(model: Model, x: PyTree, masks: PyTree | None) -> Footprint:
    jaxpr = jax.make_jaxpr(lambda x: model.outputs(x, masks))(x)
    (outputs,) = jaxpr.out_avals
    return Footprint(
        inputs=sum(map(math.prod, row_shapes(x))),
        shape=outputs.shape[1:],
        width=math.ceil(max(jaxprs.largest_array(jaxpr), outputs.size) / outputs.shape[0]),
        epsilon=jaxprs.coarsest_epsilon(jaxpr),
        exponentiated=jaxprs.ends_in_exponential(jaxpr),
        is_whole=not jnp.issubdtype(outputs.dtype, jnp.floating),
    )


def _depends_on_key(model: Model, key: PRNGKeyArray, x: PyTree) -> bool:
    # vmap refuses out_axes=None exactly when the output depends on the mapped argument.
    try:
        jax.vmap(lambda key: model.outputs(x, key), out_axes=None)(key[None])
    except ValueError:
        return True
    return False
