"""Every score of uncertainty and every measure of its quality, under one name."""

from jaxdrop.uncertainty.classification import (
    Reliability,
    accuracy,
    aurc,
    brier,
    ece,
    nll,
    reliability,
)
from jaxdrop.uncertainty.ranking import RiskCoverage, auroc, fpr_at_recall, risk_coverage
from jaxdrop.uncertainty.regression import (
    gaussian_crps,
    gaussian_interval,
    gaussian_log_likelihood,
    interval_coverage,
    interval_width,
    mixture_crps,
    mixture_log_likelihood,
)
from jaxdrop.uncertainty.resampling import Interval, bootstrap
from jaxdrop.uncertainty.scores import (
    entropy,
    expected_entropy,
    margin,
    mutual_information,
    variation_ratio,
)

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
