"""Predict each row of a table with a saved model, and say how sure that is."""

import argparse
import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxdrop import storage
from jaxdrop.commands import tables
from jaxdrop.commands.options import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file from jaxdrop fit")
    parser.add_argument("table", type=Path, help="a CSV, TSV or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV")
    parser.add_argument(
        "--coverage", type=float, default=0.9, help="of sets and intervals; default: 0.9"
    )
    tables.add_format_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from jaxdrop.data.tables import read_features  # slow to import

    check_output(options.out, options.model, options.table)
    saved = storage.load(options.model)
    if not isinstance(saved, dict) or saved.keys() != {"schema", "estimator"}:
        raise ValueError(f"{options.model} was not written by jaxdrop fit")
    model, classes = saved["estimator"], saved["schema"].classes
    x = read_features(options.table, saved["schema"], tables.file_format(options))
    found = model.predict_all(x, options.coverage)
    columns = _classes(found, np.array(classes, object)) if classes else _numbers(found)

    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    with storage.replacing(options.out) as file:
        file.write(text.getvalue().encode())
    print(f"Wrote {len(x):,} predictions to {options.out}")


def _classes(found: dict[str, np.ndarray], names: np.ndarray) -> dict[str, Any]:
    probs = found["probabilities"]
    return {
        "prediction": map(_as_text, names[probs.argmax(1)]),
        **{f"probability {name}": probs[:, index].round(6) for index, name in enumerate(names)},
        "set": (_as_text("|".join(names[chosen])) for chosen in found["sets"]),
        **{name: found[name].round(6) for name in ("entropy", "margin", "mutual_information")},
    }


def _numbers(found: dict[str, np.ndarray]) -> dict[str, Any]:
    lower, upper = found["intervals"].T
    spreads = {"std": "variance", "noise_std": "noise", "disagreement_std": "disagreement"}
    columns = {"prediction": found["mean"], "lower": lower, "upper": upper}
    return columns | {name: np.sqrt(found[part]) for name, part in spreads.items()}


def _as_text(label: str) -> str:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    formula = label.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+]?[\d.]+", label
    )
    return f"'{label}" if formula else label
