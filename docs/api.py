"""Write the API reference from the signatures and docstrings: `make docs`."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = [
    "jaxdrop",
    "jaxdrop.analysis",
    "jaxdrop.metrics",
    "jaxdrop.calibration",
    "jaxdrop.acquisition",
    "jaxdrop.estimators",
    "jaxdrop.plots",
    "jaxdrop.data",
    "jaxdrop.data.tables",
]


def signature(name: str, value: Any) -> str:
    """Without annotations, which would bury the names."""
    found = inspect.signature(value)
    plain = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return f"{name}{found.replace(parameters=plain, return_annotation=found.empty)}"


def prose(docstring: str) -> str:
    """Markdown: argument sections become lists, and doctests become code."""
    blocks = []
    for block in inspect.cleandoc(docstring).split("\n\n"):
        if block.startswith(">>>"):
            block = f"```pycon\n{re.sub(r' +# doctest:.*', '', block)}\n```"
        elif re.match(r"\w+:\n", block):
            block = re.sub(r"\n    (\S+): ", r"\n- `\1`: ", block.replace("\n        ", " "))
            block = block.replace(":\n", ":\n\n", 1)
        blocks.append(block)
    return "\n\n".join(blocks)


def own_docstring(value: Any) -> str:
    """Named tuples and dataclasses make up a docstring from their fields, which does not count."""
    text = value.__doc__ or ""
    return "" if text.startswith(f"{getattr(value, '__name__', '')}(") else text


def entry(name: str, value: Any) -> Iterator[str]:
    if not own_docstring(value):
        raise ValueError(f"{name} is public, but has no docstring")
    yield f"### {name}"
    yield f"`{signature(name, value)}`"
    yield prose(value.__doc__)
    members = {} if not inspect.isclass(value) else vars(value)
    lines = [
        f"- `{key if isinstance(member, property) else signature(key, member)}`: "
        + " ".join(member.__doc__.split())
        for key, member in members.items()
        if (inspect.isfunction(member) or isinstance(member, property))
        and member.__doc__
        and not key.startswith("_")
    ]
    if lines:
        yield from ("Methods and properties:", "\n".join(lines))


def reference() -> str:
    index, blocks = [], []
    for path in MODULES:
        module = importlib.import_module(path)
        index.append(f"[{path}](#{path.replace('.', '')})")
        blocks += [f"## {path}", prose(module.__doc__)]
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                blocks += entry(name, value)
    head = ["# API reference", "`make docs` writes this page from the docstrings."]
    return "\n\n".join([*head, " · ".join(index), *blocks]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
