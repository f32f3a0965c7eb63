"""What the other benchmarks leave: the commands, and the estimators' methods."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPRegressor
from timing import once, print_table, race, seconds

import jaxdrop as jd

X, Y = make_friedman1(100_000, random_state=0)


def commands(folder: Path) -> Iterator[list[str]]:
    for rows in (1, 100, 1000, 100_000):
        table, header = np.column_stack([X, Y])[:rows], ",".join("abcdefghijy")
        np.savetxt(folder / f"{rows}.csv", table, "%.5f", ",", header=header, comments="")
    predictions = (f"predict model {rows}.csv --out out.csv" for rows in (1, 100, 100_000))
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    for line in ("compare", "fit 1000.csv --target y --out model", *predictions):
        command = [sys.executable, "-m", "jaxdrop", *line.split()]
        run = functools.partial(
            subprocess.run, command, cwd=folder, env=environment, check=True, capture_output=True
        )
        yield [f"jaxdrop {line}", seconds(once(run)), seconds(once(run))]


def methods() -> Iterator[list[str]]:
    x, y, options = X[:500], Y[:500], {"rate": 0.1, "updates": [200]}
    regressor = jd.estimators.DropoutRegressor(**options).fit(x, y)
    classifier = jd.estimators.DropoutClassifier(**options).fit(x, y > 14)
    single = MLPRegressor(
        hidden_layer_sizes=(128, 128), max_iter=5, n_iter_no_change=1, tol=1e9
    ).fit(x, y)
    named = {
        "regressor": (regressor, "predict predict_interval predict_uncertainty"),
        "classifier": (classifier, "predict_proba predict_set predict_uncertainty"),
        "one pass of scikit-learn's MLP": (single, "predict"),
    }
    for kind, (model, names) in named.items():
        for name in names.split():
            calls = {n: functools.partial(getattr(model, name), X[:n]) for n in (1, 100, 100_000)}
            times = race(calls, rounds=1).values()
            yield [f"{kind}: {name}", *(f"{seconds(t.later)} ({t.first:.1f})" for t in times)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(["later calls (first, s)", "1 row", "100 rows", "100,000 rows"], methods())
        print_table(["", "first run", "repeated"], commands(Path(folder)))
