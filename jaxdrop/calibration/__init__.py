"""These functions repair overconfidence or underconfidence.

Fit them on held-out rows, never on the rows that were used for training.
"""

from jaxdrop.calibration.conformal import (
    class_scores,
    conformal_intervals,
    conformal_sets,
    conformal_threshold,
    residual_scores,
)
from jaxdrop.calibration.scaling import apply_temperature, fit_temperature, fit_variance_scale

__all__ = [
    "apply_temperature",
    "class_scores",
    "conformal_intervals",
    "conformal_sets",
    "conformal_threshold",
    "fit_temperature",
    "fit_variance_scale",
    "residual_scores",
]
