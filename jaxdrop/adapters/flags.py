"""The flags by which JAX models choose between training and evaluation.

One flag of a model often drives both its dropout and its batch normalisation. So the adapters
set the flags of each layer, and overrule whatever the layer's caller passes to it.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

_TRUE_IN_TRAINING = ("train", "training", "is_training")
_TRUE_IN_EVALUATION = ("deterministic", "inference")


def flag_values(noisy: bool) -> dict[str, bool]:
    """Give the value of each known flag that turns noise on or off, and keeps statistics fixed."""
    return {
        **dict.fromkeys(_TRUE_IN_TRAINING, noisy),
        **dict.fromkeys(_TRUE_IN_EVALUATION, not noisy),
        "use_running_average": True,
        "update_stats": False,
    }


def set_attributes(layer: object, flags: Mapping[str, bool]) -> set[str]:
    """Set the flags that a layer holds, even a frozen one, and return their names."""
    held = {name for name in flags if isinstance(vars(layer).get(name), bool)}
    vars(layer).update({name: flags[name] for name in held})
    return held


def set_arguments(
    method: Callable, args: tuple, kwargs: Mapping[str, Any], flags: Mapping[str, bool]
) -> tuple[tuple, dict[str, Any]]:
    """Set the flags that a method takes, each in the place where the caller put it."""
    positional, named = list(args), dict(kwargs)
    parameters = inspect.signature(method).parameters
    for place, (name, parameter) in enumerate(parameters.items()):
        # Equinox keeps `deterministic` as an old name for `inference`, and warns if it is set.
        outdated = name == "deterministic" and "inference" in parameters and named.get(name) is None
        if name not in flags or outdated:
            continue
        if place < len(args) and parameter.kind is not parameter.KEYWORD_ONLY:
            positional[place] = flags[name]
        elif name in named or parameter.default is not flags[name]:
            named[name] = flags[name]
    return tuple(positional), named


def switch(layer: object, noisy: bool) -> None:
    """Turn the noise of one layer on or off, in place, however it is called later."""
    flags = flag_values(noisy)
    set_attributes(layer, flags)
    kind: type = type(layer)
    if callable(layer) and flags.keys() & inspect.signature(kind.__call__).parameters:
        object.__setattr__(layer, "__class__", _with_fixed_flags(kind, noisy))


@functools.cache
def _with_fixed_flags(base: type, noisy: bool) -> type:
    """Make a subclass, because it survives the copies that `scan` and `vmap` make of a layer."""

    @functools.wraps(base.__call__)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = set_arguments(base.__call__, args, kwargs, flag_values(noisy))
        return base.__call__(*args, **kwargs)

    return type(base)(base.__name__, (base,), {"__call__": call, "__module__": base.__module__})
