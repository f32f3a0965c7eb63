"""Fit a calibrated model to a table, and save it."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import jaxdrop as jd
from jaxdrop import storage
from jaxdrop.commands import Output, tables
from jaxdrop.commands.options import check_output, check_seed
from jaxdrop.data import Rows

if TYPE_CHECKING:
    from jaxdrop.estimators import DropoutClassifier, DropoutRegressor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a CSV, TSV or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    tables.add_target_arguments(parser, required=True)


def run(options: argparse.Namespace) -> Output:
    """Measure a model on held-out rows, and then fit one to all rows."""
    # scikit-learn is slow to import, and `--help` does not need it.
    from jaxdrop.estimators import DropoutClassifier, DropoutRegressor
    from jaxdrop.estimators.base import MIN_ROWS

    check_output(options.out, options.table)
    check_seed(options.seed)
    schema, rows, _ = tables.read_and_describe(options)
    estimator = DropoutClassifier if schema.classes else DropoutRegressor
    train, test = (
        jd.data.split(options.seed, rows, len(rows.x) // 5) if len(rows.x) >= 20 else (None, None)
    )
    if train is None or test is None or np.ptp(train.y) == 0:
        print("\nToo few rows to hold any out, so the model's quality is unknown.")
    else:
        print(f"\nOn {len(test.x):,} held-out rows, fitted to the other {len(train.x):,}:")
        model = estimator(random_state=options.seed).fit(*train)
        lines = (
            _classifier_scores(model, train, test, len(schema.classes))
            if schema.classes
            else _regressor_scores(model, train, test)
        )
        if len(train.x) < MIN_ROWS:
            lines.append(f"with fewer than {MIN_ROWS} rows, that model was not tuned or calibrated")
        print(*(f"   {line}" for line in lines), sep="\n")
    model = estimator(random_state=options.seed).fit(*rows)
    return Output(
        {options.out: storage.to_bytes({"schema": schema, "estimator": model})},
        f"\nFitted to all rows at dropout rate {model.rate_:g}, and saved as {options.out}",
    )


def _classifier_scores(
    model: "DropoutClassifier", train: Rows, test: Rows, classes: int
) -> list[str]:
    # A rare class may be in the test rows only.
    probs, sets = np.zeros((2, len(test.x), classes))
    predicted = model.predict_all(test.x)
    probs[:, model.classes_], sets[:, model.classes_] = (
        predicted["probabilities"],
        predicted["sets"],
    )
    covered = sets[np.arange(len(sets)), test.y].mean()
    guess = np.mean(test.y == np.bincount(train.y).argmax())
    return [
        f"accuracy {jd.metrics.accuracy(probs, test.y):.3f}; the commonest class gives {guess:.3f}",
        f"log-loss {jd.metrics.nll(probs, test.y):.3f}",
        f"90% sets cover {covered:.0%}, with {sets.sum(1).mean():.2f} classes on average",
    ]


def _regressor_scores(model: "DropoutRegressor", train: Rows, test: Rows) -> list[str]:
    predicted = model.predict_all(test.x)
    rmse, guess = (np.sqrt(np.mean((p - test.y) ** 2)) for p in (predicted["mean"], train.y.mean()))
    lower, upper = predicted["intervals"].T
    covered = np.mean((lower <= test.y) & (test.y <= upper))
    return [
        f"RMSE {rmse:.4g}; the mean alone gives {guess:.4g}",
        f"90% intervals cover {covered:.0%}, and are {np.mean(upper - lower):.4g} wide on average",
    ]
