"""Compiling, and the places where XLA's own choices are overruled."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it; XLA stops at 256
    "xla_cpu_copy_insertion_use_region_analysis": True,  # no copy of the weights in every step
}

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def is_traced() -> bool:
    """Whether the caller is under `jit`, `vmap`, `grad` or another transformation."""
    return get_opaque_trace_state() != _UNTRACED


def partition(tree: Any) -> tuple[Any, list[Any]]:
    """A hashable rest, and the arrays."""
    leaves, structure = jax.tree.flatten(tree)
    others = tuple(None if is_array(leaf) else (leaf, type(leaf)) for leaf in leaves)
    return (structure, others), [leaf for leaf in leaves if is_array(leaf)]


def combine(rest: Any, arrays: list[Any]) -> Any:
    (structure, others), unused = rest, iter(arrays)
    return structure.unflatten(next(unused) if other is None else other[0] for other in others)


def kernel(function: Callable) -> Callable:
    """`jax.jit` with our compiler options. Arrays are traced, and all other values are static."""

    def flat(rest: Any, arrays: list[Any]) -> Any:
        return function(*combine(rest, arrays))

    flat.__name__ = function.__name__
    outermost = jax.jit(flat, static_argnums=0, compiler_options=_OPTIONS)
    nested = jax.jit(flat, static_argnums=0)  # JAX allows options only on the outermost call

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        rest, arrays = partition(arguments)
        return (nested if is_traced() else outermost)(rest, arrays)

    return call


def describe(function: Callable, *arguments: Any) -> tuple[Any, int]:
    """The shapes that a call returns and the size of its largest array, without running it."""
    rest, arrays = partition(arguments)
    types = tuple(map(_type, arrays))
    return _describe(function, rest, types, jax.dtypes.canonicalize_dtype(float))


def _type(array: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(array.shape, dtype, weak_type=getattr(array, "weak_type", False))


@functools.lru_cache(maxsize=256)
def _describe(function: Callable, rest: Any, types: Any, _default_float: Any) -> tuple[Any, int]:
    trace = jax.make_jaxpr(lambda arrays: function(*combine(rest, arrays)), return_shape=True)
    traced, shapes = trace(list(types))
    return shapes, _largest(traced.jaxpr)


def _largest(jaxpr: Any) -> int:
    sizes = [1]
    for equation in jaxpr.eqns:
        sizes += [getattr(variable.aval, "size", 1) for variable in equation.outvars]
        inner = jax.tree.leaves(list(equation.params.values()))
        sizes += [_largest(part) for part in inner if hasattr(part, "eqns")]
    return max(sizes)


def materialize(tree: Any) -> Any:
    """The identity, but XLA must store the values rather than make them again for each use.

    It would redraw a shared mask for every row, and on a CPU it fuses through a plain barrier.
    """
    return apart(lambda: tree)


def apart(compute: Callable[[], Any]) -> Any:
    """`compute()`, which XLA cannot merge with the work before or after it."""
    opaque, shapes = jax.lax.optimization_barrier(True), jax.eval_shape(compute)
    return jax.lax.cond(opaque, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))
