"""Figures from plain arrays. Each draws on `ax`, or on new axes, and returns them."""

from jaxdrop.plots.ensembles import learning_curves
from jaxdrop.plots.uncertainty import (
    bands,
    least_certain,
    novelty,
    reliability,
    risk_coverage,
    uncertainty_map,
)

__all__ = [
    "bands",
    "learning_curves",
    "least_certain",
    "novelty",
    "reliability",
    "risk_coverage",
    "uncertainty_map",
]
