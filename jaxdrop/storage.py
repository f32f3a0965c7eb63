"""Save and load nets, parameters, training state and estimators. docs/saving.md has the format.

Loading runs no code from the file: it holds arrays and JSON, and can only name classes that are
already defined, whose objects are filled in without calling them.
"""

import contextlib
import importlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop.nets.layers import ACTIVATIONS
from jaxdrop.nets.spec import Spec

VERSION = 1

# Where our other classes are defined. They are slow to import, so only a file that needs them does.
_HOMES = ("jaxdrop.estimators", "jaxdrop.data.tables")
_DAMAGE = zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError, RuntimeError


class Storable:
    """Marks a class whose objects are no more than their attributes."""


def save(path: str | os.PathLike, value: Any) -> None:
    """Write a net, parameters, a state, an estimator, or tuples, lists and dicts of them.

    The old file stays whole until the new one is.
    """
    arrays: dict[str, Any] = {}
    manifest = {"format": "jaxdrop", "version": VERSION, "value": _encode(value, arrays)}
    with replacing(path) as file:
        np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def load(path: str | os.PathLike) -> Any:
    """Read what `save` wrote. Define your own layer classes before you load a net that has them."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                manifest = json.loads(archive["manifest"].tobytes())
                if manifest["format"] != "jaxdrop":
                    raise KeyError("format")
                if manifest["version"] <= VERSION:
                    return _decode(manifest["value"], archive)
        except _UnknownClassError as error:
            raise ValueError(
                f"{path} holds a {error}, which must be defined before loading"
            ) from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a jaxdrop file, or is truncated or damaged") from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, and this jaxdrop reads up to "
        f"{VERSION}; upgrade jaxdrop"
    )


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is whole and on the disk."""
    path = Path(path).resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    def each(values: Any) -> list[Any]:
        return [_encode(part, arrays) for part in values]

    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": each(value.tolist())}
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return {
            "key": _encode(jax.random.key_data(value), arrays),
            "impl": str(jax.random.key_impl(value)),
        }
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        name, array = str(len(arrays)), np.asarray(value)
        foreign = (
            array.dtype.kind == "V" and not array.dtype.names
        )  # NumPy cannot store bfloat16 and its like
        arrays[name] = array.view(f"u{array.itemsize}") if foreign else array
        kind = (
            "jax"
            if isinstance(value, jax.Array)
            else "numpy"
            if isinstance(value, np.ndarray)
            else "scalar"
        )
        return {"array": name, "kind": kind, "view": array.dtype.name if foreign else None}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if issubclass(type(value), Spec | Storable) or _is_record(type(value)):
        fields = value._asdict() if _is_record(type(value)) else vars(value)
        return {
            "class": _name(type(value)),
            "fields": dict(zip(fields, each(fields.values()), strict=True)),
        }
    if type(value) in (tuple, list, dict):
        return {type(value).__name__: each(value.items() if isinstance(value, dict) else value)}
    for name, function in ACTIVATIONS.items():
        if value is function:
            return {"function": name}
    hint = (
        "; code is never saved, so name the activation, or save only a model's arrays"
        if callable(value)
        else ""
    )
    raise ValueError(f"cannot save {value!r}{hint}")


def _decode(node: Any, archive: Any) -> Any:
    def each(nodes: Any) -> list[Any]:
        return [_decode(part, archive) for part in nodes]

    match node:
        case {"array": name, "kind": kind, "view": view}:
            array = archive[name].view(jnp.dtype(view)) if view else archive[name]
            # Without x64, JAX would round 64-bit values, so those stay NumPy's.
            if kind == "jax" and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
                return jnp.asarray(array)
            return array[()] if kind == "scalar" else array
        case {"objects": items}:
            return np.array(each(items), dtype=object)
        case {"key": data, "impl": impl}:
            return jax.random.wrap_key_data(_decode(data, archive), impl=impl)
        case {"class": name, "fields": fields}:
            return _build(_find(name), dict(zip(fields, each(fields.values()), strict=True)))
        case {"tuple": items}:
            return tuple(each(items))
        case {"list": items}:
            return each(items)
        case {"dict": items}:
            return dict(each(items))
        case {"function": name}:
            return ACTIVATIONS[name]
        case dict() | list():
            raise KeyError(node)
    return node


class _UnknownClassError(Exception):
    pass


def _name(cls: type) -> str:
    """The package and the class, so that moving a class between modules breaks no file."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def _is_record(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def _find(name: str) -> type:
    for home in (None, *_HOMES) if name.startswith("jaxdrop.") else (None,):
        if home is not None:
            importlib.import_module(home)
        known = [
            *_descendants(Spec),
            *_descendants(Storable),
            *filter(_is_record, _descendants(tuple)),
        ]
        for cls in reversed(known):  # the latest, if a notebook has defined it again
            if _name(cls) == name:
                return cls
    raise _UnknownClassError(name)


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    if _is_record(cls):
        fields = cls._field_defaults | fields  # a field that is newer than the file
        return tuple.__new__(cls, [fields[name] for name in cls._fields])
    value = object.__new__(cls)
    vars(value).update(fields)
    return value
