"""The entry point: find a model's library, and wrap what its adapter returns."""

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.adapters.calls import Output, Request, Translation, as_row, drop_batch_axis


class Library(NamedTuple):
    """A library whose models can be adapted."""

    package: str  # The package that defines the base class of its models.
    oldest: tuple[int, int]  # The oldest release that the adapter supports.
    adapter: str  # The module in `jaxdrop.adapters` that translates its models.
    batched: bool = True  # Whether its models usually take a batch, and not one row.
    has_variables: bool = False  # Whether its models keep some of their arrays elsewhere.
    channels_first: bool = False  # Whether an image's channels come before its pixels.


# Keras comes before PyTorch, because a Keras model on that backend is a PyTorch module too.
LIBRARIES = (
    Library("flax.linen", (0, 12), "linen", has_variables=True),
    Library("flax.nnx", (0, 12), "nnx"),
    Library("equinox", (0, 13), "equinox", batched=False, has_variables=True, channels_first=True),
    Library("keras", (3, 12), "keras"),
    Library("torch", (2, 9), "pytorch", channels_first=True),
)


def adapt(
    model: object,
    variables: PyTree = None,
    *,
    output: Output = None,
    arguments: Mapping[str, object] | None = None,
    batched: bool | None = None,
) -> tuple[Callable[[PRNGKeyArray | None, PyTree, PyTree], Array], PyTree]:
    """Turn a Flax, Equinox, Keras or PyTorch model into a function that jaxdrop can sample.

    With a key, the function runs the model with all its dropout on. With `None` for a key, it
    runs the model in evaluation mode, which is the mean net. Batch normalisation uses its stored
    statistics in both. The function keeps the model as it is now, and does not change it.

    Args:
        model: A module of Flax Linen, Flax NNX, Equinox or PyTorch (Hugging Face models
            included), or a Keras 3 model on the JAX backend.
        variables: The variables of a Linen module, or the `State` of an Equinox model.
        output: Which of the model's outputs to return: a name, a position, or a function of all
            of them. By default it is the only output, or the one named "logits".
        arguments: Further keyword arguments for each call of the model.
        batched: Whether the model takes a batch, so that a row needs a first axis of length 1.
            By default it does, unless it is an Equinox model.

    Returns:
        `fn(key, params, row)`, and `params`, which holds the trainable arrays and no others. A
        row is an array, a tuple of the model's arguments, or a dict of them by name.
    """
    library = _library_of(model)
    if variables is not None and not library.has_variables:
        raise ValueError(f"a {library.package} model holds its own arrays, so pass no variables")
    adapter = importlib.import_module(f"jaxdrop.adapters.{library.adapter}")
    request = Request(model, variables, output, dict(arguments or {}))
    translation: Translation = adapter.translate(request)
    if batched is None:
        batched = library.batched

    # `jit` remembers its traces, so the model's Python code runs once for each shape of row.
    @functools.partial(jax.jit, static_argnames="noisy")
    def run(key: PRNGKeyArray, params: PyTree, state: PyTree, row: PyTree, noisy: bool) -> Array:
        inputs = jax.tree.map(lambda part: part[None], row) if batched else row
        try:
            outputs = translation.call(key, params, state, inputs, noisy)
        except Exception as error:
            given = "a batch of one row" if batched else "one row"
            error.add_note(f"The model was given {given}: {jax.tree.map(jnp.shape, inputs)}")
            raise
        return drop_batch_axis(outputs) if batched else outputs

    def fn(key: PRNGKeyArray | None, params: PyTree, row: PyTree) -> Array:
        row = as_row(row)
        if key is None:
            return _without_noise(lambda key: run(key, params, translation.state, row, False))
        return run(key, params, translation.state, row, True)

    vars(fn)["channels_first"] = library.channels_first
    return fn, translation.params


def _library_of(model: object) -> Library:
    """Find the library from the names of the model's base classes, which imports no other."""
    homes = [f"{base.__module__}." for base in type(model).__mro__]
    for library in LIBRARIES:
        if callable(model) and any(home.startswith(f"{library.package}.") for home in homes):
            _check_version(library)
            return library
    raise TypeError(
        "adapt takes a model of Flax Linen, Flax NNX, Equinox, Keras 3 or PyTorch, got "
        f"{type(model).__module__}.{type(model).__qualname__}. A jaxdrop net, or a function "
        "fn(key, params, row), needs no adapting"
    )


def _check_version(library: Library) -> None:
    name = library.package.partition(".")[0]
    version = importlib.import_module(name).__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < library.oldest:
        oldest = ".".join(map(str, library.oldest))
        raise ImportError(f"adapt needs {name} {oldest} or newer, but {version} is installed")


def _without_noise(evaluate: Callable[[PRNGKeyArray], Array]) -> Array:
    """Evaluate a model that may ask for a key, and check that the key makes no difference."""
    key = jax.random.key(0)
    outputs = evaluate(key)
    try:
        # vmap refuses out_axes=None exactly when the output depends on the mapped argument.
        jax.eval_shape(jax.vmap(evaluate, out_axes=None), key[None])
    except ValueError:
        raise ValueError(
            "the model has no mean net, because it draws random numbers in evaluation mode too"
        ) from None
    return outputs
