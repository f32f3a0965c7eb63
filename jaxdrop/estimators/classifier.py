"""The classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from jaxdrop import calibration, information, metrics
from jaxdrop.estimators import inputs
from jaxdrop.estimators.base import DropoutEstimator
from jaxdrop.estimators.search import Answers, stack
from jaxdrop.heads import Softmax

ClassWeight = Mapping[Any, float] | str | list | None

_OF_THE_FEATURES = {"n_features_in_", "feature_names_in_", "columns_"}
_UNCERTAINTIES = ("entropy", "margin", "mutual_information")


class DropoutClassifier(ClassifierMixin, DropoutEstimator):
    """A dropout net with calibrated probabilities, and conformal sets that cover each class.

    `class_weight` is a dict of each class's weight, "balanced", or a list with one for each target.
    `DropoutEstimator` has the
    other settings.

    After `fit`: `classes_`, the temperature in `calibration_`, and the attributes that
    `DropoutEstimator` lists. With several targets, `estimators_` has a
    classifier for each, `predict` a column for each, and the other methods a list.
    """

    _head = Softmax()
    estimators_: Sequence[Self] = ()
    class_weight: ClassWeight = None  # A classifier that version 0.1 saved lacks it.

    def __init__(
        self,
        hidden: int | Sequence[int] = (128, 128),
        *,
        rate: float | Sequence[float] | None = None,
        activation: str = "relu",
        updates: int | Sequence[int] | None = None,
        learning_rate: float = 0.015,
        members: int = 32,
        conformal_fraction: float = 0.0,
        class_weight: ClassWeight = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            hidden,
            rate=rate,
            activation=activation,
            updates=updates,
            learning_rate=learning_rate,
            members=members,
            conformal_fraction=conformal_fraction,
            random_state=random_state,
            progress=progress,
        )
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Train and calibrate on these rows, and return the estimator.

        Args:
            X: An array, a sparse matrix, or a data frame with any types of column.
            y: Each row's class, or a column of classes for each target.
            sample_weight: How much each row counts.
            groups: Rows of one group are held out together, so that sets hold for new groups.
            times: Numbers or dates. The later rows are held out, so that sets suit the future.
        """
        with self._fitting():
            checked = inputs.as_targets(self, y, dtype=None)
            if checked.size == len(checked):
                self._fit_one(X, column_or_1d(checked), sample_weight, groups, times)
                return self
            # Each column of a data frame keeps its own type.
            columns = [each for _, each in pd.DataFrame(y).items()]
            weights = self.class_weight
            weights = weights if isinstance(weights, list) else [weights] * len(columns)
            self.estimators_ = [
                clone(self)
                .set_params(class_weight=weight)
                .fit(X, column, sample_weight, groups=groups, times=times)
                for column, weight in zip(columns, weights, strict=True)
            ]
            for name in vars(self.estimators_[0]).keys() & _OF_THE_FEATURES:
                setattr(self, name, getattr(self.estimators_[0], name))
            self.classes_: Any = [each.classes_ for each in self.estimators_]
        return self

    def _fit_one(self, X: ArrayLike, y: np.ndarray, *of_rows: ArrayLike | None) -> None:
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        examples = inputs.as_examples(self, X, labels, *of_rows)
        present, labels = np.unique(examples.y, return_inverse=True)
        self.classes_ = classes[present]
        if len(present) < 2:
            raise ValueError(f"y must have at least two classes, got one class: {self.classes_[0]}")
        weights = examples.weights * self._class_weights(labels, examples.weights)[labels]
        self._fit(examples._replace(y=labels, weights=weights), len(present))

    def _class_weights(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight == "balanced":
            return 1 / np.bincount(labels, weights)
        given, classes = self.class_weight or {}, self.classes_.tolist()
        if not isinstance(given, Mapping) or not all(0 < w < np.inf for w in given.values()):
            raise ValueError(
                f'class_weight must be "balanced" or a dict of positive weights, got {given!r}'
            )
        if given.keys() - set(classes) and set(classes) - given.keys():
            raise ValueError(f"class_weight names {list(given)}, but the classes are {classes}")
        return np.array([given.get(each, 1.0) for each in classes])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class."""
        if self.estimators_:
            return np.column_stack([each.predict(X) for each in self.estimators_])
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> Any:
        """Return the calibrated probabilities, in the order of `classes_`."""
        return self._pick(X, 0.9, "probabilities")

    def predict_set(self, X: ArrayLike, coverage: float = 0.9) -> Any:
        """Return sets that hold each class with this probability, as booleans by row and class."""
        return self._pick(X, coverage, "sets")

    def predict_uncertainty(self, X: ArrayLike) -> Any:
        """Return the "entropy" and "margin" of `predict_proba`, and the "mutual_information"."""
        return self._pick(X, 0.9, _UNCERTAINTIES)

    def predict_all(self, X: ArrayLike, coverage: float = 0.9) -> Any:
        """Return the "probabilities", the "sets" and all of `predict_uncertainty` at once."""
        return self._pick(X, coverage, ("probabilities", "sets", *_UNCERTAINTIES))

    def _pick(self, X: ArrayLike, coverage: float, names: str | tuple[str, ...]) -> Any:
        if self.estimators_:
            return [each._pick(X, coverage, names) for each in self.estimators_]
        found = self._predict(X, coverage)
        found["entropy"] = information.entropy(found["probabilities"])
        found["margin"] = np.array(metrics.margin(found["probabilities"]), float)
        return found[names] if isinstance(names, str) else {name: found[name] for name in names}

    def _summarize(self, outputs: np.ndarray) -> Answers:
        probs, among_masks = _pool(special.softmax(outputs, axis=-1))
        return {"probabilities": probs, "mutual_information": among_masks}

    def _join(self, nets: list[Answers]) -> Answers:
        each = stack(nets)
        (probs, between), within = _pool(each["probabilities"]), each["mutual_information"].mean(0)
        return {"probabilities": probs, "mutual_information": within + between}

    def _error(self, predicted: Answers, y: np.ndarray) -> float:
        logs = _logs(predicted)
        return float(metrics.nll(calibration.apply_temperature(logs, _temperature(logs, y)), y))

    def _calibrate(self, predicted: Answers, y: np.ndarray, trust: float) -> None:
        self.calibration_ = _temperature(_logs(predicted), y) ** trust

    def _probabilities(self, predicted: Answers) -> np.ndarray:
        return special.softmax(_logs(predicted) / self.calibration_, axis=1)

    def _keep_scores(self, predicted: Answers, y: np.ndarray) -> None:
        probs, classes = self._probabilities(predicted), np.arange(len(self.classes_))
        # Each class counts one more row, which the nets missed altogether. That makes it rare
        # for a small class to be covered much less often than was asked.
        missed = np.full(len(classes), -np.finfo(float).tiny)
        self.conformal_scores_ = np.append(calibration.class_scores(probs, y), missed)
        self.conformal_labels_ = np.append(y, classes)

    def _answer(self, predicted: Answers, coverage: float) -> Answers:
        probs, scores = self._probabilities(predicted), self.conformal_scores_
        if not len(scores):
            threshold: Any = np.inf
        elif self._is_version_1:
            threshold = calibration.conformal_threshold(scores, coverage=coverage)
        else:
            threshold = calibration.group_thresholds(
                scores, self.conformal_labels_, probs.shape[1], coverage=coverage
            )
        return {
            "probabilities": probs,
            "sets": np.array(calibration.conformal_sets(probs, threshold)),
            "mutual_information": predicted["mutual_information"],
        }

    def _merge(self, versions: list[Answers]) -> Answers:
        return self._join(versions) | {"sets": stack(versions)["sets"].max(0)}


def _logs(predicted: Answers) -> np.ndarray:
    return np.log(np.maximum(predicted["probabilities"], 1e-30))


def _temperature(logs: np.ndarray, y: np.ndarray) -> float:
    # With no row wrong, the best temperature would be 0.
    return max(float(calibration.fit_temperature(logs, y)), 0.5)


def _pool(probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the probabilities on axis 0, and the mutual information among them."""
    mean = probs.mean(0, dtype=float)
    expected = information.entropy(probs).mean(0, dtype=float)
    return mean, information.mutual_information(information.entropy(mean), expected)
