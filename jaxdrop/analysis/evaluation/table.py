"""The result of `evaluate`, as numbers, text, HTML and a data frame."""

import dataclasses
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxdrop.analysis.report import format_html, format_table
from jaxdrop.metrics.resampling import Interval, percentile_interval

if TYPE_CHECKING:
    import pandas

TITLES = {
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "log_loss": "log-loss",
    "brier": "Brier score",
    "crps": "CRPS",
    "calibration_error": "calibration error",
    "aurc": "risk-coverage area",
    "auroc": "AUROC",
    "average_precision": "average precision",
    "fpr": "FPR at 95% recall",
}
HIGHER_IS_BETTER = ("accuracy", "auroc", "average_precision")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """This is what `evaluate` found. `table[method][measure]` is a `metrics.Interval`.

    Attributes:
        methods: The names of the methods.
        measures: The names of the measures, such as "log_loss" and "calibration_error".
        values: Each measure of each method: first on the rows as they are, then on each resample.
        level: The share of the resampled values that each interval holds.
        title: The line above the table.
        notes: The lines below it.
    """

    methods: tuple[str, ...]
    measures: tuple[str, ...]
    values: np.ndarray
    level: Fraction
    title: str
    notes: tuple[str, ...]

    def __getitem__(self, method: str) -> dict[str, Interval]:
        own = self.values[self._index(method)]
        ends = percentile_interval(own[:, 0], own[:, 1:].T, self.level)
        return dict(zip(self.measures, map(Interval, *ends), strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self.methods)

    def against(self, baseline: str) -> Self:
        """Return the table of the other methods less `baseline`, on the same resamples.

        Two methods can differ clearly even though their own intervals overlap.
        """
        index = self._index(baseline)
        if len(self.methods) == 1:
            raise ValueError(f"there is no other method to compare with {baseline!r}")
        return dataclasses.replace(
            self,
            methods=self.methods[:index] + self.methods[index + 1 :],
            values=np.delete(self.values - self.values[index], index, 0),
            title=f"Differences from {baseline}: {self.title}",
        )

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each method and measure, with the columns value, lower and upper."""
        import pandas  # It is slow to import.

        index = pandas.MultiIndex.from_product(
            [self.methods, self.measures], names=["method", "measure"]
        )
        rows = [interval for method in self.methods for interval in self[method].values()]
        return pandas.DataFrame(rows, index)

    def _index(self, method: str) -> int:
        if method not in self.methods:
            raise KeyError(f"the methods are {list(self.methods)}, got {method!r}")
        return self.methods.index(method)

    def _cells(self) -> list[list[str]]:
        results = [self[method] for method in self.methods]
        cells = [["", "best", *map(str, self.methods)]]
        for name in self.measures:
            intervals = [result[name] for result in results]
            style = _style(intervals)
            texts = ["{:{s}} [{:{s}}, {:{s}}]".format(*each, s=style) for each in intervals]
            cells.append([TITLES[name], "high" if name in HIGHER_IS_BETTER else "low", *texts])
        return cells

    def __repr__(self) -> str:
        return "\n".join([self.title, format_table(self._cells()), *self.notes])

    def _repr_html_(self) -> str:
        return format_html(self.title, self._cells(), " ".join(self.notes))


def _style(intervals: list[Interval]) -> str:
    """Return one format for a line. It has exponents where the targets' units call for them."""
    size = np.abs(intervals).max()
    return "z.3e" if 0 < size < 1e-4 or size >= 1e7 else f"z.{max(map(_decimals, intervals))}f"


def _decimals(interval: Interval) -> int:
    """Return enough decimals for three digits and for the interval's width, but at most six."""
    size, width = float(np.abs(interval).max()), float(interval.upper - interval.lower)
    shown = min(size / 100, width if width > 1e-9 * size else size)  # Less than this is rounding.
    return min(max(1 - math.ceil(math.log10(shown)), 0), 6) if 0 < shown < np.inf else 3
