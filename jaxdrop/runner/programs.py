"""Turn a user's code into data: a program that is known by what it computes.

A cache that knows a function by its identity gives old answers once a value that the function
reads has changed, and it keeps every lambda alive. So users' code is traced on every call.
"""

import dataclasses
import functools
import hashlib
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, get_opaque_trace_state, jaxpr_as_fun
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from jaxdrop.jaxprs import structure

KEPT_PROGRAMS = 64  # Each takes about 10 MB, and 200 of a process's 65,000 memory maps.

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def is_traced() -> bool:
    """Return whether the caller is under `jit`, `vmap`, `grad` or another transformation."""
    return get_opaque_trace_state() != _UNTRACED


def is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def array_type(array: Array) -> jax.ShapeDtypeStruct:
    """Return the shape and the dtype that the array has inside JAX."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(array.shape, dtype, weak_type=getattr(array, "weak_type", False))


class Skeleton(NamedTuple):
    """All of a pytree but its arrays. Each other leaf is kept with its type, so 1 is not 1.0."""

    structure: jax.tree_util.PyTreeDef
    others: tuple[tuple[object, type] | None, ...]

    def fill(self, arrays: list[Array]) -> PyTree:
        unused = iter(arrays)
        leaves = (next(unused) if other is None else other[0] for other in self.others)
        return self.structure.unflatten(leaves)


def split_arrays(tree: PyTree) -> tuple[Skeleton, list[Array]]:
    leaves, layout = jax.tree.flatten(tree)
    others = tuple(None if is_array(leaf) else (leaf, type(leaf)) for leaf in leaves)
    return Skeleton(layout, others), [leaf for leaf in leaves if is_array(leaf)]


@dataclass(frozen=True)
class Code:
    """Traced operations, which equal any others that lower to the same text."""

    digest: str | None  # This is None if the text does not say all that the operations do.
    results: jax.tree_util.PyTreeDef
    result_types: str
    jaxpr: ClosedJaxpr = field(compare=False)
    identity: uuid.UUID | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Program:
    """A function as it was at one moment, for arguments of one shape.

    The arrays that the function closed over are its `constants`. They are passed as arguments, so
    new weights share the compiled code.
    """

    constants: list[Array]
    code: Code = field(metadata={"static": True})

    @classmethod
    def trace(cls, function: Callable[..., PyTree], *arguments: PyTree) -> Self:
        """Trace `function(*arguments)`. Whatever is not an array becomes part of the code."""
        skeleton, arrays = split_arrays(arguments)
        types = list(map(array_type, arrays))
        # JAX remembers its traces by function, so it gets a new one each time.
        trace = jax.make_jaxpr(lambda arrays: function(*skeleton.fill(arrays)), return_shape=True)
        closed, results = trace(types)

        def program(constants: list[Array], arrays: list[Array]) -> list[Array]:
            return jax.core.eval_jaxpr(closed.jaxpr, constants, *arrays)

        jaxpr = jax.make_jaxpr(program)(closed.consts, types)
        traced = _Traced(structure(jaxpr), jax.tree.structure(results), jaxpr)
        code = _lower(traced)
        if code.digest is None:
            code = dataclasses.replace(code, jaxpr=jaxpr, identity=uuid.uuid4())
        return cls([jnp.asarray(constant) for constant in closed.consts], code)

    def __call__(self, *arguments: PyTree) -> PyTree:
        results = jaxpr_as_fun(self.code.jaxpr)(*self.constants, *split_arrays(arguments)[1])
        return self.code.results.unflatten(results)


@dataclass(frozen=True)
class _Traced:
    """A trace, which equals any other of the same structure."""

    structure: Hashable
    results: jax.tree_util.PyTreeDef
    jaxpr: ClosedJaxpr = field(compare=False)


@functools.lru_cache(KEPT_PROGRAMS)
def _lower(traced: _Traced) -> Code:
    """Lowering takes ten times as long as tracing, so it is not repeated for an equal trace."""
    jaxpr = traced.jaxpr
    types = [array_type(cast(Array, each)) for each in jaxpr.in_avals]
    program = jax.jit(lambda *arrays: jaxpr_as_fun(jaxpr)(*arrays), keep_unused=True)
    text = program.lower(*types).as_text()
    # The text shows where Python is called back, but not which function that calls.
    digest = None if "xla_ffi_python" in text else hashlib.sha256(text.encode()).hexdigest()
    return Code(digest, traced.results, str(jaxpr.out_avals), jaxpr)


def is_data(value: object) -> bool:
    """Return whether `value` is free of users' code, so that equal values always act alike."""
    if value is None or isinstance(value, int | float | str | np.dtype | Mesh | Program):
        return True
    if isinstance(value, tuple | list | dict):
        return all(map(is_data, value.values() if isinstance(value, dict) else value))
    if is_array(value) or is_library_function(value):
        return True
    return is_ours(type(value)) and all(map(is_data, vars(value).values()))


def is_ours(definition: type | FunctionType) -> bool:
    """Return whether this class or function is defined at the top of one of jaxdrop's modules."""
    return definition.__module__.startswith("jaxdrop.") and "<" not in definition.__qualname__


def is_library_function(value: object) -> bool:
    """Return whether `value` is a function of jaxdrop, `jax.nn` or `jax.numpy`."""
    if isinstance(value, FunctionType) and is_ours(value):
        return True
    name = getattr(value, "__name__", "")
    return any(vars(module).get(name) is value for module in (jax.nn, jnp))
