"""Name a class in a file, find it again, and fill in its objects without calling it."""

import contextlib
import dataclasses
import importlib
import sys
import types
import uuid
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jaxdrop.spec import Spec

# These packages move their classes between modules, and give each a name of its own.
_MOVING_PACKAGES = ("jaxdrop", "optax")
# Some of these are slow to import, so each is tried only when those before it lack a class.
_OUR_MODULES = ("jaxdrop.api", "jaxdrop.data.tables", "jaxdrop.estimators", "jaxdrop.analysis")
_PROCESS = uuid.uuid4().hex


class Storable:
    """Marks a class whose objects are no more than their attributes."""


class UnknownClassError(Exception):
    """A file names a class that is not defined, or that cannot be told from another."""


def is_storable(cls: type) -> bool:
    """Return whether a file may hold objects of this class."""
    return issubclass(cls, Spec | Storable) or _is_named_tuple(cls)


def fields_of(value: Any) -> dict[str, Any]:
    """Return everything that an object holds, by name."""
    cls, fields = type(value), dict(getattr(value, "__dict__", {}))
    for name, slot in _slots(cls).items():
        with contextlib.suppress(AttributeError):  # A slot may be empty.
            fields[name] = slot.__get__(value)
    if _is_named_tuple(cls):
        if not fields and len(value) == len(value._fields):
            return dict(zip(value._fields, value, strict=True))
    elif all(type(name) is str for name in fields):
        # This fails for a class that also derives from a built-in type, such as list.
        with contextlib.suppress(TypeError):
            object.__new__(cls)
            return fields
    raise ValueError(f"cannot save a {cls.__name__}, because it holds more than its named fields")


def build(cls: Any, fields: Mapping[str, object]) -> object:
    """Return an object with these fields, without running any code of its class."""
    if _is_named_tuple(cls):
        # A field that is newer than the file takes its default.
        fields = {**getattr(cls, "_field_defaults", {}), **fields}
        return tuple.__new__(cls, [fields[name] for name in cls._fields])
    value, slots = object.__new__(cls), _slots(cls)
    for name, field in fields.items():
        if name in slots:
            slots[name].__set__(value, field)
        else:
            vars(value)[name] = field
    return value


def describe(cls: type, fields: Collection[str]) -> dict[str, str]:
    """Return the entries of a node from which `find` gives this class."""
    node = {"class": _full_name(cls), "module": cls.__module__}
    exported = _exported(cls.__module__, cls.__qualname__)
    if exported is cls and _package(cls.__module__) in _MOVING_PACKAGES:
        node["class"] = _short_name(cls)
    if exported is None:
        node["mark"] = _mark(cls)
        exported = [other for other in _storable_classes() if _full_name(other) == node["class"]][
            -1
        ]
    if exported is not cls:
        raise ValueError(
            f"cannot save a {_full_name(cls)}, because a class of that name has been defined "
            "again since; make the object anew, or give each class a name of its own"
        )
    if not _fits(cls, fields):
        raise ValueError(f"cannot save a {_full_name(cls)} that lacks some of its fields")
    return node


def find(node: Mapping[str, Any], fields: Collection[str]) -> type:
    """Return the one class that a node can mean, given the names of its fields."""
    name, candidates = node["class"], _candidates(node)
    for module in _OUR_MODULES if _package(name) in _MOVING_PACKAGES else ():
        if not any(_fits(cls, fields) for cls in candidates):
            importlib.import_module(module)
            candidates = _candidates(node)
    if not candidates:
        raise UnknownClassError(
            f"{name}, which must be defined before loading; import its module, or, if the class "
            "has moved, make it available under that name"
        )
    fitting = [cls for cls in candidates if _fits(cls, fields)]
    if not fitting:
        raise UnknownClassError(
            f"{name} with the fields {list(fields)}, but the class of that name has other fields; "
            "define it as it was when the file was saved"
        )
    best = [cls for cls in fitting if set(_declared_fields(cls)) == set(fields)] or fitting
    if len(best) > 1 and _package(name) not in _MOVING_PACKAGES:
        raise UnknownClassError(
            f"{name}, which could be {' or '.join(map(_full_name, best))}; load it in a process "
            "that defines only the right one"
        )
    return best[-1]


def _candidates(node: Mapping[str, Any]) -> list[type]:
    """Return the classes that answer to a node's name, from the oldest to the newest."""
    name, module = node["class"], node.get("module")
    if module is not None:
        is_short = not name.startswith(f"{module}.")
        path = name.removeprefix(f"{_package(name) if is_short else module}.")
        if exported := _exported(module, path):
            return [exported]
    known = list(_storable_classes())
    # Of a class that a notebook has defined several times, only the last one counts.
    newest = {_full_name(cls): cls for cls in known if _short_name(cls) == name}
    if newest and (module is None or _package(name) in _MOVING_PACKAGES):
        return list(newest.values())
    namesakes = [cls for cls in known if _full_name(cls) == name]
    return [cls for cls in namesakes if _mark(cls) == node.get("mark")] or namesakes


def _exported(module: str, path: str) -> type | None:
    """Return the storable class that an imported module has under a dotted name, if any."""
    found: object = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)  # `getattr` of a name could run code.
    return found if isinstance(found, type) and is_storable(found) else None


def _fits(cls: type, fields: Collection[str]) -> bool:
    """Return whether an object with these fields can be one of this class."""
    declared = _declared_fields(cls)
    absent, unknown = declared.keys() - set(fields), set(fields) - declared.keys()
    if _is_named_tuple(cls) and unknown and _package(cls.__module__) not in _MOVING_PACKAGES:
        return False
    return not any(declared[name] for name in absent) and not (absent and unknown)


def _declared_fields(cls: Any) -> dict[str, bool]:
    """Return the fields of a named tuple or dataclass, and whether an object must have each."""
    if _is_named_tuple(cls):
        return {name: name not in getattr(cls, "_field_defaults", {}) for name in cls._fields}
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name: field.default is dataclasses.MISSING for field in fields if field.init}


def _slots(cls: type) -> dict[str, types.MemberDescriptorType]:
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}


def _storable_classes() -> Iterator[type]:
    every = (cls for base in (Spec, Storable, tuple) for cls in _descendants(base))
    return filter(is_storable, dict.fromkeys(every))


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        yield child
        yield from _descendants(child)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _package(name: str) -> str:
    return name.partition(".")[0]


def _short_name(cls: type) -> str:
    return f"{_package(cls.__module__)}.{cls.__name__}"


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _mark(cls: type) -> str:
    """Return a text that tells, within this process, the classes that one function has made."""
    return f"{_PROCESS}-{id(cls)}"
