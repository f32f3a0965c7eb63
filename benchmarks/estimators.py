"""The estimators with their defaults, against scikit-learn's MLP and gradient boosting."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import datasets, ensemble, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table, seconds

import jaxdrop as jd
from jaxdrop.estimators import DropoutClassifier, DropoutRegressor

FOLDS = KFold(4, shuffle=True, random_state=1)


def classify(x: Any, y: Any, test_x: Any, test_y: Any) -> list[float]:
    ours = DropoutClassifier().fit(x, y)
    mlp = make_pipeline(StandardScaler(), neural_network.MLPClassifier(random_state=0))
    models = ours, mlp.fit(x, y), ensemble.HistGradientBoostingClassifier(random_state=0).fit(x, y)
    sets = ours.predict_set(test_x)
    losses = [metrics.log_loss(test_y, model.predict_proba(test_x)) for model in models]
    return [*losses, 100 * sets[np.arange(len(sets)), test_y].mean(), sets.sum(1).mean()]


def regress(x: Any, y: Any, test_x: Any, test_y: Any) -> list[float]:
    ours = DropoutRegressor().fit(x, y)
    mlp = make_pipeline(StandardScaler(), neural_network.MLPRegressor(random_state=0))
    mlp = TransformedTargetRegressor(
        mlp, transformer=StandardScaler()
    )  # scaled targets help it too
    models = ours, mlp.fit(x, y), ensemble.HistGradientBoostingRegressor(random_state=0).fit(x, y)
    lower, upper = ours.predict_interval(test_x).T
    errors = [metrics.root_mean_squared_error(test_y, model.predict(test_x)) for model in models]
    return [*errors, 100 * np.mean((lower <= test_y) & (test_y <= upper)), np.mean(upper - lower)]


def cross_validate(name: str, measure: Any, x: Any, y: Any) -> list[str]:
    found = np.array([measure(x[a], y[a], x[b], y[b]) for a, b in FOLDS.split(x)])
    errors = found.std(0, ddof=1) / len(found) ** 0.5
    return [
        name,
        *(f"{mean:.3g} ± {error:.2g}" for mean, error in zip(found.mean(0), errors, strict=True)),
    ]


def embedded(name: str) -> Any:
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def regressions() -> Iterator[list[str]]:
    yield cross_validate("diabetes", regress, *embedded("diabetes"))
    for name in (
        "bostonHousing",
        "concrete",
        "energy",
        "kin8nm",
        "power-plant",
        "wine-quality-red",
        "yacht",
    ):
        parts = zip(*jd.data.load_uci(name, splits=1)[0], strict=True)
        yield cross_validate(name, regress, *map(np.concatenate, parts))


def fit_time(rows: int) -> list[str]:
    x, y = datasets.make_classification(rows, 20, n_informative=10, random_state=0)
    start = time.perf_counter()
    DropoutClassifier().fit(x, y)
    return [f"{rows:,}", seconds(time.perf_counter() - start)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # of the default MLP
    print_table(["rows of 20 features", "fit, compiling included"], map(fit_time, (1000, 100_000)))
    models, names = (
        ["jaxdrop", "MLP", "boosting", "90% covers"],
        ("iris", "wine", "breast_cancer", "digits"),
    )
    print_table(
        ["log-loss", *models, "set size"],
        (cross_validate(n, classify, *embedded(n)) for n in names),
    )
    print_table(["RMSE", *models, "width"], regressions())
