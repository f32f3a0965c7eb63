"""The two places where XLA's own choices are overruled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxdrop.checks import is_concrete

_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it; XLA stops at 256
    "xla_cpu_copy_insertion_use_region_analysis": True,  # no copy of the weights in every step
}


def kernel(*, static: Sequence[str] = ()) -> Callable[[Callable], Callable]:
    """`jax.jit` with our compiler options, which JAX allows only on the outermost call."""

    def decorate(function: Callable) -> Callable:
        outermost = jax.jit(function, static_argnames=static, compiler_options=_OPTIONS)
        nested = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            probe = jnp.negative(0)  # inside a `jit` even this is traced
            return (outermost if is_concrete((probe, arguments)) else nested)(*arguments)

        return call

    return decorate


def materialize(tree: Any) -> Any:
    """The identity, but XLA must store the values rather than make them again for each use.

    It would redraw a shared mask for every row, and on a CPU it fuses through a plain barrier.
    """
    opaque = jax.lax.optimization_barrier(True)
    return jax.lax.cond(opaque, lambda: tree, lambda: jax.tree.map(jnp.zeros_like, tree))
