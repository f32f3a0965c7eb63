"""How far an ensemble is from the mean net, and whether that is more than noise or rounding.

This is float64 NumPy: divergences between close distributions vanish in float32.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Array
from scipy import special

from jaxdrop.ensemble.result import Ensemble, Estimate, jackknife, without_block
from jaxdrop.gaussians import log_density

Mean = Literal["geometric", "arithmetic"]
Verdict = Literal["real", "noise", "rounding"]

_CONFIDENCE = special.ndtr(3)  # three standard errors, widened by Student's t for few blocks
_ROUNDING = 16  # epsilons
_TINY = 1e-38  # probabilities underflow here


class Gap(NamedTuple):
    """A difference from the mean net, its Monte Carlo standard error, and what it amounts to."""

    value: float
    stderr: float
    verdict: Verdict


class Prediction(NamedTuple):
    """Probabilities or, with a variance, regression means; and the likelihood of each row."""

    center: np.ndarray
    variance: np.ndarray | None
    log_likelihood: np.ndarray


class Found(NamedTuple):
    """One mean of one ensemble: its gaps with "distance" still squared, before any verdict."""

    prediction: Prediction
    estimates: dict[str, Estimate]
    blocks: int  # 0 if nothing was sampled
    # Stratified blocks can all keep each unit equally often and still be off by a rare mask that
    # none has met. These measures are alike in all blocks, so their error is unknown.
    blind: set[str]


def predict(ensemble: Ensemble, mean: Mean, y: np.ndarray) -> Prediction:
    center = np.asarray(getattr(ensemble, mean), float)
    if ensemble.log_geometric is not None:
        center, variance = center / center.sum(-1, keepdims=True), None
        of_product = np.take_along_axis(np.asarray(ensemble.log_geometric), y[..., None], -1)[
            ..., 0
        ]
    else:
        spread = ensemble.geometric_variance if mean == "geometric" else ensemble.variance
        variance = np.asarray(spread, float)
        of_product = log_density(center, variance, y).sum(-1)
    likelihood = of_product if mean == "geometric" else ensemble.log_likelihood
    return Prediction(center, variance, np.asarray(likelihood, float))


def scores(prediction: Prediction, y: np.ndarray) -> dict[str, float]:
    log_loss = -float(prediction.log_likelihood.mean())
    if prediction.variance is None:
        return {"accuracy": float(np.mean(prediction.center.argmax(-1) == y)), "log_loss": log_loss}
    return {"rmse": math.sqrt(np.mean((prediction.center - y) ** 2)), "log_loss": log_loss}


class Baseline:
    """The mean net, against which gaps are measured."""

    def __init__(self, single: Ensemble, outputs: Array, y: np.ndarray, epsilon: float) -> None:
        self.y, self.prediction = y, predict(single, "geometric", y)
        self.scores = scores(self.prediction, y)
        self.classes = self.prediction.variance is None
        sizes = np.abs(np.asarray(outputs, float))
        if self.classes:  # a class without probability may have any logit, even -inf
            sizes = np.where(self.prediction.center > 1e-12, sizes, 0)
        sizes = sizes.max(-1, keepdims=True)
        # Small outputs can be differences of terms as large as a typical row's.
        self.relative = _ROUNDING * epsilon
        self.rounding = self.relative * (1 + np.maximum(sizes, np.median(sizes)))

    def measure(self, ensemble: Ensemble, mean: Mean) -> Found:
        whole = predict(ensemble, mean, self.y)
        values = self._smooth(whole) | self._counts(whole.center)
        if ensemble.blocks is None:
            return Found(whole, {name: Estimate(v, 0.0, v) for name, v in values.items()}, 0, set())
        sizes = np.asarray(ensemble.blocks.sizes)
        blocks = int(np.count_nonzero(sizes))
        # A count does not feel the small step of leaving out a block. So it is taken after a step
        # stretched to the size of the sampling error, and its change is shrunk back.
        stretch = math.sqrt(max(blocks - 1, 1))
        changes: dict[str, list[float]] = {name: [] for name in values}
        blind = set(values)
        for block in range(len(sizes)):
            part = predict(without_block(ensemble, block), mean, self.y)
            for name, value in self._smooth(part).items():
                changes[name].append(value - values[name])
            far = whole.center + stretch * (part.center - whole.center)
            for name, value in self._counts(far).items():
                changes[name].append((value - values[name]) / stretch)
            blind &= self._equal(part._replace(center=far), whole)
        estimates = {name: jackknife(value, changes[name], sizes) for name, value in values.items()}
        return Found(whole, estimates, blocks, blind)

    def judge(self, found: Found) -> dict[str, Gap]:
        threshold = float(special.stdtrit(found.blocks - 1, _CONFIDENCE)) if found.blocks else 1.0
        # Sampling noise adds to both divergences, so they count only as debiased, and only upward.
        shown = {
            name: (max(e.debiased, 0) if name in ("distance", "kl") else e.value, e.stderr)
            for name, e in found.estimates.items()
        }
        shown["distance"] = root(*shown["distance"], threshold)
        clear = {name for name, (gap, error) in shown.items() if abs(gap) > threshold * error}
        clear -= found.blind
        equal = self._equal(found.prediction, self.prediction)

        def verdict(name: str) -> Verdict:
            if name in equal or not (found.blocks or name in clear):
                return "rounding"
            # No score can really differ unless the distributions do.
            return "real" if name in clear and clear & {"distance", "kl"} else "noise"

        return {
            name: Gap(float(gap) + 0.0, float(error), verdict(name))
            for name, (gap, error) in shown.items()
        }

    def _equal(self, first: Prediction, second: Prediction) -> set[str]:
        """The measures that cannot tell the two apart, beyond rounding."""
        if np.any(np.abs(first.center - second.center) > self.rounding):
            return set()
        if first.variance is None or second.variance is None:
            return {"distance", "kl", "log_loss", "accuracy", "agreement"}
        same_spread = np.allclose(first.variance, second.variance, 4 * self.relative, 0)
        return {"distance", "rmse", *(("kl", "log_loss") if same_spread else ())}

    def _smooth(self, ours: Prediction) -> dict[str, float]:
        base = self.prediction
        squares = (ours.center - base.center) ** 2
        if ours.variance is None or base.variance is None:
            divergence = special.kl_div(ours.center, np.maximum(base.center, _TINY))
        else:
            ratio = ours.variance / base.variance
            divergence = (ratio - 1 - np.log(ratio) + squares / base.variance) / 2
        changes = {name: value - self.scores[name] for name, value in scores(ours, self.y).items()}
        changes.pop("accuracy", None)
        return {"distance": squares.sum(-1).mean(), "kl": divergence.sum(-1).mean(), **changes}

    def _counts(self, probs: np.ndarray) -> dict[str, float]:
        if not self.classes:
            return {}
        ours = probs.argmax(-1)
        return {
            "accuracy": np.mean(ours == self.y) - self.scores["accuracy"],
            "agreement": -np.mean(ours != self.prediction.center.argmax(-1)),
        }


def root(square: float, stderr: float, reach: float = 1.0) -> tuple[float, float]:
    """The root of a square, and an error of which `reach` get to 0 just when the square's do."""
    margin = reach * stderr
    if square > margin:
        return math.sqrt(square), (math.sqrt(square) - math.sqrt(square - margin)) / reach
    return math.sqrt(square), math.sqrt(margin) / reach
