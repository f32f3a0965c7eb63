"""Running a recorded PyTorch graph in JAX."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import torch
from jaxtyping import Array, PRNGKeyArray
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from jaxdrop.adapters.calls import key_stream
from jaxdrop.adapters.pytorch import images, noise, operations, recurrent
from jaxdrop.adapters.pytorch.capture import Graph
from jaxdrop.adapters.pytorch.tensors import jax_dtype, to_jax

# These arguments say where and how PyTorch stores a result. Its type is set by `_like`.
_STORAGE = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}


def run_graph(
    graph: Graph, key: PRNGKeyArray, weights: Mapping[str, Array], inputs: Sequence[Array]
) -> Array:
    """Compute the graph's output, with a key of its own for each random operation."""
    signature, keys = graph.program.graph_signature, key_stream(key)
    given = _placeholders(graph, weights, inputs)
    results = graph.program.graph.output_node().args[0]
    kinds = [spec.kind for spec in signature.output_specs]
    output = results[kinds.index(OutputKind.USER_OUTPUT)]

    values: dict[Node, Any] = {}
    for node in _needed_for(output):
        if node.op == "placeholder":
            value = given[node.name]
        else:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            kwargs = {name: value for name, value in kwargs.items() if name not in _STORAGE}
            try:
                value = _in_jax(node, keys)(*args, **kwargs)
            except (TypeError, IndexError) as error:
                raise _unsupported_use(node) from error
        values[node] = _like(node.meta["val"], value, node)
    return values[output]


def _placeholders(
    graph: Graph, weights: Mapping[str, Array], inputs: Sequence[Array]
) -> dict[str, Array]:
    values, unused = {}, iter(inputs)
    for spec in graph.program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            values[spec.arg.name] = next(unused)
        elif spec.target in graph.weight_names:
            values[spec.arg.name] = weights[graph.weight_names[spec.target]]
        else:
            values[spec.arg.name] = to_jax(graph.program.constants[spec.target])
    return values


def _needed_for(output: Node) -> list[Node]:
    """List the nodes that the output depends on. Assertions and updates of buffers are left out."""
    needed = {output}
    for node in reversed(output.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in output.graph.nodes if node in needed]


def _in_jax(node: Node, keys: Iterator[PRNGKeyArray]) -> Callable:
    if node.target is operator.getitem:
        return operator.getitem
    # The overloads of an operation, such as aten.add.Tensor and aten.add.Scalar, share one entry.
    name = str(getattr(node.target, "overloadpacket", node.target)).removeprefix("aten.")
    if function := noise.OPERATIONS.get(name) or recurrent.OPERATIONS.get(name):
        return functools.partial(function, next(keys))
    if name in images.RESIZINGS:
        return functools.partial(images.resize, node.target)
    if function := operations.OPERATIONS.get(name) or images.OPERATIONS.get(name):
        return function
    raise NotImplementedError(f"adapt does not support the PyTorch operation {_describe(node)}")


def _like(expected: Any, value: Any, node: Node) -> Any:
    """Give a result the type that PyTorch found for it, and check that the shapes agree."""
    if not isinstance(expected, torch.Tensor):
        return value
    value = jnp.asarray(value).astype(jax_dtype(expected.dtype))
    if value.shape != tuple(expected.shape):
        raise _unsupported_use(node)
    return value


def _unsupported_use(node: Node) -> NotImplementedError:
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    return NotImplementedError(f"adapt does not support this use of {_describe(source)}")


def _describe(node: Node) -> str:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return f"{node.target}, in {modules[-1][0]} ({modules[-1][1]})" if modules else str(node.target)
