"""What an estimator learns about each feature: its scale, and values that may stand in for it."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.utils.sparsefuncs import min_max_axis

from jaxdrop.estimators.rows import Matrix, blocks, dense, draw
from jaxdrop.estimators.wild import FEW_WILD, are_wild

_KNEE = 3.0  # Beyond about this many spreads, a feature grows only as its logarithm.
_WILD = 20.0  # A cell this many spreads from the median may well be an error.
_STAND_INS = 16


class Scaling(NamedTuple):
    """The way from features to a net's inputs. The defaults are those of version 0.1.

    Attributes:
        center: Each feature's median.
        scale: Its spread, which is the standard deviation for a Gaussian.
        knee: The spreads after which it is compressed.
        flagged: The features that had blanks, which each get a flag.
        reach: The distance from the median beyond which a new cell is doubted.
        stand_ins: Made-up rows, in which each feature takes its values in their usual shares.
    """

    center: np.ndarray
    scale: np.ndarray
    knee: float = np.inf
    flagged: np.ndarray = np.empty(0, int)
    reach: np.ndarray | float = np.inf
    stand_ins: np.ndarray | None = None

    @classmethod
    def fit(cls, x: Matrix, sample: np.ndarray) -> Self:
        """Take quantiles from a sample of the rows, and the extremes from all of them."""
        known, ranked = (~np.isnan(sample)).sum(0), np.sort(sample.astype(float), axis=0)
        places = (np.array([[0.05], [0.5], [0.95]]) * known).astype(int)
        low, center, high = np.nan_to_num(np.take_along_axis(ranked, places, 0))
        least, most = _extremes(x)
        scale = np.where(high > low, (high - low) / 3.29, (most - least) / 2)
        scale = np.where(scale > 0, scale, np.inf)
        farthest = np.fmax.reduce(np.abs(sample - center))
        for feature in np.flatnonzero(farthest > _WILD * scale):
            cells = sample[~np.isnan(sample[:, feature]), feature]
            if (is_wild := are_wild(cells)).mean() <= FEW_WILD:
                farthest[feature] = np.abs(cells[~is_wild] - center[feature]).max()
        reach = np.fmax(_WILD * scale, 3 * farthest)
        flagged = np.flatnonzero((known > 0) & (known < len(sample)))
        stand_ins = _stand_ins(np.where(np.isnan(sample), center, sample))
        return cls(center, scale, _KNEE, flagged, reach, stand_ins)

    def apply(self, x: Matrix) -> np.ndarray:
        """Return knee * asinh(z / knee) for the standardised features z, and then the flags."""
        z = ((dense(x) - self.center) / self.scale).clip(-1e30, 1e30).astype(np.float32)
        blank = np.isnan(z)
        z[blank] = 0
        z = z if self.knee == np.inf else self.knee * np.arcsinh(z / self.knee)
        return np.hstack([z, blank[:, self.flagged]])

    def wild_rows(self, x: Matrix) -> np.ndarray:
        """Return whether each row has a wild cell."""
        wild = (np.abs(dense(part) - self.center) > _WILD * self.scale for part in blocks(x))
        return np.concatenate([cells.any(1) for cells in wild])

    def unknown(self, x: np.ndarray) -> np.ndarray:
        """Return which cells the training rows say nothing about."""
        blank = np.isnan(x) & np.isfinite(self.scale)  # The net ignores a constant feature.
        blank[:, self.flagged] = False
        return blank | (np.abs(x - self.center) > self.reach)

    def guesses(self, x: np.ndarray) -> np.ndarray:
        """Return versions of the rows, on a new axis 0, with stand-ins for the unknown cells."""
        assert self.stand_ins is not None
        versions = np.where(self.unknown(x), self.stand_ins[:, None], x)
        # A wild number may be true after all, so one version keeps it.
        return np.concatenate([versions, np.where(np.isnan(x), versions[0], x)[None]])


def _extremes(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(x, np.ndarray):
        return np.fmin.reduce(x).astype(float), np.fmax.reduce(x).astype(float)
    return min_max_axis(x, 0, ignore_nan=True)


def _stand_ins(sample: np.ndarray) -> np.ndarray:
    """Each block of features is shuffled apart, so that no training row is kept."""
    generator = np.random.default_rng(0)
    runs = np.split(sample, _block_starts(sample), axis=1)
    return np.hstack([generator.permutation(_usual_values(run)) for run in runs])


def _usual_values(block: np.ndarray) -> np.ndarray:
    if not np.isin(block, (0, 1)).all():
        return np.sort(block, axis=0)[draw(np.ones(len(block)), _STAND_INS)]
    # An unseen category may be like any other, so a rare one gets a place too.
    levels, counts = np.unique(block, axis=0, return_counts=True)
    return levels[draw(np.maximum(counts / len(block), 2 / _STAND_INS), _STAND_INS)]


def _block_starts(sample: np.ndarray) -> list[int]:
    """A block is a lone feature, or a run of flags of which at most one is set in any row."""
    is_flag = ((sample == 0) | (sample == 1)).all(0)
    starts, taken = [], sample[:, 0]
    for number in range(1, sample.shape[1]):
        taken = taken + sample[:, number]
        if not (is_flag[number - 1] and is_flag[number] and taken.max() <= 1):
            starts.append(number)
            taken = sample[:, number]
    return starts
