"""Which rows a net learns from: folds to hold out, and draws in proportion to weights."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

Matrix = np.ndarray | sparse.csr_matrix | sparse.csr_array

FOLDS = 5
_CUTS_IN_TIME = (0.4, 0.6, 0.8, 1.0)
_TOO_ALIKE = "no rows can be held out, because there are too few different groups or times"


class Fold(NamedTuple):
    """The numbers of the rows to train on, and of those to measure on."""

    train: np.ndarray
    held: np.ndarray


def make_folds(
    seed: int, strata: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None
) -> list[Fold]:
    """Split the rows so that the held-out ones are as new as future rows will be.

    Args:
        seed: Decides the folds.
        strata: Each row's class or target, which the folds share out evenly.
        groups: Rows of one group stay together.
        times: Each fold learns from the past, and the last one holds out the latest fifth.
    """
    generator, rows = np.random.default_rng(seed), len(strata)
    count = FOLDS if times is None else len(_CUTS_IN_TIME) - 1
    train, held = np.ones((2, count, rows), bool)
    if groups is not None or times is None:
        units = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        means = np.bincount(units, strata) / np.bincount(units)
        held = _deal(generator, means, count)[units] == np.arange(count)[:, None]
        train = ~held
    if times is not None:
        ranks = np.unique(times, return_inverse=True)[1]
        # Rows of one time stay together, and the latest time is always held out.
        cuts = np.minimum(np.quantile(ranks, _CUTS_IN_TIME, method="lower"), ranks.max() - 1)
        cuts[-1] = ranks.max()
        train &= ranks <= cuts[:-1, None]
        held &= (cuts[:-1, None] < ranks) & (ranks <= cuts[1:, None])
    folds = [Fold(*map(np.flatnonzero, masks)) for masks in zip(train, held, strict=True)]
    if not (folds := [fold for fold in folds if len(fold.train) and len(fold.held)]):
        raise ValueError(_TOO_ALIKE)
    return folds


def hold_out(
    seed: int, count: int, rows: int, groups: np.ndarray | None, times: np.ndarray | None
) -> Fold:
    """Hold out about `count` rows: the latest ones, whole groups, or any."""
    generator = np.random.default_rng(seed)
    if times is not None:
        ranks = np.unique(times, return_inverse=True)[1]
    elif groups is not None:
        units = np.unique(groups, return_inverse=True)[1]
        ranks = generator.permutation(units.max() + 1)[units]
    else:
        ranks = generator.permutation(rows)
    held = ranks >= max(np.sort(ranks)[-count], 1)
    train = ~held
    if times is not None and groups is not None:  # The held-out rows are late, and of new groups.
        new = np.isin(np.arange(rows), hold_out(seed, rows // 3 + 1, rows, groups, None).held)
        train, held = train & ~new, held & new
    if not (train.any() and held.any()):
        raise ValueError(_TOO_ALIKE)
    return Fold(np.flatnonzero(train), np.flatnonzero(held))


def _deal(generator: np.random.Generator, values: np.ndarray, hands: int) -> np.ndarray:
    """Deal the values out in order, so that each hand gets its share of the high and the low."""
    order = np.lexsort((generator.random(len(values)), values))
    rounds = np.tile(np.arange(hands), (len(values) // hands + 1, 1))
    return generator.permuted(rounds, axis=1).ravel()[np.argsort(order)]


def draw(weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` row numbers, in which each row comes as often as its weight calls for.

    >>> draw(np.array([1, 0, 3]), 8).tolist()
    [0, 0, 2, 2, 2, 2, 2, 2]
    """
    total = np.cumsum(weights, dtype=float)
    return np.searchsorted(total, (np.arange(count) + 0.5) * (total[-1] / count))


def by_content(x: Matrix, y: np.ndarray) -> np.ndarray:
    """Return an order of the rows that does not depend on the order in which they came."""
    direction = np.random.default_rng(0).random(x.shape[1])
    parts = (x[start : start + 1024] for start in range(0, len(y), 1024))
    marks = np.concatenate([(np.nan_to_num(dense(part)) * direction).sum(1) for part in parts])
    return np.lexsort((*y.reshape(len(y), -1).T, marks))


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
