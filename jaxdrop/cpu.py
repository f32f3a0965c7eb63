"""The places where XLA's own choices are slow on a CPU. Nothing here acts on other backends."""

import functools
import os
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn
from jaxtyping import Array, PyTree

from jaxdrop.jaxprs import input_shape
from jaxdrop.rewrites import run_rewritten, wide_product

Result = TypeVar("Result")

_SHORT_AXIS = 16


def is_backend() -> bool:
    """Return whether JAX computes on a CPU."""
    return jax.default_backend() == "cpu"


def compiler_options() -> dict[str, int | bool]:
    """Return options for `jax.jit`, apart from those that the user has set in XLA_FLAGS."""
    options = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_copy_insertion_use_region_analysis": True,  # Updates then copy no weights.
        # These two shorten compiling by a quarter, and the code is no slower.
        "xla_backend_optimization_level": 1,
        "xla_cpu_parallel_codegen_split_count": os.cpu_count() or 1,
    }
    options = {k: v for k, v in options.items() if k not in os.environ.get("XLA_FLAGS", "")}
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
        return run_rewritten(_faster_operation, lambda: function(arrays))

    return rewritten if is_backend() else function


def multiply_halves(axes: str, left: Array, right: Array) -> Array:
    """Return the float32 product of two matrices in bfloat16. `left` has the summed axis last."""
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    # XLA must not fold a transposition into the left factor: on a CPU that is slow, or fails.
    return isolate(lambda: jnp.einsum(axes, left, right, preferred_element_type=jnp.float32))


def _faster_operation(equation: JaxprEqn) -> Callable[..., Array] | None:
    return (
        _unrolled_reduction(equation)
        or _image_layout_convolution(equation)
        or _maximum_that_keeps_nan(equation)
        # XLA uses the processor's bfloat16 products only for a result in float32.
        or wide_product(equation, jnp.bfloat16, multiply_halves)
    )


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


def _maximum_that_keeps_nan(equation: JaxprEqn) -> Callable[..., Array] | None:
    """Before a pool, XLA's ReLU turns NaN into 0, and a broken net would give plausible answers."""
    is_on_images = equation.primitive.name == "max" and len(input_shape(equation)) > 3
    return _maximum if is_on_images else None


@jax.jit
def _maximum(a: Array, b: Array) -> Array:
    return jnp.where((a > b) | (a != a), a, b)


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
