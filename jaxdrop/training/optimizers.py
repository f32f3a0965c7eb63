"""An optax optimiser that equals any other made by the same call, so both share their compile."""

from types import FunctionType
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array


class Optimizer:
    """Users' functions may read global variables that have changed since the last call. So if a
    schedule or the loss is theirs, only the same optimiser object shares the compile, as in `jit`.
    """

    def __init__(self, optimizer: optax.GradientTransformation, own_loss: bool = False) -> None:
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError(
                f"optimizer must be an optax one, like optax.adam(1e-3), got {optimizer!r}"
            )
        self.optax = optimizer
        try:
            self._parts = id(optimizer) if own_loss else _parts(optimizer, ())
        except _ForeignError:
            self._parts = id(optimizer)

    def update(self, grads: Any, state: Any, params: Any, value: Array, value_fn: Any) -> Any:
        extras = {"value": value, "grad": grads, "value_fn": value_fn}  # for line searches
        return optax.with_extra_args_support(self.optax).update(grads, state, params, **extras)

    def __hash__(self) -> int:
        return hash(self._parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Optimizer) and self._parts == other._parts


class _ForeignError(Exception):
    pass


def _parts(value: Any, within: tuple[int, ...]) -> Any:
    """Optax's functions are known by their code and closures, and a few objects by identity."""
    if value is None or isinstance(value, int | float | str):
        return type(value), value
    kind: Any
    inner: Any
    if isinstance(value, tuple | list):
        kind, inner = type(value), value
    elif isinstance(value, dict):
        kind, inner = type(value), list(value.items())
    elif _is_from_optax(value) and id(value) not in within:
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        kind, inner = value.__code__, (closure, value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, type | np.dtype | jax.Array) or id(value) in within:
        return id(value)
    else:
        raise _ForeignError
    return kind, *(_parts(part, (*within, id(value))) for part in inner)


def _is_from_optax(value: Any) -> bool:
    module = value.__globals__.get("__name__", "") if isinstance(value, FunctionType) else ""
    return module.startswith("optax.")
