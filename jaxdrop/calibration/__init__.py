"""These functions repair overconfidence or underconfidence.

Fit them on held-out rows, never on the rows that were used for training.
"""

from jaxdrop.calibration.intervals import (
    asymmetric_intervals,
    conformal_intervals,
    residual_scores,
    signed_scores,
)
from jaxdrop.calibration.scaling import apply_temperature, fit_temperature, fit_variance_scale
from jaxdrop.calibration.sets import adaptive_scores, adaptive_sets, class_scores, conformal_sets
from jaxdrop.calibration.thresholds import (
    asymmetric_thresholds,
    conformal_threshold,
    group_thresholds,
)

__all__ = [
    "adaptive_scores",
    "adaptive_sets",
    "apply_temperature",
    "asymmetric_intervals",
    "asymmetric_thresholds",
    "class_scores",
    "conformal_intervals",
    "conformal_sets",
    "conformal_threshold",
    "fit_temperature",
    "fit_variance_scale",
    "group_thresholds",
    "residual_scores",
    "signed_scores",
]
