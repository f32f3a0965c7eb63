"""What all adapters share: how a row goes into a model, and how one array comes out."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

Output = str | int | Callable[[Any], Any] | None

# Models that take their key as an argument use one of these names for it.
KEY_NAMES = ("key", "rng", "dropout_key", "dropout_rng")


class Request(NamedTuple):
    """The arguments of `adapt` that an adapter needs."""

    model: Any
    variables: PyTree
    output: Output
    arguments: dict[str, object]


class Translation(NamedTuple):
    """A model as a pure function, `call(key, params, state, inputs, noisy)`, and its arrays."""

    call: Callable[[PRNGKeyArray, PyTree, PyTree, PyTree, bool], Array]
    params: PyTree  # The arrays that training may change.
    state: PyTree  # All other arrays, such as stored statistics.


def key_stream(key: PRNGKeyArray) -> Iterator[PRNGKeyArray]:
    """Yield independent keys of the same kind as `key`, so that stratified ones stay so."""
    return (jax.random.fold_in(key, count) for count in itertools.count())


def as_row(row: PyTree) -> PyTree:
    """Turn a tokenizer's output, PyTorch's tensors and lists of numbers into what JAX takes."""
    return jax.tree.map(
        lambda part: part if isinstance(part, jax.Array) else np.asarray(part),
        dict(row) if isinstance(row, Mapping) else row,
        is_leaf=lambda node: isinstance(node, list) and all(map(np.isscalar, node)),
    )


def as_arguments(method: Callable, inputs: PyTree) -> tuple[tuple, dict[str, Any]]:
    """Spread a tuple or a dict over a method's arguments, unless it takes them as one."""
    signature = inspect.signature(method)
    try:
        if isinstance(inputs, tuple):
            signature.bind_partial(*inputs)
            return inputs, {}
        if isinstance(inputs, dict):
            signature.bind_partial(**inputs)
            return (), inputs
    except TypeError:
        pass
    return (inputs,), {}


def accepted(method: Callable, offers: Mapping[str, object]) -> dict[str, object]:
    """Keep the keyword arguments that a method names in its signature."""
    names = inspect.signature(method).parameters
    return {name: value for name, value in offers.items() if name in names}


def choose_output(outputs: Any, output: Output) -> Any:
    """Take one array of the model's own library from all that the model returned."""
    if callable(output):
        outputs = output(outputs)
    elif output is not None:
        try:
            outputs = _part(outputs, output)
        except (LookupError, AttributeError, TypeError):
            raise ValueError(f"output is {output!r}, but {_describe(outputs)}") from None
    elif hasattr(outputs, "logits") or (isinstance(outputs, Mapping) and "logits" in outputs):
        outputs = _part(outputs, "logits")
    elif isinstance(outputs, Mapping | tuple | list) and len(outputs) == 1:
        [outputs] = outputs.values() if isinstance(outputs, Mapping) else outputs
    if not hasattr(outputs, "shape"):
        raise ValueError(f"{_describe(outputs)}; choose one array with adapt(model, output=...)")
    return outputs


def drop_batch_axis(outputs: Array) -> Array:
    """Take the one row from the outputs for a batch of one."""
    if outputs.shape[:1] == (1,):
        return outputs[0]
    if outputs.ndim <= 1:  # The model has squeezed or flattened its batch axis away.
        return outputs
    raise ValueError(
        f"the model returned shape {outputs.shape} for a batch of one row. If it takes single "
        "rows, pass batched=False to adapt"
    )


def _part(outputs: Any, name: str | int) -> Any:
    if hasattr(outputs, "shape"):
        raise TypeError("an array has no parts")
    if isinstance(name, int) or isinstance(outputs, Mapping):
        return outputs[name]
    return getattr(outputs, name)


def _describe(outputs: object) -> str:
    if isinstance(outputs, Mapping):
        return f"the model returns {list(outputs)}"
    if isinstance(outputs, tuple | list):
        return f"the model returns {len(outputs)} outputs"
    return f"the model returns one {type(outputs).__name__}"
