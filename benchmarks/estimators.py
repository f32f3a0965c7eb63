"""The estimators against CatBoost, defaults against defaults, by 5-fold cross-validation.

The estimators were designed on the first half of the sets, with other folds. The files of `tables/`
in the data folder are used where they are present; docs/performance.md says where they come from.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import datasets, metrics
from sklearn.model_selection import KFold, train_test_split
from timing import print_table

import jaxdrop as jd
from jaxdrop.data import Rows
from jaxdrop.data.download import cache_folder
from jaxdrop.data.tables import read_table
from jaxdrop.estimators import DropoutClassifier, DropoutRegressor

QUIET = {"verbose": 0, "allow_writing_files": False}


def uci(name: str) -> Rows:
    return Rows(*map(np.concatenate, zip(*jd.data.load_uci(name, splits=1)[0], strict=True)))


def embedded(name: str) -> Rows:
    return Rows(*getattr(datasets, f"load_{name}")(return_X_y=True))


def table(file: str, target: str) -> Rows | None:
    path = cache_folder() / "tables" / file
    return read_table(path, target).rows if path.exists() else None


HALVES: dict[str, dict[str, Callable[[], Rows | None]]] = {
    "designed on": {
        **{n: partial(uci, n) for n in ("concrete", "energy", "power-plant", "wine-quality-red")},
        "insurance": partial(table, "insurance.csv", "charges"),
        "King County": partial(table, "kc_house_data.csv", "price"),
        **{n: partial(embedded, n) for n in ("diabetes", "breast_cancer", "digits", "iris")},
        "Titanic": partial(table, "titanic.csv", "Survived"),
    },
    "held back": {
        **{n: partial(uci, n) for n in ("bostonHousing", "kin8nm", "yacht")},
        "naval": partial(uci, "naval-propulsion-plant"),
        "protein": partial(uci, "protein-tertiary-structure"),
        "auto-mpg": partial(table, "auto-mpg.data", "1"),
        "real estate": partial(table, "real_estate.xlsx", "last"),
        "wine": partial(embedded, "wine"),
        "penguins": partial(table, "penguins.csv", "species"),
        "mammography": partial(table, "mammography.csv", "last"),
        "Wisconsin": partial(table, "breast-cancer-wisconsin.data", "last"),
    },
}


def classify(train: Rows, test: Rows) -> list[float]:
    """Return both log-losses, and the coverage of our 90% sets for each class."""
    ours, classes = DropoutClassifier().fit(*train).predict_all(test.x), np.unique(train.y)
    theirs = CatBoostClassifier(**QUIET).fit(*train).predict_proba(test.x)
    losses = [metrics.log_loss(test.y, p, labels=classes) for p in (ours["probabilities"], theirs)]
    return [*losses, *(ours["sets"][test.y == label, label].mean() for label in classes)]


def regress(train: Rows, test: Rows) -> list[float]:
    """Return both RMSEs, and then the width and the coverage of both 90% intervals."""
    ours = DropoutRegressor().fit(*train).predict_all(test.x)
    theirs = CatBoostRegressor(**QUIET).fit(*train).predict(test.x)
    # Split conformal prediction: a second model leaves a fifth of the rows for its residuals.
    x, held_x, y, held_y = train_test_split(*train, test_size=0.2, random_state=0)
    conformal = CatBoostRegressor(**QUIET).fit(x, y)
    half = float(jd.calibration.conformal_threshold(np.abs(conformal.predict(held_x) - held_y)))
    intervals = ours["intervals"], conformal.predict(test.x)[:, None] + [-half, half]
    return [
        *(metrics.root_mean_squared_error(test.y, mean) for mean in (ours["mean"], theirs)),
        *(np.diff(each).mean() for each in intervals),
        *(jd.metrics.interval_coverage(*each.T, test.y) for each in intervals),
    ]


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Return the ratio of the means, with the standard error of the paired differences."""
    error = np.std(ours - theirs, ddof=1) / len(ours) ** 0.5
    return f"{ours.mean() / theirs.mean():.3f} ± {error / theirs.mean():.3f}"


def compare(name: str, rows: Rows) -> list[str]:
    has_classes = rows.y.dtype.kind == "i"
    folds = KFold(5, shuffle=True, random_state=1).split(rows.x)
    measure = classify if has_classes else regress
    ours, theirs, *rest = np.array([measure(*map(rows.take, fold)) for fold in folds]).T
    if has_classes:
        uncertainty = ["", f"{min(map(np.mean, rest)):.0%} of the worst class"]
    else:
        uncertainty = [ratio(*rest[:2]), f"{rest[2].mean():.0%}; CatBoost {rest[3].mean():.0%}"]
    return [name, f"{len(rows.y):,}", f"{ours.mean():.3g}", ratio(ours, theirs), *uncertainty]


if __name__ == "__main__":
    columns = ["rows", "RMSE or log-loss", "over CatBoost's", "width over CatBoost's", "90% covers"]
    for half, sets in HALVES.items():
        found = ((name, load()) for name, load in sets.items())
        print_table([half, *columns], (compare(*each) for each in found if each[1] is not None))
