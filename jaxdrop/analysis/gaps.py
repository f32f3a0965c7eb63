"""How far an ensemble is from the mean net, and whether that is more than noise or rounding.

This is float64 NumPy: divergences between close distributions vanish in float32.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import special

from jaxdrop.ensemble.result import Ensemble, Estimate, jackknife

Mean = Literal["geometric", "arithmetic"]
Verdict = Literal["real", "noise", "rounding"]

_CONFIDENCE = special.ndtr(3)  # three standard errors, widened by Student's t for few blocks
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


def predict(ensemble: Ensemble, mean: Mean, y: np.ndarray) -> Prediction:
    center = np.asarray(getattr(ensemble, mean), float)
    if ensemble.logits is not None:
        center, variance = center / center.sum(-1, keepdims=True), None
        of_product = np.take_along_axis(np.asarray(ensemble.logits), y[..., None], -1)[..., 0]
    else:
        spread = ensemble.geometric_variance if mean == "geometric" else ensemble.variance
        variance = np.asarray(spread, float)
        of_product = -((y - center) ** 2 / variance + np.log(math.tau * variance)).sum(-1) / 2
    likelihood = of_product if mean == "geometric" else ensemble.log_likelihood
    return Prediction(center, variance, np.asarray(likelihood, float))


def scores(prediction: Prediction, y: np.ndarray) -> dict[str, float]:
    log_loss = -float(prediction.log_likelihood.mean())
    if prediction.variance is None:
        return {"accuracy": float(np.mean(prediction.center.argmax(-1) == y)), "log_loss": log_loss}
    return {"rmse": math.sqrt(np.mean((prediction.center - y) ** 2)), "log_loss": log_loss}


def rounding_error(outputs: Array, net: Prediction) -> np.ndarray:
    """For each row, how far rounding alone can move a prediction made from these outputs."""
    sizes = np.abs(np.asarray(outputs, float))
    if net.variance is None:  # a class without probability may have any logit, even -inf
        sizes = np.where(net.center > 1e-12, sizes, 0)
    sizes = sizes.max(-1, keepdims=True)
    # Small outputs can be differences of terms as large as a typical row's.
    return 16 * float(jnp.finfo(outputs.dtype).eps) * (1 + np.maximum(sizes, np.median(sizes)))


def equal_measures(ours: Prediction, net: Prediction, rounding: np.ndarray) -> set[str]:
    """The measures that cannot differ, because what they depend on is equal to rounding."""
    if np.any(np.abs(ours.center - net.center) > rounding):
        return set()
    if ours.variance is None or net.variance is None:
        return {"distance", "kl", "log_loss", "accuracy", "agreement"}
    same_spread = np.all(np.abs(ours.variance**0.5 - net.variance**0.5) <= rounding)
    return {"distance", "rmse", *(("kl", "log_loss") if same_spread else ())}


def _smooth(ours: Prediction, net: Prediction, y: np.ndarray) -> dict[str, float]:
    squares = (ours.center - net.center) ** 2
    if ours.variance is None or net.variance is None:
        divergence = special.kl_div(ours.center, np.maximum(net.center, _TINY))
    else:
        ratio = ours.variance / net.variance
        divergence = (ratio - 1 - np.log(ratio) + squares / net.variance) / 2
    base = scores(net, y)
    changes = {name: value - base[name] for name, value in scores(ours, y).items()}
    changes.pop("accuracy", None)
    return {"distance": squares.sum(-1).mean(), "kl": divergence.sum(-1).mean(), **changes}


def _counts(probs: np.ndarray, net: Prediction, y: np.ndarray) -> dict[str, float]:
    ours, theirs = probs.argmax(-1), net.center.argmax(-1)
    return {
        "accuracy": np.mean(ours == y) - np.mean(theirs == y),
        "agreement": -np.mean(ours != theirs),
    }


def estimates(
    ensemble: Ensemble, mean: Mean, net: Prediction, y: np.ndarray, others: Iterable[Ensemble]
) -> dict[str, Estimate]:
    """Each gap, with "distance" still squared. `others` leave out one block each."""
    whole = predict(ensemble, mean, y)
    classes = whole.variance is None
    values = _smooth(whole, net, y) | (_counts(whole.center, net, y) if classes else {})
    if ensemble.blocks is None:
        return {name: Estimate(value, 0.0, value) for name, value in values.items()}
    sizes = np.asarray(ensemble.blocks.sizes)
    # A count does not feel the small step of leaving out a block. So it is taken after a step
    # stretched to the size of the sampling error, and its change is shrunk back.
    stretch = math.sqrt(max(np.count_nonzero(sizes) - 1, 1))
    changes: dict[str, list[float]] = {name: [] for name in values}
    for other in others:
        part = predict(other, mean, y)
        for name, value in _smooth(part, net, y).items():
            changes[name].append(value - values[name])
        far = whole.center + stretch * (part.center - whole.center)
        for name, value in (_counts(far, net, y) if classes else {}).items():
            changes[name].append((value - values[name]) / stretch)
    return {name: jackknife(value, changes[name], sizes) for name, value in values.items()}


def root(square: float, stderr: float) -> tuple[float, float]:
    """The root of an estimated square, and how far one standard error up would move it."""
    value = math.sqrt(max(square, 0))
    return value, math.sqrt(value**2 + stderr) - value


def judge(found: dict[str, Estimate], blocks: int, equal: set[str]) -> dict[str, Gap]:
    """Give each gap its verdict. `blocks` is 0 for an ensemble that was not sampled."""
    threshold = special.stdtrit(blocks - 1, _CONFIDENCE) if blocks else 0.0
    # Sampling noise adds to both divergences, so they count only as debiased, and only upward.
    shown = {
        name: (
            float(max(e.debiased, 0) if name in ("distance", "kl") else e.value),
            float(e.stderr),
        )
        for name, e in found.items()
    }
    significant = {name: abs(value) > threshold * error for name, (value, error) in shown.items()}
    differ = significant["distance"] or significant["kl"]  # or else no score can really differ

    def verdict(name: str) -> Verdict:
        if name in equal or (not blocks and not significant[name]):
            return "rounding"
        return "real" if differ and significant[name] else "noise"

    shown["distance"] = root(*shown["distance"])
    return {name: Gap(value + 0.0, error, verdict(name)) for name, (value, error) in shown.items()}
