"""Which rows a net learns from: folds to hold out, and draws in proportion to weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix | sparse.csr_array

CELLS = 2**23  # No dense copy of rows, and no array of members' outputs, holds more values.
FOLDS = 4
_PLENTY = 300
_CUTS_IN_TIME = (0.4, 0.6, 0.8)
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
    generator, count = np.random.default_rng(seed), FOLDS if times is None else len(_CUTS_IN_TIME)
    train, held = np.ones((2, count, len(strata)), bool)
    if groups is not None or times is None:
        units, ranks = _ranked_units(generator, strata, groups)
        # Nets that miss fewer rows are more like the final ones, which makes intervals tighter.
        # Classes and groups need a score from every row instead.
        is_plentiful = strata.dtype.kind == "f" and groups is None and len(strata) >= _PLENTY
        parts = 2 * count if is_plentiful else count
        # Each run of units is dealt out to the parts in an order of its own.
        deals = generator.permuted(np.tile(np.arange(parts), (len(ranks) // parts + 1, 1)), axis=1)
        held = deals.ravel()[ranks][units] == np.arange(count)[:, None]
        train = ~held
    if times is not None:
        cuts = np.append(_cuts(times, _CUTS_IN_TIME), np.inf)[:, None]
        train &= times <= cuts[:-1]
        held &= (cuts[:-1] < times) & (times <= cuts[1:])
    folds = [Fold(*map(np.flatnonzero, masks)) for masks in zip(train, held, strict=True)]
    if not (folds := [fold for fold in folds if len(fold.train) and len(fold.held)]):
        raise ValueError(_TOO_ALIKE)
    return folds


def hold_out(
    seed: int, share: float, strata: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None
) -> Fold:
    """Hold out about this share of the rows, as `make_folds` would choose them."""
    generator, train = np.random.default_rng(seed), np.ones(len(strata), bool)
    held = train.copy()
    if groups is not None or times is None:
        units, ranks = _ranked_units(generator, strata, groups)
        # At least one unit is held out, however few there are.
        steps = (ranks + generator.random()) * max(share, 1 / len(ranks))
        held = (steps % 1 < max(share, 1 / len(ranks)))[units]
        train = ~held
    if times is not None:
        is_late = times > _cuts(times, [1 - share])
        train, held = train & ~is_late, held & is_late
    if not (train.any() and held.any()):
        raise ValueError(_TOO_ALIKE)
    return Fold(np.flatnonzero(train), np.flatnonzero(held))


def _ranked_units(
    generator: np.random.Generator, strata: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's unit, which is its group or itself, and each unit's rank by its target."""
    units = np.arange(len(strata)) if groups is None else np.unique(groups, return_inverse=True)[1]
    means = np.bincount(units, strata.reshape(len(units), -1)[:, 0]) / np.bincount(units)
    return units, np.argsort(np.lexsort((generator.random(len(means)), means)))


def _cuts(times: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Return the times up to which these shares of the rows come. The latest is never one."""
    before_latest = times[times < times.max()].max(initial=times.min())
    return np.minimum(np.quantile(times, shares, method="lower"), before_latest)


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
    marks = np.concatenate([(np.nan_to_num(dense(part)) * direction).sum(1) for part in blocks(x)])
    return np.lexsort((*y.reshape(len(y), -1).T, marks))


def blocks(x: Matrix, outputs: int = 1) -> Iterator[Matrix]:
    """Yield the rows in parts that are small even when dense, or with so many outputs each."""
    size = max(CELLS // max(x.shape[1], outputs), 1)
    return (x[start : start + size] for start in range(0, x.shape[0], size))


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
