"""Heads, which say what distribution a model's outputs stand for."""

from jaxdrop.heads.classes import Bernoulli, LabelProbabilities, Probabilities, Softmax
from jaxdrop.heads.gaussian import Gaussian, LogVarianceGaussian, PointForecast
from jaxdrop.heads.head import Head, check_head
from jaxdrop.heads.poisson import Poisson

__all__ = [
    "Bernoulli",
    "Gaussian",
    "Head",
    "LabelProbabilities",
    "LogVarianceGaussian",
    "PointForecast",
    "Poisson",
    "Probabilities",
    "Softmax",
    "check_head",
]
