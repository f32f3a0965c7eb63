"""These functions score the uncertainty of predictions, and measure its quality.

They take plain arrays or lists. `where=` marks the real rows with True and padding with False.
"""

from jaxdrop.metrics.binary import two_classes
from jaxdrop.metrics.binning import Reliability, classwise_ece, ece, reliability
from jaxdrop.metrics.classification import accuracy, brier, nll
from jaxdrop.metrics.coverage import (
    CoverageCurve,
    regression_calibration_error,
    regression_reliability,
)
from jaxdrop.metrics.detection import auroc, average_precision, fpr_at_recall
from jaxdrop.metrics.intervals import gaussian_interval, interval_coverage, interval_width
from jaxdrop.metrics.regression import (
    gaussian_crps,
    gaussian_log_likelihood,
    mixture_crps,
    mixture_log_likelihood,
    rmse,
)
from jaxdrop.metrics.resampling import Interval, bootstrap
from jaxdrop.metrics.scores import (
    entropy,
    expected_entropy,
    gaussian_mutual_information,
    margin,
    mutual_information,
    variation_ratio,
)
from jaxdrop.metrics.selective import RiskCoverage, aurc, risk_coverage

__all__ = [
    "CoverageCurve",
    "Interval",
    "Reliability",
    "RiskCoverage",
    "accuracy",
    "aurc",
    "auroc",
    "average_precision",
    "bootstrap",
    "brier",
    "classwise_ece",
    "ece",
    "entropy",
    "expected_entropy",
    "fpr_at_recall",
    "gaussian_crps",
    "gaussian_interval",
    "gaussian_log_likelihood",
    "gaussian_mutual_information",
    "interval_coverage",
    "interval_width",
    "margin",
    "mixture_crps",
    "mixture_log_likelihood",
    "mutual_information",
    "nll",
    "regression_calibration_error",
    "regression_reliability",
    "reliability",
    "risk_coverage",
    "rmse",
    "two_classes",
    "variation_ratio",
]
