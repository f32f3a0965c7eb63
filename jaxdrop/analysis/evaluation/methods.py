"""These functions read one method's predictions, and prepare its measures for resampling."""

import math
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from jaxdrop import metrics
from jaxdrop.acquisition.batches import free_rows, pooled_scores
from jaxdrop.analysis.evaluation import weighted
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.heads import Poisson
from jaxdrop.information import gaussian_log_density
from jaxdrop.metrics.arrays import ArrayInput, Mask
from jaxdrop.metrics.binning import bin_cuts
from jaxdrop.metrics.classification import confidence_and_correctness, log_losses, squared_errors
from jaxdrop.metrics.coverage import LEVELS, first_level, standard_residuals
from jaxdrop.metrics.inputs import as_gaussian, as_labelled, as_probs, as_regression
from jaxdrop.metrics.regression import crps_of_each, shape_of_rows
from jaxdrop.metrics.validation import as_finite, as_mask, with_axes

# This is an ensemble, probabilities, or a tuple of a mean and a variance.
Prediction: TypeAlias = Ensemble | ArrayInput | tuple[ArrayInput, ArrayInput]


class Method(NamedTuple):
    """These are one method's predictions, in one form.

    Attributes:
        mean: The probabilities, or a regression's mean.
        variance: A regression's variance, or None for classes.
        ensemble: The ensemble that they came from, if there is one.
    """

    mean: np.ndarray
    variance: ArrayInput | None = None
    ensemble: Ensemble | None = None

    @property
    def has_own_likelihood(self) -> bool:
        """This tells whether a regression's log-loss comes from its ensemble."""
        has_one = self.ensemble is not None and self.ensemble.log_likelihood is not None
        return has_one and self.variance is not None

    @property
    def has_counts(self) -> bool:
        """This tells whether it predicts counts, which a Gaussian would misrepresent."""
        return self.ensemble is not None and isinstance(self.ensemble.head, Poisson)


def as_method(prediction: Prediction) -> Method:
    """Return any kind of prediction as a `Method`."""
    if isinstance(prediction, Ensemble):
        parts = [part is not None for part in (prediction.noise, prediction.disagreement)]
        is_regression = any(parts) or not (prediction.head is None or prediction.head.has_labels)
        if prediction.arithmetic is None or is_regression != all(parts):
            raise ValueError("keep must hold arithmetic, and for regression noise and disagreement")
        variance = prediction.variance if is_regression else None
        return Method(np.asarray(prediction.arithmetic), variance, prediction)
    if not isinstance(prediction, tuple):
        return Method(with_axes("probs", prediction, "rows"))
    if len(prediction) != 2:
        raise ValueError(f"a tuple must be (mean, variance), got {len(prediction)} items")
    mean, spread = cast(tuple[ArrayInput, ArrayInput], prediction)
    return Method(with_axes("mean", mean, "rows"), with_axes("variance", spread))


def owners_of(real: np.ndarray) -> weighted.Indices:
    """Return the row of each real place, counting only the rows that have one."""
    places = real.reshape(len(real), -1).sum(1)
    return np.repeat(np.arange(np.count_nonzero(places)), places[places > 0])


def real_places(where: Mask, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask as an array, even if there is no padding."""
    return np.ones(shape, bool) if where is None else where


def class_measures(
    method: Method, y: np.ndarray, where: ArrayInput | None, bins: int, brier_share: float | int
) -> dict[str, weighted.Measure]:
    """Return a classifier's measures by their names."""
    values = as_finite("y", y, as_mask(where, y.shape))
    if (values != values.round()).any():
        raise ValueError("y holds fractions, not labels; a regression is a tuple (mean, variance)")
    probs, labels, mask = as_labelled(method.mean, values.astype(int), where)
    real = real_places(mask, labels.shape)
    owners = owners_of(real)
    confidence, correct = (each[real] for each in confidence_and_correctness(probs, labels))
    own_bins = np.searchsorted(bin_cuts(confidence, None, bins, "width"), confidence)
    return {
        "accuracy": weighted.mean(owners, correct),
        "log_loss": weighted.mean(owners, log_losses(probs, labels)[real]),
        "brier": weighted.mean(owners, brier_share * squared_errors(probs, labels)[real]),
        "calibration_error": weighted.ece(owners, own_bins, correct - confidence),
        "aurc": weighted.aurc(owners, -confidence, 1 - correct),
    }


def regression_measures(
    method: Method, variance: ArrayInput, y: ArrayInput, where: ArrayInput | None
) -> dict[str, weighted.Measure]:
    """Return a regression's measures by their names."""
    *arrays, mask = as_regression(method.mean, variance, y, where)
    real = real_places(mask, method.mean.shape)
    owners, (mean, spread, targets) = owners_of(real), (a[real].astype(float) for a in arrays)
    if method.ensemble is not None and method.has_own_likelihood:
        # The outputs of one place share its log-likelihood equally.
        own = np.asarray(method.ensemble.log_likelihood, float)[..., None]
        shares = own / np.maximum(real.sum(-1, keepdims=True), 1)
        densities = as_finite("log_likelihood", np.broadcast_to(shares, real.shape), real)[real]
    elif method.has_counts:
        raise ValueError("the log-loss of counts needs an Ensemble that was computed with y=")
    else:
        densities = gaussian_log_density(mean, spread, targets)
    # As in `gaussian_log_likelihood`, the outputs of a row add up.
    outputs = real.size // math.prod(shape_of_rows(real, where))
    stated, squares = np.linspace(0, 1, LEVELS), (targets - mean) ** 2
    levels = first_level(standard_residuals(mean, spread, targets), stated, central=True)
    mean_square = weighted.mean(owners, squares)
    return {
        "rmse": lambda block: np.sqrt(mean_square(block)),
        "log_loss": weighted.mean(owners, -outputs * densities),
        "crps": weighted.mean(owners, crps_of_each(mean, spread, targets)),
        "calibration_error": weighted.regression_calibration_error(owners, levels, stated),
        "aurc": weighted.aurc(owners, spread, squares),
    }


def novelty_scores(
    method: Method, novelty: str, binary: bool, where: ArrayInput | None
) -> np.ndarray:
    """Return the score called `novelty` for each real row, averaged over its places."""
    known = ["entropy", "max_probability"] if method.variance is None else ["variance"]
    information = None if method.ensemble is None else method.ensemble.mutual_information
    known += [] if information is None else ["mutual_information"]
    if novelty not in known:
        raise ValueError(f"novelty must be one of {known} for this method, got {novelty!r}")
    if novelty == "mutual_information":
        scores = np.asarray(information)
        if (mask := as_mask(where, method.mean.shape)) is not None:
            where = mask.reshape(*scores.shape, -1).any(-1)  # It has one score for all outputs.
    elif method.variance is not None:
        _, scores, _ = as_gaussian(method.mean, method.variance, where)
    else:
        given = metrics.two_classes(method.mean, where=where) if binary else method.mean
        probs, _ = as_probs(given, where)
        scores = metrics.entropy(probs) if novelty == "entropy" else -probs.max(-1)
    rows = free_rows(as_mask(where, scores.shape), len(scores))
    return pooled_scores(scores, where=where)[rows]
