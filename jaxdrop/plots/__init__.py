"""Figures from plain arrays. Each draws on `ax`, or on new axes, and returns them."""

from jaxdrop.plots.ensembles import convergence, learning_curves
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
    "convergence",
    "learning_curves",
    "least_certain",
    "novelty",
    "reliability",
    "risk_coverage",
    "uncertainty_map",
]
