"""The adapter for Equinox."""

import equinox as eqx
import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.adapters import calls
from jaxdrop.adapters.flags import switch

_WITH_STATISTICS = (eqx.nn.BatchNorm, eqx.nn.SpectralNorm)


def translate(request: calls.Request) -> calls.Translation:
    """Translate a model. Its parameters are the model, with `None` for all but its weights."""
    nodes = jax.tree.leaves(request.model, is_leaf=_is_index)
    stateful = request.variables is not None
    if stateful and not isinstance(request.variables, eqx.nn.State):
        raise ValueError(f"variables must be an eqx.nn.State, got {type(request.variables)}")
    if any(map(_is_index, nodes)) and not stateful:
        raise ValueError("this Equinox model has stored statistics: pass adapt(model, state)")
    params, rest = eqx.partition(request.model, eqx.is_inexact_array, is_leaf=_has_no_weights)
    arrays, static = eqx.partition((rest, request.variables), eqx.is_array)

    def call(
        key: PRNGKeyArray, params: PyTree, arrays: PyTree, inputs: PyTree, noisy: bool
    ) -> Array:
        rest, state = eqx.combine(arrays, static)
        model = _switched(eqx.combine(params, rest, is_leaf=_has_no_weights), noisy)
        args, kwargs = calls.as_arguments(model.__call__, inputs)
        kwargs = kwargs | request.arguments | ({"state": state} if stateful else {})

        def run(key: PRNGKeyArray | None) -> Array:
            keys = calls.accepted(model.__call__, dict.fromkeys(calls.KEY_NAMES, key))
            outputs = model(*args, **keys, **kwargs)
            return calls.choose_output(_without_state(outputs), request.output)

        if noisy:
            return run(key)
        # Some models take a missing key to mean evaluation, and others split their key anyway.
        try:
            return run(None)
        except (AssertionError, TypeError, ValueError):
            return run(key)

    return calls.Translation(call, params, arrays)


def _is_index(node: object) -> bool:
    return isinstance(node, eqx.nn.StateIndex)


def _has_no_weights(node: object) -> bool:
    """The first values of statistics, and dropout rates, may be arrays but are not weights."""
    return isinstance(node, eqx.nn.StateIndex | eqx.nn.Dropout)


def _switched(node: PyTree, noisy: bool) -> PyTree:
    """Copy a module, with the noise of it and of all modules inside it turned on or off."""
    if not isinstance(node, eqx.Module):
        return node
    copy = jax.tree.map(
        lambda child: _switched(child, noisy),
        node,
        is_leaf=lambda child: child is not node and isinstance(child, eqx.Module),
    )
    switch(copy, noisy and not isinstance(copy, _WITH_STATISTICS))
    return copy


def _without_state(outputs: PyTree) -> PyTree:
    if not isinstance(outputs, tuple) or not isinstance(outputs[-1], eqx.nn.State):
        return outputs
    return outputs[0] if len(outputs) == 2 else outputs[:-1]
