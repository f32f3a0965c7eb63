"""The mean net against its ensemble."""

from jaxdrop.analysis.comparison import compare
from jaxdrop.analysis.gaps import Gap
from jaxdrop.analysis.report import Predictor, Report

__all__ = ["Gap", "Predictor", "Report", "compare"]
