"""The adapter for Keras 3 on the JAX backend.

Keras can copy a model only by saving it, which fails for many custom layers. So the adapter
notes each layer's attributes, and lends them back to the layer while JAX traces the model.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import keras
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.adapters import calls
from jaxdrop.adapters.flags import set_arguments

_WITH_STATISTICS = (keras.layers.BatchNormalization, keras.layers.SpectralNormalization)


def translate(request: calls.Request) -> calls.Translation:
    """Translate a model. Its parameters are a list, in the order of `trainable_variables`."""
    model = request.model
    if keras.backend.backend() != "jax":
        raise ValueError(
            f"adapt needs Keras on the JAX backend, but it runs on {keras.backend.backend()}. "
            "Set KERAS_BACKEND=jax before you import keras"
        )
    if not model.built:
        raise ValueError(f"the Keras model {model.name} has no weights yet: call it once first")
    layers = [(layer, dict(vars(layer))) for layer in model._flatten_layers()]
    generators = [generator for layer, _ in layers for generator in layer._seed_generators]
    trainable, fixed = list(model.trainable_variables), list(model.non_trainable_variables)

    def call(
        key: PRNGKeyArray, params: PyTree, state: PyTree, inputs: PyTree, noisy: bool
    ) -> Array:
        keys = calls.key_stream(key)
        with contextlib.ExitStack() as stack:
            for layer, attributes in layers:
                stack.enter_context(_lend(layer, attributes))
                vars(layer)["call"] = _in_mode(layer.call, noisy and not _stays_off(layer))
            for generator in generators:
                # A generator's own seeds are raw words, which cannot carry a stratified key.
                stack.enter_context(_lend(generator, vars(generator)))
                generator.next = lambda ordered=True: next(keys)
            values = zip([*trainable, *fixed], [*params, *state], strict=True)
            stack.enter_context(keras.StatelessScope(list(values)))
            args, kwargs = _as_arguments(model, inputs)
            outputs = model(*args, **kwargs, **request.arguments)
        return calls.choose_output(outputs, request.output)

    # These are copies, because `fit` hands the memory of its variables over to their new values.
    params, state = ([jnp.array(each.value) for each in group] for group in (trainable, fixed))
    return calls.Translation(call, params, state)


def _as_arguments(model: keras.Layer, inputs: PyTree) -> tuple[tuple, dict[str, Any]]:
    """A `Model` takes all its inputs as one argument, and a plain layer may take several."""
    if isinstance(model, keras.Model):
        return (inputs,), {}
    return calls.as_arguments(model.call, inputs)


def _stays_off(layer: keras.Layer) -> bool:
    """Tell whether a layer's training mode updates statistics or augments the data."""
    homes = (base.__module__ for base in type(layer).__mro__)
    augments = any(home.startswith("keras.src.layers.preprocessing.") for home in homes)
    return augments or isinstance(layer, _WITH_STATISTICS)


def _in_mode(method: Callable, training: bool) -> Callable:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = set_arguments(method, args, kwargs, {"training": training})
        return method(*args, **kwargs)

    return call


@contextlib.contextmanager
def _lend(owner: object, attributes: dict[str, Any]) -> Iterator[None]:
    """Give an object a copy of these attributes, and its own ones back afterwards."""
    own = vars(owner)
    object.__setattr__(owner, "__dict__", dict(attributes))
    try:
        yield
    finally:
        object.__setattr__(owner, "__dict__", own)
