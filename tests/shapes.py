"""Check the shapes in jaxdrop's annotations on every call. `conftest.py` turns this on."""

import functools
import inspect
import typing

import jax
import jaxtyping
import numpy as np

_jaxtyped = jaxtyping.jaxtyped


def install():
    # The hook decorates every function, which costs much time, so those without shapes are spared.
    jaxtyping.jaxtyped = lambda typechecker: check
    jaxtyping.install_import_hook("jaxdrop", None)


def check(function):
    """Only arrays are checked, so a test can still pass bad input and see jaxdrop's own error."""
    if not inspect.isfunction(function) or not any(map(shapes, function.__annotations__.values())):
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*arguments, **options):
        with _jaxtyped("context"):
            for name, value in signature.bind(*arguments, **options).arguments.items():
                verify(value, signature.parameters[name].annotation)
            result = function(*arguments, **options)
            verify(result, signature.return_annotation)
        return result

    return checked


def shapes(annotation):
    """List the shapes that an annotation names."""
    if isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray):
        return [annotation.dim_str] if annotation.dim_str else []
    return [shape for part in typing.get_args(annotation) for shape in shapes(part)]


def verify(value, annotation):
    if isinstance(value, tuple) and typing.get_origin(annotation) is tuple:
        for part, own in zip(value, typing.get_args(annotation), strict=False):
            verify(part, own)
    elif isinstance(value, jax.Array | np.ndarray) and shapes(annotation):
        choices = tuple(
            c for c in typing.get_args(annotation) or [annotation] if isinstance(c, type)
        )
        if any(map(shapes, choices)) and not isinstance(value, choices):
            raise TypeError(f"{value.dtype}{list(value.shape)} is not {annotation}")
