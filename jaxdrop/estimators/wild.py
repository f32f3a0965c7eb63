"""Wild values, such as 9999 among numbers near 25, and what a regressor does about wild targets."""

import numpy as np
import pandas as pd

from jaxdrop.data.tables.features import wild_cells
from jaxdrop.data.tables.formats import log
from jaxdrop.estimators.rows import Matrix, dense, draw

FEW_WILD = 0.02  # A larger share of outlying values is part of their distribution.


def are_wild(values: np.ndarray) -> np.ndarray:
    """Return which values the table reader would report."""
    return np.isin(np.arange(len(values)), wild_cells(pd.Series(values))[0].index)


def tamed(x: Matrix, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Pull wild targets in to the range of the others, if they look like errors.

    They do if they are few or a code such as 9999, and the features do not explain them.
    """
    if not (is_wild := are_wild(y)).any():
        return y
    wild, low, high = y[is_wild], y[~is_wild].min(), y[~is_wild].max()
    found = f"{len(wild):,} targets such as {wild[0]:g} are far outside {low:g} to {high:g}"
    is_code = np.isin(np.abs(wild), 10.0 ** np.arange(2, 12) - 1).all()
    is_odd = is_code or len(wild) <= max(FEW_WILD * len(y), 2)
    if not is_odd or _is_foreseen(x, is_wild, groups):
        log.warning(f"{found}. They are learned as they are, so remove them if they are errors")
        return y
    log.warning(f"{found}. They are taken for errors, and learned as the nearest end of that range")
    return y.clip(low, high)


def _is_foreseen(x: Matrix, is_wild: np.ndarray, groups: np.ndarray | None) -> bool:
    """Return whether a tree finds most wild targets among rows, or groups, that it has not seen."""
    from sklearn.tree import DecisionTreeClassifier  # It is slow to import, and seldom needed.

    rows = np.unique(draw(np.where(is_wild, 0.1 / is_wild.mean(), 1), 2000))
    rows = rows[np.argsort(is_wild[rows], kind="stable")]
    units = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows])[0]
    features, wild, found = dense(x[rows]).clip(-1e30, 1e30), is_wild[rows], 0
    for held in (units % 3 == fold for fold in range(3)):
        if held.any() and not held.all():
            tree = DecisionTreeClassifier(random_state=0).fit(features[~held], wild[~held])
            found += (tree.predict(features[held]) & wild[held]).sum()
    return found > wild.sum() / 2
