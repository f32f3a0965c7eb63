"""The classifier."""

from typing import Any, Self

import numpy as np
from jaxtyping import Array
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from jaxdrop.data import Rows
from jaxdrop.estimators.base import DropoutEstimator
from jaxdrop.estimators.padding import in_chunks, repeated
from jaxdrop.nets.heads import Softmax
from jaxdrop.uncertainty import calibration, metrics


def _weighted_loss(logits: Array, y: Array) -> Array:
    return Softmax().loss(logits, y[:, 0]) * y[:, 1]


class DropoutClassifier(ClassifierMixin, DropoutEstimator):
    """A dropout net with calibrated probabilities and conformal sets. See `DropoutEstimator`.

    After `fit`: `classes_`, `net_`, a list of its `params_`, `rate_`, and the
    temperature in `calibration_`.
    """

    RATES = (0.05, 0.25, 0.5)
    _head = Softmax()
    _loss = _weighted_loss

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have at least two classes, got one class: {self.classes_[0]}")
        self._fit(x, labels, len(self.classes_))
        return self

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The ensemble's probabilities after temperature scaling, in the order of `classes_`."""
        return self._probabilities(self._features(X))

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Booleans, rows by classes: sets that hold the label with at least this probability."""
        probs, threshold = self.predict_proba(X), self._threshold(coverage)
        sets = in_chunks(lambda probs: calibration.conformal_sets(probs, threshold), probs) > 0
        sets[np.arange(len(sets)), probs.argmax(1)] = True  # float32 can break a tie otherwise
        return sets

    def predict_uncertainty(self, X: Any) -> dict[str, np.ndarray]:
        """The "entropy" and "margin" of `predict_proba`, and the members' "mutual_information"."""
        x = self._scaled(self._features(X))
        logs, information = self._ensemble(
            self.net_, self.params_, x, lambda e: (self._read(e), e.mutual_information)
        )
        scores = in_chunks(
            lambda p: {"entropy": metrics.entropy(p), "margin": metrics.margin(p)},
            self._tempered(logs),
        )
        return scores | {"mutual_information": information}

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        return self._tempered(self._ensemble(self.net_, self.params_, self._scaled(x), self._read))

    def _tempered(self, logs: np.ndarray) -> np.ndarray:
        return special.softmax(
            logs / self.calibration_, axis=1
        )  # in float64, as scikit-learn expects

    def _read(self, ensemble: Any) -> np.ndarray:
        return np.log(np.maximum(np.asarray(ensemble.arithmetic), 1e-30))

    def _calibrate(self, predicted: Any, y: np.ndarray) -> tuple[float, float]:
        logs, labels = repeated(predicted, y)
        # With no row wrong, the best temperature would be 0.
        temperature = max(float(calibration.fit_temperature(logs, labels)), 0.5)
        return float(
            metrics.nll(calibration.apply_temperature(logs, temperature), labels)
        ), temperature

    def _conformal_scores(self, rows: Rows) -> Any:
        scores = calibration.class_scores(*repeated(self._probabilities(rows.x), rows.y))
        return np.asarray(scores)[: len(rows.y)]
