"""Check the shapes in jaxdrop's annotations on every call. `conftest.py` turns this on."""

import functools
import inspect
import typing

import jax
import jaxtyping
import numpy as np


def check(function):
    """Only arrays are checked, so a test can still pass bad input and see jaxdrop's own error."""
    signature = inspect.signature(function)
    # JAX builds dataclasses from placeholders, and from arrays with the extra axes of `vmap`.
    if function.__name__ == "__init__":
        return function

    @functools.wraps(function)
    def checked(*arguments, **options):
        for name, value in signature.bind(*arguments, **options).arguments.items():
            verify(value, signature.parameters[name].annotation)
        result = function(*arguments, **options)
        verify(result, signature.return_annotation)
        return result

    return checked


def verify(value, annotation):
    if isinstance(value, tuple) and typing.get_origin(annotation) is tuple:
        for part, own in zip(value, typing.get_args(annotation), strict=False):
            verify(part, own)
    elif isinstance(value, jax.Array | np.ndarray):
        choices = typing.get_args(annotation) or [annotation]
        shaped = [
            c for c in choices if isinstance(c, type) and issubclass(c, jaxtyping.AbstractArray)
        ]
        if any(choice.dim_str for choice in shaped) and not isinstance(value, tuple(choices)):
            raise TypeError(f"{value.dtype}{list(value.shape)} is not {annotation}")
