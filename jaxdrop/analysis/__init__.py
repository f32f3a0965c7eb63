"""These functions compare the mean net with its ensemble, and any methods with each other."""

from jaxdrop.analysis.comparison import compare
from jaxdrop.analysis.evaluation.evaluate import evaluate
from jaxdrop.analysis.evaluation.table import Evaluation
from jaxdrop.analysis.gaps import Gap
from jaxdrop.analysis.report import Predictor, Report

__all__ = ["Evaluation", "Gap", "Predictor", "Report", "compare", "evaluate"]
