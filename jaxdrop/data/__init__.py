"""Data sets, split and scaled, ready to train on."""

from jaxdrop.data.datasets import DATASETS, Dataset, Rows, load, split
from jaxdrop.data.download import cache_folder

__all__ = ["DATASETS", "Dataset", "Rows", "cache_folder", "load", "split"]
