"""Imports run down the floors that docs/architecture.md draws."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxdrop"):
            inner = node.module.split(".")[1:2]
            yield from inner or (alias.name for alias in node.names)


def test_imports_run_downward():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    lines = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1].splitlines()
    floor = {
        name: depth
        for depth, line in enumerate(lines)
        for name in re.findall(r"(\w+)(?:/|\.py)", line)
    }
    for path in (ROOT / "jaxdrop").rglob("*.py"):
        part = path.relative_to(ROOT / "jaxdrop").parts[0].removesuffix(".py")
        for other in () if part.startswith("__") else imported(path):
            assert other == part or floor[other] > floor[part], f"{path} imports {other}"
