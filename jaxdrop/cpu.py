"""The places where XLA's own choices are slow on a CPU. Nothing here acts on other backends."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array, PyTree

from jaxdrop.jaxprs import input_shape

Result = TypeVar("Result")

_SHORT_AXIS = 16


def is_backend() -> bool:
    """Return whether JAX computes on a CPU."""
    return jax.default_backend() == "cpu"


def compiler_options() -> dict[str, int | bool]:
    """Return options for `jax.jit`: wide vectors, and no copy of the weights in every update."""
    options = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_copy_insertion_use_region_analysis": True,
    }
    return options if is_backend() else {}


def materialize(tree: Result) -> Result:
    """Return `tree`, which XLA must now store. It would draw a shared mask again for every row."""
    return isolate(lambda: tree)


def isolate(compute: Callable[[], Result]) -> Result:
    """Return `compute()`, which XLA cannot merge with the work before or after it."""
    if not is_backend():
        return compute()
    # XLA merges work across a plain barrier, but not across a condition that it cannot see into.
    opaque, shapes = lax.optimization_barrier(True), jax.eval_shape(compute)
    return lax.cond(opaque, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))


def with_fast_operations(function: Callable[[list[Array]], PyTree]) -> Callable[..., PyTree]:
    """Return the same function, with its slow operations replaced by equal ones that are fast."""

    def rewritten(arrays: list[Array]) -> PyTree:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(arrays)
        return jax.tree.unflatten(
            jax.tree.structure(shapes), jaxpr_as_fun(_rewrite(jaxpr))(*arrays)
        )

    return rewritten if is_backend() else function


def _rewrite(value: PyTree) -> PyTree:
    """Rewrite a jaxpr, or those in the options of an operation."""
    if isinstance(value, Jaxpr):
        return value.replace(eqns=list(map(_rewrite_equation, value.eqns)))
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    return tuple(map(_rewrite, value)) if type(value) is tuple else value


def _rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
    faster = _unrolled_reduction(equation) or _image_layout_convolution(equation)
    if faster is None:
        return equation.replace(params={name: _rewrite(v) for name, v in equation.params.items()})
    with equation.ctx.manager:
        (call,) = jax.make_jaxpr(faster)(*(variable.aval for variable in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _unrolled_reduction(equation: JaxprEqn) -> Callable[..., Array] | None:
    """A sum over a few classes or members is ten times faster when it is written out."""
    combine = {"reduce_sum": lax.add, "reduce_max": lax.max}.get(equation.primitive.name)
    if combine is None or len(equation.params["axes"]) != 1:
        return None
    (axis,), shape = equation.params["axes"], input_shape(equation)
    is_short = axis in range(len(shape) - 1) and 0 < shape[axis] <= _SHORT_AXIS
    return _reducer(combine, axis) if is_short else None


@functools.cache
def _reducer(combine: Callable[[Array, Array], Array], axis: int) -> Callable[[Array], Array]:
    def unrolled(x: Array) -> Array:
        parts = [lax.slice_in_dim(x, i, i + 1, axis=axis) for i in range(x.shape[axis])]
        return functools.reduce(combine, parts).squeeze(axis)

    return jax.jit(unrolled)


def _image_layout_convolution(equation: JaxprEqn) -> Callable[..., Array] | None:
    """Inside a loop, a convolution is 20 times slower unless its channels come last.

    That concerns the gradients of every convolution, and PyTorch's and Equinox's own layout.
    """
    if equation.primitive.name != "conv_general_dilated":
        return None
    (of_x, of_w, of_result) = layout = equation.params["dimension_numbers"]
    rank = len(of_x)
    channels_last = (0, rank - 1, *range(1, rank - 1))
    fast = lax.ConvDimensionNumbers(
        channels_last, (rank - 1, rank - 2, *range(rank - 2)), channels_last
    )
    if layout == fast:
        return None

    @jax.jit
    def convolve(x: Array, w: Array) -> Array:
        x, w = jnp.moveaxis(x, of_x, fast.lhs_spec), jnp.moveaxis(w, of_w, fast.rhs_spec)
        result = equation.primitive.bind(x, w, **equation.params | {"dimension_numbers": fast})
        return jnp.moveaxis(result, fast.out_spec, of_result)

    return convolve
