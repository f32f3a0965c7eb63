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
    client = nbclient.NotebookClient(
        notebook,
        timeout=180,
        record_timing=False,
        store_widget_state=False,
        resources={"metadata": {"path": path.parent}},
    )
    client.comm_open_handlers.clear()  # answering a widget's messages can stall the kernel
    for cell in client.execute().cells:
        shown = [output.get("data", {}) for output in cell.get("outputs", ())]
        # A slider needs a running kernel, so readers of the file see a note in its place.
        if any("application/vnd.jupyter.widget-view+json" in data for data in shown):
            note = "(A slider appears here when the notebook runs.)"
            cell.outputs = [nbformat.v4.new_output("stream", name="stdout", text=note)]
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
