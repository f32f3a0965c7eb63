"""Rewrite the tables of docs/experiments.md from the saved results.

python experiments/tables.py
"""

import json
import re
from pathlib import Path

import harness

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "experiments.md"


def with_current_tables(page: str) -> str:
    """A table follows its marker, as in `<!-- iris: training -->`."""

    def fill(match: re.Match) -> str:
        marker, name, title = match.groups()
        tables = json.loads((RESULTS / name / "results.json").read_text())["tables"]
        return f"{marker}\n{harness.markdown(title, tables[title])}\n"

    return re.sub(r"(<!-- (\w+): (.+) -->)\n(?:\|.*\n)*", fill, page)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
