"""From an optax optimiser to the function that an update calls."""

import functools
from collections.abc import Callable

import jax
import optax
from jaxtyping import Array, PyTree

from jaxdrop.runner.programs import Program, is_traced

Objective = Callable[[PyTree], Array]
#: It takes the gradients, its state, the parameters, the objective's value and the objective.
Optimizer = Callable[[PyTree, PyTree, PyTree, Array, Objective], tuple[PyTree, PyTree]]

# These optimisers need a loop of their own. Each is known by the class of its state.
_REFUSED = {
    "LookaheadState": "optax.lookahead keeps two sets of parameters; pass its inner optimizer",
    "DifferentiallyPrivateAggregateState": "DP-SGD needs each row's own gradient, not their mean",
    "ScheduleFreeState": (
        "a schedule-free optimizer trains other weights than those it predicts with; "
        "use a schedule, such as optax.cosine_decay_schedule"
    ),
}


def check_optimizer(optimizer: object) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax one, like optax.adam(1e-3), got {optimizer!r}"
        )


def as_optimizer(
    optimizer: optax.GradientTransformation, params: PyTree, state: PyTree
) -> Optimizer:
    """Return the optimiser's update. If possible it is a `Program`, so equal ones compile once."""
    parts = _parts(state)
    for name in _REFUSED.keys() & parts:
        raise ValueError(f"train cannot use this optimizer: {_REFUSED[name]}")
    if getattr(parts.get("SAMState"), "cache", None) is not None:
        raise ValueError("optax.contrib.sam needs opaque_mode=True, or a run can end mid-step")
    update = functools.partial(_update, optimizer, frozenset(parts))
    if is_traced():
        return update
    try:
        return Program.trace(
            update, params, state, params, jax.ShapeDtypeStruct((), float), _absent
        )
    except _NeedsObjectiveError:  # A line search, say, is traced together with the model.
        return update


def _update(
    optimizer: optax.GradientTransformation,
    parts: frozenset[str],
    grads: PyTree,
    state: PyTree,
    params: PyTree,
    value: Array,
    objective: Objective,
) -> tuple[PyTree, PyTree]:
    extras: dict[str, object] = {"value": value, "grad": grads, "value_fn": objective}
    if "HutchinsonState" in parts:
        extras["obj_fn"] = objective
    if "SAMState" in parts:
        extras = {"grad_fn": lambda params, _: jax.grad(objective)(params)}
    return optax.with_extra_args_support(optimizer).update(grads, state, params, **extras)


def _parts(state: PyTree) -> dict[str, PyTree]:
    """Return every node of the optimiser's state by the name of its class."""
    found = {}
    jax.tree.leaves(state, is_leaf=lambda node: found.update({type(node).__name__: node}) or False)
    return found


class _NeedsObjectiveError(Exception):
    pass


def _absent(params: PyTree) -> Array:
    raise _NeedsObjectiveError
