"""Turn a value into a tree of JSON nodes and a set of arrays, and back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxdrop.nets.activations import ACTIVATIONS
from jaxdrop.storage import classes
from jaxdrop.storage.arrays import decode_array, decode_key, encode_array

Node = bool | int | float | str | dict[str, Any] | None

_MAX_DEPTH = 200  # Loading this many levels stays well within Python's recursion limit.
_MAX_DECIMAL_BITS = 1024  # Python limits the digits of a decimal number, but not of a hex one.
_PLAIN_TYPES = (type(None), bool, int, float, str)


def encode(value: Any, arrays: dict[str, np.ndarray], depth: int = 0) -> Node:
    """Return the node for a value, and add its arrays to `arrays`.

    Types are compared exactly, because an object of a subclass would come back as its base.
    """
    if depth > _MAX_DEPTH:
        raise ValueError("cannot save a value that holds itself, or is nested so deeply")

    def each(parts: Iterable[object]) -> list[Node]:
        return [encode(part, arrays, depth + 1) for part in parts]

    cls = type(value)
    if cls in _PLAIN_TYPES:
        return _encode_plain(value)
    if cls in (tuple, list, dict):
        return {cls.__name__: each(value.items() if cls is dict else value)}
    if cls is np.ndarray and value.dtype == object:
        if value.ndim == 1 and all(type(item) in _PLAIN_TYPES for item in value):
            return {"objects": each(value)}
        return {"cells": each(value.flat), "shape": value.shape, "dtype": "O"}
    if cls is np.ndarray and value.dtype == np.dtypes.StringDType():
        return {"cells": each(value.flat), "shape": value.shape, "dtype": "T"}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return encode_array(value, arrays)
    if classes.is_storable(cls):
        fields = classes.fields_of(value)
        nodes = dict(zip(fields, each(fields.values()), strict=True))
        return {**classes.describe(cls, fields), "fields": nodes}
    for name, function in ACTIVATIONS.items():
        if value is function:
            return {"function": name}
    if callable(value):
        raise ValueError(
            f"cannot save {value!r}; code is never saved, so name the activation, or save only a "
            "model's arrays"
        )
    raise ValueError(
        f"cannot save an object of type {cls.__name__}; convert it to arrays, or to plain numbers, "
        "strings, tuples, lists and dicts"
    )


def decode(node: Node, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the value that a node stands for."""

    def each(nodes: Iterable[Node]) -> list[Any]:
        return [decode(part, arrays) for part in nodes]

    if not isinstance(node, dict | list):
        return node
    match node:
        case {"array": _}:
            return decode_array(node, arrays)
        case {"key": _}:
            return decode_key(node, arrays)
        case {"objects": items}:
            cells, shape = _flatten_lists(each(items))
            return _object_array(cells, shape)
        case {"cells": items, "shape": shape, "dtype": "O" | "T" as dtype}:
            return _object_array(each(items), shape).astype(dtype)
        case {"class": _, "fields": nodes}:
            cls = classes.find(node, nodes)
            return classes.build(cls, dict(zip(nodes, each(nodes.values()), strict=True)))
        case {"tuple": items}:
            return tuple(each(items))
        case {"list": items}:
            return each(items)
        case {"dict": items}:
            return dict(each(items))
        case {"int": digits}:
            return int(digits, 16)
        case {"function": name}:
            return ACTIVATIONS[name]
    raise KeyError(node)


def _encode_plain(value: bool | int | float | str | None) -> Node:
    if isinstance(value, int) and value.bit_length() > _MAX_DECIMAL_BITS:
        return {"int": hex(value)}
    if isinstance(value, str) and not value.isascii() and json.loads(json.dumps(value)) != value:
        raise ValueError(
            f"cannot save {value[:60]!a}, which has two surrogates that would load as one "
            "character; decode the text properly"
        )
    return value


def _object_array(cells: Sequence[object], shape: Sequence[int]) -> np.ndarray:
    # `np.array` would look inside the cells, and take sequences there for further axes.
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _flatten_lists(cells: list[Any]) -> tuple[list[Any], list[int]]:
    """Return the cells and the shape of an array that `tolist` turned into nested lists."""
    shape = [len(cells)]
    while cells and all(type(cell) is list and len(cell) == len(cells[0]) for cell in cells):
        shape.append(len(cells[0]))
        cells = [item for cell in cells for item in cell]
    return cells, shape
