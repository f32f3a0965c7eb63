"""The classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from jaxdrop import calibration, metrics
from jaxdrop.checks import AnyArray
from jaxdrop.data import Rows
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.estimators.base import DropoutEstimator
from jaxdrop.heads import Softmax


class DropoutClassifier(ClassifierMixin, DropoutEstimator):
    """A dropout net with calibrated probabilities and conformal sets. See `DropoutEstimator`.

    After `fit`: `classes_`, `net_`, a list of its `params_`, `rate_`, and the
    temperature in `calibration_`.
    """

    RATES = (0.05, 0.25, 0.5)
    _head = Softmax()

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train and calibrate on these rows, and return the estimator."""
        x, y = validate_data(self, X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have at least two classes, got one class: {self.classes_[0]}")
        self._fit(x, labels, len(self.classes_))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the calibrated probabilities, in the order of `classes_`."""
        return self._predict(self._features(X))[0]

    def predict_set(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Return sets that hold the label with this probability, as booleans by row and class."""
        return self._sets(self.predict_proba(X), coverage)

    def predict_uncertainty(self, X: ArrayLike) -> dict[str, np.ndarray]:
        """Return the "entropy" and "margin" of `predict_proba`, and the "mutual_information"."""
        return _scores(*self._predict(self._features(X)))

    def predict_all(self, X: ArrayLike, coverage: float = 0.9) -> dict[str, np.ndarray]:
        """Return the "probabilities", the "sets" and all of `predict_uncertainty` at once."""
        probs, information = self._predict(self._features(X))
        sets = self._sets(probs, coverage)
        return {"probabilities": probs, "sets": sets, **_scores(probs, information)}

    def _predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs, information = self._sampled(self.net_, self.params_, self._scaled(x))
        # In float64: scikit-learn expects rows that sum to 1 that closely.
        return special.softmax(logs / self.calibration_, axis=1), information

    def _sets(self, probs: np.ndarray, coverage: float) -> np.ndarray:
        # A model saved by version 0.1 holds the scores 1 - p, which `conformal_sets` reads too.
        return calibration.conformal_sets(probs, self._threshold(coverage))

    def _read(self, ensemble: Ensemble) -> tuple[AnyArray, ...]:
        logs = np.log(np.maximum(np.asarray(ensemble.arithmetic), 1e-30))
        return logs, ensemble.mutual_information

    def _calibrate(self, predicted: tuple[np.ndarray, ...], y: np.ndarray) -> tuple[float, float]:
        logs = predicted[0]
        # With no row wrong, the best temperature would be 0.
        temperature = max(float(calibration.fit_temperature(logs, y)), 0.5)
        return float(metrics.nll(calibration.apply_temperature(logs, temperature), y)), temperature

    def _conformal_scores(self, rows: Rows) -> AnyArray:
        return calibration.class_scores(self._predict(rows.x)[0], rows.y)


def _scores(probs: np.ndarray, information: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "entropy": np.array(metrics.entropy(probs), float),
        "margin": np.array(metrics.margin(probs), float),
        "mutual_information": information,
    }
