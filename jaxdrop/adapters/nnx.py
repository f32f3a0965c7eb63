"""The adapter for Flax NNX."""

import jax
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.adapters import calls
from jaxdrop.adapters.flags import switch


def translate(request: calls.Request) -> calls.Translation:
    """Translate a model. Its parameters are the `State` of its `Param` variables."""
    graph, params, state = nnx.split(nnx.clone(request.model), nnx.Param, ...)

    def call(
        key: PRNGKeyArray, params: PyTree, state: PyTree, inputs: PyTree, noisy: bool
    ) -> Array:
        model, keys = nnx.merge(graph, params, state, copy=True), calls.key_stream(key)
        for _, node in list(nnx.iter_graph(model)):
            if isinstance(node, nnx.Module):
                switch(node, noisy)
            elif isinstance(node, nnx.RngKey):
                # Stacked layers hold an array of keys, with one key for each layer.
                node.set_value(jax.random.split(next(keys), node.shape))
        args, kwargs = calls.as_arguments(model.__call__, inputs)
        offers = {"rngs": nnx.Rngs(next(keys)), **dict.fromkeys(calls.KEY_NAMES, next(keys))}
        kwargs = calls.accepted(model.__call__, offers) | kwargs | request.arguments
        return calls.choose_output(model(*args, **kwargs), request.output)

    return calls.Translation(call, params, state)
