"""The public names, which `jaxdrop` offers as its own."""

from jaxdrop import acquisition, calibration, metrics
from jaxdrop.adapters.adapt import adapt
from jaxdrop.ensemble.combine import mixture, product
from jaxdrop.ensemble.exact import exact_ensemble
from jaxdrop.ensemble.jackknife import Estimate
from jaxdrop.ensemble.join import join
from jaxdrop.ensemble.moments import moment_ensemble, output_moments
from jaxdrop.ensemble.result import Ensemble, Share
from jaxdrop.ensemble.sampled import sample_ensemble, sample_members
from jaxdrop.ensemble.single import predict
from jaxdrop.heads import (
    Bernoulli,
    Gaussian,
    Head,
    LabelProbabilities,
    LogVarianceGaussian,
    PointForecast,
    Poisson,
    Probabilities,
    Softmax,
)
from jaxdrop.keys import stratified_keys
from jaxdrop.models.evaluate import activations, apply, sample_masks
from jaxdrop.nets.activations import Activation
from jaxdrop.nets.dense import Dense, LayerNorm
from jaxdrop.nets.embedding import PiecewiseLinear
from jaxdrop.nets.images import Conv, Flatten, MaxPool, MeanPool
from jaxdrop.nets.layers import Layer, Moments
from jaxdrop.nets.nested import Nested, Residual
from jaxdrop.nets.net import Net, init, mean_net, mlp
from jaxdrop.nets.noise import Dropout, Noise
from jaxdrop.nets.variants import (
    ChannelDropout,
    ConcreteDropout,
    DropConnect,
    GaussianDropout,
    ScheduledDropout,
    StochasticDepth,
)
from jaxdrop.storage import load, save
from jaxdrop.training.step import TrainState
from jaxdrop.training.sweep import sweep
from jaxdrop.training.train import DivergenceError, History, train

__all__ = [
    "Activation",
    "Bernoulli",
    "ChannelDropout",
    "ConcreteDropout",
    "Conv",
    "Dense",
    "DivergenceError",
    "DropConnect",
    "Dropout",
    "Ensemble",
    "Estimate",
    "Flatten",
    "Gaussian",
    "GaussianDropout",
    "Head",
    "History",
    "LabelProbabilities",
    "Layer",
    "LayerNorm",
    "LogVarianceGaussian",
    "MaxPool",
    "MeanPool",
    "Moments",
    "Nested",
    "Net",
    "Noise",
    "PiecewiseLinear",
    "PointForecast",
    "Poisson",
    "Probabilities",
    "Residual",
    "ScheduledDropout",
    "Share",
    "Softmax",
    "StochasticDepth",
    "TrainState",
    "acquisition",
    "activations",
    "adapt",
    "apply",
    "calibration",
    "exact_ensemble",
    "init",
    "join",
    "load",
    "mean_net",
    "metrics",
    "mixture",
    "mlp",
    "moment_ensemble",
    "output_moments",
    "predict",
    "product",
    "sample_ensemble",
    "sample_masks",
    "sample_members",
    "save",
    "stratified_keys",
    "sweep",
    "train",
]
