"""How far an ensemble is from the mean net, and whether that is more than noise or rounding.

This is float64 NumPy, because divergences between close distributions vanish in float32.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxdrop.analysis.predictions import Prediction
from jaxdrop.ensemble.jackknife import Estimate, jackknife
from jaxdrop.ensemble.summary import Observed
from jaxdrop.heads import Head

Verdict = Literal["real", "noise", "rounding"]

REACH = 3  # A real gap is more than this many of its errors from 0.
_ROUNDING = 16  # Sums in float32 or float64 may be off by this many epsilons.
_DIVERGENCES = ("distance", "kl")
_COUNTS = ("accuracy", "agreement")


class Gap(NamedTuple):
    """A difference from the mean net, the error that sampling leaves in it, and the verdict.

    Unless it is "rounding", the verdict is "real" exactly if |value| > 3 * stderr.
    """

    value: float
    stderr: float
    verdict: Verdict


class Measurement(NamedTuple):
    """The gaps of one mean of one ensemble, before any verdict.

    Attributes:
        prediction: That mean.
        estimates: Each gap, with "distance" still squared.
        blocks: How many blocks were sampled, which is 0 for an exact ensemble.
        flips: The share of labels that noise as large as the sampling error changes.
        unknown: The gaps that are alike in all blocks, and so have no known error. Stratified
            blocks can all keep each unit equally often, and all miss the same rare mask.
    """

    prediction: Prediction
    estimates: dict[str, Estimate]
    blocks: int = 0
    flips: float = 0.0
    unknown: frozenset[str] = frozenset()


class Baseline:
    """The mean net, against which gaps are measured. Arrays have the targets on axis 0."""

    def __init__(
        self,
        head: Head,
        prediction: Prediction,
        observed: Observed,
        magnitudes: np.ndarray,
        epsilon: float,
    ) -> None:
        """`magnitudes` holds each place's largest output, and `epsilon` their relative error."""
        self.head, self.prediction = head, prediction
        self.y, self.where = map(np.asarray, observed)
        self.scores = self.score(prediction)
        slope = head.sensitivity(prediction.mean)
        # In half precision, sums are made in float32 and then rounded once.
        is_half = epsilon > 1e-4
        self.relative = epsilon if is_half else _ROUNDING * epsilon
        slope = slope + 1e-3 if is_half else np.maximum(slope, 1)
        # A small output can be the difference of terms as large as a typical place's.
        self.rounding = self.relative * slope * (1 + np.maximum(magnitudes, np.median(magnitudes)))

    def score(self, prediction: Prediction) -> dict[str, float]:
        labels = self.head.decide(prediction.mean)
        if labels is None:
            scores = {"rmse": math.sqrt(self._mean((prediction.mean - self.y) ** 2))}
        else:
            scores = {"accuracy": self._mean(labels == self.y)}
        if prediction.log_likelihood is not None:
            scores["log_loss"] = -float(prediction.log_likelihood.mean())
        return scores

    def largest_difference(self, prediction: Prediction) -> float:
        return float(
            np.abs(prediction.mean - self.prediction.mean).max(where=self.where, initial=0)
        )

    def measure(self, versions: Sequence[Prediction], sizes: Sequence[int]) -> Measurement:
        """Measure a prediction, which is followed by its versions without each block."""
        whole, *parts = versions
        values = self._smooth_gaps(whole) | self._count_gaps(whole.mean)
        if not parts:
            return Measurement(whole, {name: Estimate(v, 0.0, v) for name, v in values.items()})
        blocks = int(np.count_nonzero(sizes))
        # A count does not feel the small step of leaving out a block. So it is taken after a step
        # that is stretched to the size of the sampling error, and its change is shrunk back.
        stretch = math.sqrt(max(blocks - 1, 1))
        changes: dict[str, list[float]] = {name: [] for name in values}
        unknown, flips = set(values), 0.0
        for part in parts:
            far = whole.mean + stretch * (part.mean - whole.mean)
            for name, value in self._smooth_gaps(part).items():
                changes[name].append(value - values[name])
            for name, value in self._count_gaps(far).items():
                changes[name].append((value - values[name]) / stretch)
            flips += self._flips(far, whole.mean) / blocks
            unknown &= self._equal_measures(part._replace(mean=far), whole)
        estimates = {name: jackknife(value, changes[name], sizes) for name, value in values.items()}
        return Measurement(whole, estimates, blocks, flips, frozenset(unknown))

    def judge(self, measurement: Measurement) -> dict[str, Gap]:
        shown = {name: self._value_and_error(name, measurement) for name in measurement.estimates}
        equal = self._equal_measures(measurement.prediction, self.prediction)
        # Sampling noise hides the rounding of single places, but the debiased distance shows it.
        distance, error = shown["distance"]
        if REACH * error < distance < math.sqrt(self._sum(self.rounding**2)) / 4:
            equal = self._equal_measures(
                measurement.prediction._replace(mean=self.prediction.mean), self.prediction
            )

        def verdict(name: str, value: float, error: float) -> Verdict:
            if name in equal or (value == 0 and not measurement.blocks):
                return "rounding"
            return "real" if abs(value) > REACH * error else "noise"

        return {
            name: Gap(value + 0.0, error, verdict(name, value, error))
            for name, (value, error) in shown.items()
        }

    def _value_and_error(self, name: str, measurement: Measurement) -> tuple[float, float]:
        """Return a gap as the report shows it, with an error that holds all that sampling does."""
        value, stderr, debiased = map(float, measurement.estimates[name])
        if measurement.blocks:
            # With few blocks the error is itself rough, so Student's t widens it.
            stderr *= special.stdtrit(measurement.blocks - 1, special.ndtr(REACH)) / REACH
            if name in _DIVERGENCES:  # Sampling noise adds to these, so they are debiased.
                value = max(debiased, 0)
            elif name in _COUNTS:
                # Noise alone flips some labels, and one or two flips prove nothing.
                flips = measurement.flips if name == "agreement" else 0
                stderr = max(math.hypot(stderr, flips), 0.7 / np.sum(self.where))
            else:
                stderr = math.hypot(stderr, value - debiased)
        if name == "distance":
            value, stderr = root(value, stderr, REACH)
        return value, float(max(stderr, abs(value)) if name in measurement.unknown else stderr)

    def _equal_measures(self, first: Prediction, second: Prediction) -> set[str]:
        """Return the measures that cannot tell the two apart, beyond rounding."""
        if np.any(np.abs(first.mean - second.mean) > self.rounding, where=self.where):
            return set()
        of_means = {"distance", "rmse", *_COUNTS}
        same_spread = (
            first.variance is None
            or second.variance is None
            or np.all(
                np.isclose(first.variance, second.variance, 4 * self.relative, 0), where=self.where
            )
        )
        return of_means | ({"kl", "log_loss"} if same_spread else set())

    def _smooth_gaps(self, ours: Prediction) -> dict[str, float]:
        base = self.prediction
        gaps = {"distance": self._sum((ours.mean - base.mean) ** 2)}
        divergence = self.head.divergence(ours.mean, ours.variance, base.mean, base.variance)
        if divergence is not None:
            gaps["kl"] = self._sum(divergence)
        scores = self.score(ours).items()
        return gaps | {
            name: value - self.scores[name] for name, value in scores if name not in _COUNTS
        }

    def _count_gaps(self, mean: np.ndarray) -> dict[str, float]:
        if not self.head.has_labels:
            return {}
        return {
            "accuracy": self._mean(self.head.decide(mean) == self.y) - self.scores["accuracy"],
            "agreement": -self._flips(mean, self.prediction.mean),
        }

    def _flips(self, mean: np.ndarray, other: np.ndarray) -> float:
        labels = self.head.decide(mean)
        return 0.0 if labels is None else self._mean(labels != self.head.decide(other))

    def _mean(self, values: ArrayLike) -> float:
        """Return the mean over the real targets."""
        return float(np.mean(np.asarray(values), where=self.where))

    def _sum(self, values: np.ndarray) -> float:
        """Return the sum over a place's real targets, averaged over the places."""
        return float(np.sum(values, axis=0, where=self.where).mean())


def root(square: float, stderr: float, reach: float = 1.0) -> tuple[float, float]:
    """Return the root of a square, and an error. `reach` errors get to 0 just when they did."""
    margin = reach * stderr
    if square > margin:
        return math.sqrt(square), (math.sqrt(square) - math.sqrt(square - margin)) / reach
    return math.sqrt(square), math.sqrt(margin) / reach
