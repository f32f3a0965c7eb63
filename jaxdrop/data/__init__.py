"""Data sets, split and scaled, ready to train on."""

from jaxdrop.data.datasets import DATASETS, Dataset, Rows, center_and_scale, load, split
from jaxdrop.data.download import cache_folder
from jaxdrop.data.uci import UCI_SETS, load_uci

__all__ = [
    "DATASETS",
    "UCI_SETS",
    "Dataset",
    "Rows",
    "cache_folder",
    "center_and_scale",
    "load",
    "load_uci",
    "split",
]
