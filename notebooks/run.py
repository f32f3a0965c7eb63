"""Run notebooks from top to bottom. With --save, keep their outputs.

python notebooks/run.py [--save] NOTEBOOK...
"""

import argparse
import time
from pathlib import Path

import nbclient
import nbformat

MOST_BYTES = 500_000


def run(path: Path, save: bool) -> None:
    notebook, began = nbformat.read(path, as_version=4), time.perf_counter()
    nbclient.execute(notebook, cwd=path.parent, record_timing=False)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            # A slider needs a running kernel, so readers of the file see a note in its place.
            if "application/vnd.jupyter.widget-view+json" in output.get("data", ()):
                output.data = {"text/plain": "(A slider appears here when the notebook runs.)"}
    text = nbformat.writes(notebook) + "\n"
    print(f"{path.name}: {time.perf_counter() - began:.0f} s, {len(text) // 1000} kB")
    if len(text) > MOST_BYTES:
        raise SystemExit(f"{path} is larger than {MOST_BYTES:,} bytes with its outputs")
    if save:
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", type=Path, nargs="+")
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    for notebook in options.notebooks:
        run(notebook, options.save)
