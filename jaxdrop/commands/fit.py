"""Fit a calibrated model to a table, and save it."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import jaxdrop as jd
from jaxdrop import storage
from jaxdrop.analysis.report import format_table
from jaxdrop.commands import Output, tables
from jaxdrop.commands.options import check_output, check_seed
from jaxdrop.data import Rows

if TYPE_CHECKING:
    from jaxdrop.estimators import DropoutClassifier, DropoutRegressor

_MOST_HELD_OUT = 50_000
_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a CSV, TSV, Excel or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    tables.add_target_arguments(parser, required=True)
    tables.add_split_arguments(parser)


def run(options: argparse.Namespace) -> Output:
    """Measure a model on held-out rows, and then fit one to all rows."""
    # scikit-learn is slow to import, and `--help` does not need it.
    from jaxdrop.estimators import DropoutClassifier, DropoutRegressor
    from jaxdrop.estimators.base import MIN_ROWS
    from jaxdrop.estimators.rows import TooAlikeError, hold_out

    check_output(options.out, options.table)
    check_seed(options.seed)
    (schema, rows, _), groups, times = tables.read_with_splits(options)

    def fit(part: np.ndarray | slice) -> "DropoutClassifier | DropoutRegressor":
        estimator = DropoutClassifier if schema.classes else DropoutRegressor
        return estimator(random_state=options.seed).fit(
            rows.x[part],
            rows.y[part],
            groups=None if groups is None else groups[part],
            times=None if times is None else times[part],
        )

    try:
        is_plain = groups is None and times is None
        share = min(1 / 5, _MOST_HELD_OUT / len(rows.y)) if is_plain else 1 / 5
        train, held = hold_out(options.seed, share, rows.y, groups, times)
        if len(rows.y) < 20 or np.ptp(rows.y[train]) == 0:
            raise TooAlikeError
        model, known, test = fit(train), rows.y[train], rows.take(held)
    except TooAlikeError:
        print("\nToo few rows, groups or times to hold any out, so the model's quality is unknown.")
    else:
        new = "" if groups is None else " of new groups"
        late = "" if times is None else " from the latest times"
        print(f"\nOn {len(held):,} held-out rows{new}{late}, fitted to {len(train):,} others:")
        lines = (
            _classifier_scores(model, known, test, schema.classes)
            if isinstance(model, DropoutClassifier)
            else _regressor_scores(model, known, test)
        )
        if len(known) < MIN_ROWS:
            lines.append(f"with fewer than {MIN_ROWS} rows, that model was not tuned or calibrated")
        print(*(f"   {line}" for line in lines), sep="\n")
    model = fit(slice(None))
    rates = ", ".join(f"{setting.rate:g}" for setting in model.settings_)
    return Output(
        {options.out: storage.to_bytes({"schema": schema, "estimator": model})},
        f"\nFitted to all rows at dropout rates {rates}, and saved as {options.out}",
    )


def _classifier_scores(
    model: "DropoutClassifier", known: np.ndarray, test: Rows, classes: tuple[str, ...]
) -> list[str]:
    # A rare class may be in the test rows only.
    probs, sets = np.zeros((2, len(test.x), len(classes)))
    predicted = model.predict_all(test.x)
    probs[:, model.classes_] = predicted["probabilities"]
    sets[:, model.classes_] = predicted["sets"]
    covered = sets[np.arange(len(sets)), test.y]
    guess = np.mean(test.y == np.bincount(known).argmax())
    return [
        f"accuracy {jd.metrics.accuracy(probs, test.y):.3f}; the commonest class gives {guess:.3f}",
        f"log-loss {jd.metrics.nll(probs, test.y):.3f}",
        f"90% sets cover {covered.mean():.0%}, with {sets.sum(1).mean():.2f} classes on average",
        *_coverage_of_classes(covered, test.y, classes),
    ]


def _coverage_of_classes(covered: np.ndarray, y: np.ndarray, classes: tuple[str, ...]) -> list[str]:
    counts, hits = (np.bincount(y, weights, len(classes)) for weights in (None, covered))
    shares = np.where(counts, hits / np.maximum(counts, 1), np.inf)
    shown = np.sort(np.argsort(shares, kind="stable")[:_CLASSES_SHOWN])
    cells = [
        [f"   {classes[c]}", f"{shares[c]:.0%} of {counts[c]:,}" if counts[c] else "none held out"]
        for c in shown
    ]
    rest = [f"   and {len(classes) - len(shown):,} classes that are covered no worse"]
    return format_table(cells).splitlines() + rest * (len(shown) < len(classes))


def _regressor_scores(model: "DropoutRegressor", known: np.ndarray, test: Rows) -> list[str]:
    predicted = model.predict_all(test.x)
    errors = np.abs(predicted["mean"] - test.y)
    rmse, guess = (np.sqrt(np.mean(each**2)) for each in (errors, known.mean() - test.y))
    lower, upper = predicted["intervals"].T
    covered = np.mean((lower <= test.y) & (test.y <= upper))
    return [
        f"RMSE {rmse:.4g}; the mean alone gives {guess:.4g}",
        f"median error {np.median(errors):.4g}",
        f"90% intervals cover {covered:.0%}, and are {np.mean(upper - lower):.4g} wide on average",
    ]
