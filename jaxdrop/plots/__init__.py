"""These functions draw figures from plain arrays, on `ax` or on new axes."""

from jaxdrop.plots.ensembles import learning_curves
from jaxdrop.plots.measures import novelty, reliability, risk_coverage
from jaxdrop.plots.predictions import bands, least_certain, uncertainty_map

__all__ = [
    "bands",
    "learning_curves",
    "least_certain",
    "novelty",
    "reliability",
    "risk_coverage",
    "uncertainty_map",
]
