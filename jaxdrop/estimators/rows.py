"""Which rows a net learns from: folds to hold out, and draws in proportion to weights."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix | sparse.csr_array

MOST_VALUES = 2**23  # No dense copy of rows, and no array of members' outputs, is larger.
FOLDS = 4
_PLENTY = 300
_CUTS_IN_TIME = (0.4, 0.6, 0.8)


class TooAlikeError(ValueError):
    """The groups or the times leave no way to hold out rows."""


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
    generator = np.random.default_rng(seed)
    if times is not None:
        cuts = itertools.pairwise([*_cuts(times, _CUTS_IN_TIME), np.inf])
        return _usable([_split_in_time(generator, *each, groups, times) for each in cuts])
    units, ranks = _ranked_units(generator, strata, groups)
    # Nets that miss fewer rows are more like the final ones, which makes intervals tighter.
    # Classes and groups need a score from every row instead.
    is_plentiful = strata.dtype.kind == "f" and groups is None and len(strata) >= _PLENTY
    parts = 2 * FOLDS if is_plentiful else FOLDS
    # Each run of units is dealt out to the parts in an order of its own.
    deals = generator.permuted(np.tile(np.arange(parts), (len(ranks) // parts + 1, 1)), axis=1)
    part = deals.ravel()[ranks][units]
    return _usable([(part != number, part == number) for number in range(FOLDS)])


def hold_out(
    seed: int, share: float, strata: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None
) -> Fold:
    """Hold out about this share of the rows, as `make_folds` would choose them."""
    generator = np.random.default_rng(seed)
    if times is not None:
        (cut,) = _cuts(times, [1 - share])
        return _usable([_split_in_time(generator, cut, np.inf, groups, times)])[0]
    units, ranks = _ranked_units(generator, strata, groups)
    share = max(share, 1 / len(ranks))  # At least one unit is held out, however few there are.
    held = ((ranks + generator.random()) * share % 1 < share)[units]
    return _usable([(~held, held)])[0]


def _usable(masks: list[tuple[np.ndarray, np.ndarray]]) -> list[Fold]:
    folds = [Fold(*map(np.flatnonzero, both)) for both in masks if both[0].any() and both[1].any()]
    if not folds:
        raise TooAlikeError(
            "no rows can be held out, because there are too few different groups or times"
        )
    return folds


def _split_in_time(
    generator: np.random.Generator,
    start: float,
    end: float,
    groups: np.ndarray | None,
    times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows up to `start`, and the later ones up to `end`, which share no group."""
    past, later = times <= start, (start < times) & (times <= end)
    if groups is None:
        return past, later
    # Of the groups that have rows on both sides, a third go to the later side.
    shared = generator.permutation(np.intersect1d(groups[past], groups[later]))
    moved, kept = np.split(shared, [-(-len(shared) // 3)])
    return past & ~np.isin(groups, moved), later & ~np.isin(groups, kept)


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


def by_content(x: Matrix, *others: np.ndarray | None) -> np.ndarray:
    """Return an order of the rows that does not depend on the order in which they came."""
    direction = np.random.default_rng(0).random(x.shape[1])
    marks = np.concatenate([(np.nan_to_num(dense(part)) * direction).sum(1) for part in blocks(x)])
    ties = np.column_stack([each for each in others if each is not None])
    return np.lexsort((*ties.T[::-1], marks))


def blocks(x: Matrix, outputs: int = 1) -> Iterator[Matrix]:
    """Yield the rows in parts that are small even when dense, or with so many outputs each."""
    size = max(MOST_VALUES // max(x.shape[1], outputs), 1)
    return (x[start : start + size] for start in range(0, x.shape[0], size))


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
