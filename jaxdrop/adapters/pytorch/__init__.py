"""The adapter for PyTorch, Hugging Face models included.

`capture` records a model as a graph of PyTorch's core operations, and `graph` runs that graph in
JAX. The operations are written in `operations`, `images`, `noise` and `recurrent`.
"""

import functools

import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.adapters import calls
from jaxdrop.adapters.pytorch.capture import capture, without_weights
from jaxdrop.adapters.pytorch.graph import run_graph
from jaxdrop.adapters.pytorch.tensors import to_jax


def translate(request: calls.Request) -> calls.Translation:
    """Translate a module. Its parameters are a dict of those that require a gradient, by name."""
    model = request.model
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    params = {name: to_jax(tensor) for name, tensor in tensors.items() if tensor.requires_grad}
    state = {name: to_jax(tensor) for name, tensor in tensors.items() if name not in params}
    graph_for = functools.cache(
        functools.partial(capture, request._replace(model=without_weights(model)))
    )

    def call(
        key: PRNGKeyArray, params: PyTree, state: PyTree, inputs: PyTree, noisy: bool
    ) -> Array:
        arrays, structure = jax.tree.flatten(inputs)
        types = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
        return run_graph(graph_for(structure, types, noisy), key, params | state, arrays)

    return calls.Translation(call, params, state)
