"""Predict each row of a table with a saved model, and say how sure that is."""

import argparse
import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxdrop import storage
from jaxdrop.commands import Output, tables
from jaxdrop.commands.options import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file from jaxdrop fit")
    parser.add_argument("table", type=Path, help="a CSV, TSV, Excel or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV")
    parser.add_argument(
        "--coverage", type=float, default=0.9, help="of sets and intervals; default: 0.9"
    )
    parser.add_argument(
        "--id",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy it to the output; repeatable",
    )
    tables.add_format_arguments(parser)


def run(options: argparse.Namespace) -> Output:
    """Make a CSV file with one line for each row of the table."""
    from jaxdrop.data.tables import read_new_rows  # pandas is slow to import.

    check_output(options.out, options.model, options.table)
    saved = storage.load(options.model)
    if not isinstance(saved, dict) or saved.keys() != {"schema", "estimator"}:
        raise ValueError(f"{options.model} was not written by jaxdrop fit")
    model, classes = saved["estimator"], saved["schema"].classes
    x, carried = read_new_rows(
        options.table,
        saved["schema"],
        tables.file_format(options),
        carry=options.id,
        mark_unknown=model.__sklearn_tags__().input_tags.allow_nan,
    )
    predicted = model.predict_all(x, options.coverage)
    columns = (
        _class_columns(predicted, np.array(classes, object))
        if classes
        else _number_columns(predicted)
    )
    message = f"Wrote {len(x):,} predictions to {options.out}"
    if carried.index[-1] > len(x):
        columns["row"] = carried.index
        message += "; as rows were skipped, its last column gives each one's row below the header"
    ids = {
        _as_text(f"input {name}" if name in columns else name): map(_as_text, cells)
        for name, cells in carried.items()
    }
    columns = ids | columns

    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return Output({options.out: text.getvalue().encode()}, message)


def _class_columns(
    predicted: dict[str, np.ndarray], names: np.ndarray
) -> dict[str, Iterable[object]]:
    probs = predicted["probabilities"]
    return {
        "prediction": map(_as_text, names[probs.argmax(1)]),
        **{f"probability {name}": probs[:, index].round(6) for index, name in enumerate(names)},
        "set": (_as_text("|".join(names[chosen])) for chosen in predicted["sets"]),
        **{name: predicted[name].round(6) for name in ("entropy", "margin", "mutual_information")},
    }


def _number_columns(predicted: dict[str, np.ndarray]) -> dict[str, Iterable[object]]:
    lower, upper = predicted["intervals"].T
    spreads = {"std": "variance", "noise_std": "noise", "disagreement_std": "disagreement"}
    columns = {"prediction": predicted["mean"], "lower": lower, "upper": upper}
    return columns | {name: np.sqrt(predicted[part]) for name, part in spreads.items()}


def _as_text(label: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = label.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+]?[\d.]+", label
    )
    return f"'{label}" if formula else label
