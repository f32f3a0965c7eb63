"""Fit a calibrated model to a table, and save it."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import jaxdrop as jd
from jaxdrop.commands import tables
from jaxdrop.commands.options import check_output, check_seed
from jaxdrop.data import Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="a CSV, TSV or Parquet file")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    tables.add_target_arguments(parser, required=True)


def run(options: argparse.Namespace) -> None:
    from jaxdrop.estimators import DropoutClassifier, DropoutRegressor  # slow to import
    from jaxdrop.estimators.base import MIN_ROWS

    check_output(options.out, options.table)
    check_seed(options.seed)
    schema, rows, _ = tables.read_and_describe(options)
    kind = DropoutClassifier if schema.classes else DropoutRegressor
    train, test = (
        jd.data.split(options.seed, rows, len(rows.x) // 5) if len(rows.x) >= 20 else (None, None)
    )
    if train is None or test is None or np.ptp(train.y) == 0:
        print("\nToo few rows to hold any out, so the model's quality is unknown.")
    else:
        print(f"\nOn {len(test.x):,} held-out rows, fitted to the other {len(train.x):,}:")
        model = kind(random_state=options.seed).fit(*train)
        lines = (
            _classified(model, train, test, len(schema.classes))
            if schema.classes
            else _regressed(model, train, test)
        )
        if len(train.x) < MIN_ROWS:
            lines.append(f"with fewer than {MIN_ROWS} rows, that model was not tuned or calibrated")
        print(*(f"   {line}" for line in lines), sep="\n", flush=True)
    model = kind(random_state=options.seed).fit(*rows)
    jd.save(options.out, {"schema": schema, "estimator": model})
    print(f"\nFitted to all rows at dropout rate {model.rate_:g}, and saved as {options.out}")


def _classified(model: Any, train: Rows, test: Rows, classes: int) -> list[str]:
    probs, sets = np.zeros((2, len(test.x), classes))  # a rare class may be in the test rows only
    found = model.predict_all(test.x)
    probs[:, model.classes_], sets[:, model.classes_] = found["probabilities"], found["sets"]
    covered = sets[np.arange(len(sets)), test.y].mean()
    guess = np.mean(test.y == np.bincount(train.y).argmax())
    return [
        f"accuracy {jd.metrics.accuracy(probs, test.y):.3f}; the commonest class gives {guess:.3f}",
        f"log-loss {jd.metrics.nll(probs, test.y):.3f}",
        f"90% sets cover {covered:.0%}, with {sets.sum(1).mean():.2f} classes on average",
    ]


def _regressed(model: Any, train: Rows, test: Rows) -> list[str]:
    found = model.predict_all(test.x)
    rmse, guess = (np.sqrt(np.mean((p - test.y) ** 2)) for p in (found["mean"], train.y.mean()))
    lower, upper = found["intervals"].T
    covered = np.mean((lower <= test.y) & (test.y <= upper))
    return [
        f"RMSE {rmse:.4g}; the mean alone gives {guess:.4g}",
        f"90% intervals cover {covered:.0%}, and are {np.mean(upper - lower):.4g} wide on average",
    ]
