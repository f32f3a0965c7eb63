"""Dropout nets with scikit-learn's interface, which tune and calibrate themselves."""

from jaxdrop.estimators.base import DropoutEstimator
from jaxdrop.estimators.classifier import DropoutClassifier
from jaxdrop.estimators.regressor import DropoutRegressor

__all__ = ["DropoutClassifier", "DropoutEstimator", "DropoutRegressor"]
