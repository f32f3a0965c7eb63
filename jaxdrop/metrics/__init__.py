"""These functions score the uncertainty of predictions, and measure its quality.

They take plain arrays or lists. `where=` marks the real rows with True and padding with False.
"""

from jaxdrop.metrics.binning import Reliability, ece, reliability
from jaxdrop.metrics.classification import accuracy, brier, nll
from jaxdrop.metrics.detection import auroc, fpr_at_recall
from jaxdrop.metrics.intervals import gaussian_interval, interval_coverage, interval_width
from jaxdrop.metrics.regression import (
    gaussian_crps,
    gaussian_log_likelihood,
    mixture_crps,
    mixture_log_likelihood,
)
from jaxdrop.metrics.resampling import Interval, bootstrap
from jaxdrop.metrics.scores import (
    entropy,
    expected_entropy,
    margin,
    mutual_information,
    variation_ratio,
)
from jaxdrop.metrics.selective import RiskCoverage, aurc, risk_coverage

__all__ = [
    "Interval",
    "Reliability",
    "RiskCoverage",
    "accuracy",
    "aurc",
    "auroc",
    "bootstrap",
    "brier",
    "ece",
    "entropy",
    "expected_entropy",
    "fpr_at_recall",
    "gaussian_crps",
    "gaussian_interval",
    "gaussian_log_likelihood",
    "interval_coverage",
    "interval_width",
    "margin",
    "mixture_crps",
    "mixture_log_likelihood",
    "mutual_information",
    "nll",
    "reliability",
    "risk_coverage",
    "variation_ratio",
]
