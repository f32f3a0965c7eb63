"""The one cache of compiled code.

Arguments that are data, such as our nets, are their own key. If they hold a user's code, the call
is traced first, and the key is what it computes. The cache is bounded, and so is memory.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from jaxdrop import cpu
from jaxdrop.checks import check_integers_fit
from jaxdrop.runner import devices
from jaxdrop.runner.programs import (
    KEPT_PROGRAMS,
    Program,
    Skeleton,
    array_type,
    is_data,
    is_traced,
    split_arrays,
)

Result = TypeVar("Result")
Types = tuple[jax.ShapeDtypeStruct, ...]


def compiled(
    function: Callable[..., Result], *settings: PyTree, mesh: Mesh | None = None
) -> Callable[..., Result]:
    """Return `lambda *inputs: function(*settings, *inputs)`, compiled for each shape of inputs.

    `function` is defined at the top of a module. Arrays are traced, and other values are static.
    The result holds the settings as they are now, so it serves for one public call only.
    """
    skeleton, arrays = split_arrays(settings)
    for array in arrays:
        check_integers_fit("each array of parameters or settings", array)
    settings = skeleton.fill(devices.place(arrays, mesh))
    by_shape: dict[tuple[Skeleton, Types], Callable[..., Result]] = {}

    def call(*inputs: PyTree) -> Result:
        skeleton, arrays = split_arrays(inputs)
        shape = skeleton, tuple(map(array_type, arrays))
        if shape not in by_shape:
            by_shape[shape] = _specialize(function, settings, inputs, mesh)
        return by_shape[shape](arrays)

    return call


def _specialize(
    function: Callable[..., Result], settings: PyTree, inputs: PyTree, mesh: Mesh | None
) -> Callable[[list[Array]], Result]:
    if not is_traced() and not is_data((settings, inputs)):
        program = Program.trace(function, *settings, *inputs)
        settings = devices.place((program, split_arrays(settings)[1]), mesh)
        function, inputs = Program.__call__, split_arrays(inputs)[1]
    skeleton, arrays = split_arrays((*settings, *inputs))
    # Under a transformation, users' code has gradient rules too, which its text does not show.
    jit = _jit if is_data((settings, inputs)) else _jit.__wrapped__
    jitted = jit(function, skeleton, tuple(map(array_type, arrays)), mesh, is_traced())
    of_settings = split_arrays(settings)[1]
    return lambda of_inputs: jitted([*of_settings, *of_inputs])


@functools.lru_cache(KEPT_PROGRAMS)
def _jit(
    function: Callable[..., Result], skeleton: Skeleton, _: Types, mesh: Mesh | None, nested: bool
) -> Callable[[list[Array]], Result]:
    """The types are part of the key, so that each entry holds one compiled program."""
    flat = cpu.with_fast_operations(
        lambda arrays: devices.constrain(function(*skeleton.fill(arrays)), mesh)
    )
    flat.__name__ = function.__name__
    # JAX takes compiler options only on the outermost call.
    return jax.jit(flat, compiler_options=None if nested else cpu.compiler_options())


def analyze(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """Return what `function` concludes from its arguments' shapes. Nothing is computed."""
    skeleton, arrays = split_arrays(arguments)
    conclude = _conclude if is_data(arguments) else _conclude.__wrapped__
    return conclude(function, skeleton, tuple(map(array_type, arrays)), jnp.result_type(float))


@functools.lru_cache(KEPT_PROGRAMS)
def _conclude(
    function: Callable[..., Result], skeleton: Skeleton, types: Types, _: np.dtype
) -> Result:
    """The default float is part of the key, because x64 changes the conclusions."""
    found = []
    jax.eval_shape(lambda arrays: found.append(function(*skeleton.fill(arrays))), types)
    return found[0]
