"""The adapter for Flax Linen."""

import copy
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import InvalidRngError
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.adapters import calls
from jaxdrop.adapters.flags import flag_values, set_arguments, set_attributes


def translate(request: calls.Request) -> calls.Translation:
    """Translate a module. Its parameters are the "params" collection of its variables."""
    module, variables = request.model, request.variables
    if variables is None and module.scope is not None:
        module, variables = module.unbind()
    if not isinstance(variables, Mapping) or "params" not in variables:
        raise ValueError(
            'a Linen module needs all its variables: adapt(module, {"params": ..., ...})'
        )
    module = copy.deepcopy(module)
    state = jax.tree.map(jnp.asarray, dict(variables))
    params = state.pop("params")

    def call(
        key: PRNGKeyArray, params: PyTree, state: PyTree, inputs: PyTree, noisy: bool
    ) -> Array:
        keys = calls.key_stream(key)
        args, kwargs = calls.as_arguments(module.__call__, inputs)
        offers = dict.fromkeys(calls.KEY_NAMES, next(keys))
        kwargs = calls.accepted(module.__call__, offers) | kwargs | request.arguments
        rngs = {"dropout": next(keys)}
        while True:
            try:
                with nn.intercept_methods(functools.partial(_with_flags, flag_values(noisy))):
                    outputs = module.apply({"params": params, **state}, *args, rngs=rngs, **kwargs)
                return calls.choose_output(outputs, request.output)
            except InvalidRngError as error:
                # Only this error tells the names of a model's other streams, such as "drop_path".
                missing = re.search(r'needs PRNG for "(.+?)"', str(error))
                if missing is None or missing[1] in rngs:
                    raise
                rngs[missing[1]] = next(keys)

    return calls.Translation(call, params, state)


def _with_flags(
    flags: dict[str, bool],
    proceed: Callable,
    args: tuple,
    kwargs: dict[str, Any],
    context: nn.module.InterceptorContext,
) -> Any:
    """Call a module's method with the flags set. Linen refuses a flag that is given twice."""
    held = set_attributes(context.module, flags)
    others = {name: value for name, value in flags.items() if name not in held}
    args, kwargs = set_arguments(context.orig_method, args, kwargs, others)
    return proceed(*args, **kwargs)
