"""What a regressor learns about its targets: which are wild, their scale, and their floor."""

import numpy as np
import pandas as pd

from jaxdrop.data.tables.features import wild_cells
from jaxdrop.data.tables.formats import log
from jaxdrop.estimators.rows import Matrix, dense, draw

_MOST_WILD = 0.02  # A larger share of outlying targets is part of their distribution.
_SKEWED = 0.5


def tamed(x: Matrix, y: np.ndarray) -> np.ndarray:
    """Pull a few wild targets in to the range of the others, unless the features explain them."""
    is_wild = np.isin(np.arange(len(y)), wild_cells(pd.Series(y))[0].index)
    if not 0 < is_wild.sum() <= max(_MOST_WILD * len(y), 2) or _is_foreseen(x, is_wild):
        return y
    low, high = y[~is_wild].min(), y[~is_wild].max()
    log.warning(
        f"{is_wild.sum():,} wild targets such as {y[is_wild][0]:g} are learned as if they were "
        f"from {low:g} to {high:g}, as the others are"
    )
    return y.clip(low, high)


def _is_foreseen(x: Matrix, is_wild: np.ndarray) -> bool:
    """Return whether a tree finds most of the wild targets among rows that it has not seen."""
    from sklearn.tree import DecisionTreeClassifier  # It is slow to import, and seldom needed.

    rows = np.unique(draw(np.where(is_wild, 0.1 / is_wild.mean(), 1), 2000))
    rows = rows[np.argsort(is_wild[rows], kind="stable")]
    features, wild, found = dense(x[rows]).clip(-1e30, 1e30), is_wild[rows], 0
    for held in (np.arange(len(rows)) % 3 == fold for fold in range(3)):
        tree = DecisionTreeClassifier(random_state=0).fit(features[~held], wild[~held])
        found += (tree.predict(features[held]) & wild[held]).sum()
    return found > wild.sum() / 2


def describe(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's mean, its standard deviation, and the least that it can be.

    That is 0 for a target that is never negative and has a long tail upwards, as prices do.
    """
    center = np.average(y, axis=0, weights=weights)
    scale = np.sqrt(np.average((y - center) ** 2, axis=0, weights=weights))
    scale = np.where(np.ptp(y, axis=0) > 0, scale, 1e-12)
    skew = np.average(((y - center) / scale) ** 3, axis=0, weights=weights)
    return center, scale, np.where((y.min(0) >= 0) & (skew > _SKEWED), 0.0, -np.inf)
