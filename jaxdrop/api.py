"""The public names, which `jaxdrop` offers as its own."""

from jaxdrop import acquisition, calibration, metrics
from jaxdrop.adapters.adapt import adapt
from jaxdrop.ensemble.combine import mixture, product
from jaxdrop.ensemble.exact import exact_ensemble
from jaxdrop.ensemble.moments import moment_ensemble, output_moments
from jaxdrop.ensemble.result import Ensemble, Estimate
from jaxdrop.ensemble.sampled import sample_ensemble, sample_members
from jaxdrop.keys import stratified_keys
from jaxdrop.nets.evaluate import activations, apply, sample_masks
from jaxdrop.nets.heads import Gaussian, Softmax
from jaxdrop.nets.images import Conv, Flatten, MaxPool, MeanPool
from jaxdrop.nets.layers import Activation, Dense, Layer, Moments
from jaxdrop.nets.net import Net, init, mean_net, mlp
from jaxdrop.nets.noise import Dropout, Noise
from jaxdrop.nets.variants import ChannelDropout, ConcreteDropout, GaussianDropout
from jaxdrop.storage import load, save
from jaxdrop.training.loop import History
from jaxdrop.training.step import TrainState
from jaxdrop.training.sweep import sweep
from jaxdrop.training.train import DivergenceError, train

__all__ = [
    "Activation",
    "ChannelDropout",
    "ConcreteDropout",
    "Conv",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Ensemble",
    "Estimate",
    "Flatten",
    "Gaussian",
    "GaussianDropout",
    "History",
    "Layer",
    "MaxPool",
    "MeanPool",
    "Moments",
    "Net",
    "Noise",
    "Softmax",
    "TrainState",
    "acquisition",
    "activations",
    "adapt",
    "apply",
    "calibration",
    "exact_ensemble",
    "init",
    "load",
    "mean_net",
    "metrics",
    "mixture",
    "mlp",
    "moment_ensemble",
    "output_moments",
    "product",
    "sample_ensemble",
    "sample_masks",
    "sample_members",
    "save",
    "stratified_keys",
    "sweep",
    "train",
]
