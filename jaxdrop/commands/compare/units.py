"""The nets learn a standardised target, and the report speaks in the target's own units."""

import dataclasses
import math
from typing import NamedTuple, TypeVar

import numpy as np

from jaxdrop.analysis.report import Point, Predictor, Report

Values = TypeVar("Values", float, np.ndarray)

_LENGTHS = ("rmse", "distance")


def decimals_for(size: float, digits: int) -> int:
    """Return the decimal places that show so many digits of a number of this size."""
    return max(digits - 1 - math.floor(math.log10(size)), 0)


class Units(NamedTuple):
    """A target is center + scale * its standardised value."""

    center: float = 0.0
    scale: float = 1.0

    def show(self, standardized: float) -> str:
        """Write a target to a thousandth of its spread."""
        decimals = decimals_for(self.scale, digits=4)
        return f"{self.center + self.scale * float(standardized):.{decimals}f}"

    def log_loss(self, standardized: Values) -> Values:
        """Convert a log-loss or an entropy. A density is spread over `scale` times the range."""
        return standardized + math.log(self.scale)

    def report(self, report: Report) -> Report:
        """Convert the scores and the gaps. The verdicts do not depend on the units."""
        predictors = {name: self._predictor(each) for name, each in report.predictors.items()}
        curves = {name: list(map(self._point, each)) for name, each in report.convergence.items()}
        return dataclasses.replace(report, predictors=predictors, convergence=curves)

    def _predictor(self, predictor: Predictor) -> Predictor:
        scores = {
            name: self.log_loss(value) if name == "log_loss" else self._factor(name) * value
            for name, value in predictor.scores.items()
        }
        gaps = {
            name: gap._replace(
                value=self._factor(name) * gap.value, stderr=self._factor(name) * gap.stderr
            )
            for name, gap in predictor.gaps.items()
        }
        return Predictor(scores, gaps, self.scale * predictor.largest_difference)

    def _point(self, point: Point) -> Point:
        gaps = {
            name: (self._factor(name) * value, self._factor(name) * stderr)
            for name, (value, stderr) in point.gaps.items()
        }
        return Point(point.members, gaps)

    def _factor(self, measure: str) -> float:
        return self.scale if measure in _LENGTHS else 1.0
