"""These functions draw figures from plain arrays, on `ax` or on new axes."""

from jaxdrop.plots.ensembles import learning_curves
from jaxdrop.plots.images import least_certain, pixel_uncertainty
from jaxdrop.plots.measures import novelty, regression_reliability, reliability, risk_coverage
from jaxdrop.plots.predictions import bands, uncertainty_map
from jaxdrop.plots.tokens import token_uncertainty

__all__ = [
    "bands",
    "learning_curves",
    "least_certain",
    "novelty",
    "pixel_uncertainty",
    "regression_reliability",
    "reliability",
    "risk_coverage",
    "token_uncertainty",
    "uncertainty_map",
]
