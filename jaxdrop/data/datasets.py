"""The classification data sets."""

import gzip
import math
from typing import NamedTuple

import numpy as np

from jaxdrop.data.download import fetch

DATASETS = ("iris", "digits", "mnist", "fashion-mnist")

_IDX_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
_SOURCES = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": (
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
}
_DIGITS = tuple("0123456789")
_CLOTHES = (
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)


class Rows(NamedTuple):
    """Features and their labels or targets: the pair that `train` takes."""

    x: np.ndarray
    y: np.ndarray

    def take(self, chosen: slice | np.ndarray) -> "Rows":
        """Return these rows."""
        return Rows(self.x[chosen], self.y[chosen])


class Dataset(NamedTuple):
    """Training and test rows, and the names of the classes."""

    train: Rows
    test: Rows
    classes: tuple[str, ...]
    image_shape: tuple[int, int] | None = None  # rows of `x` are flat


def load(name: str, seed: int = 0) -> Dataset:
    """Load a data set. Pixels lie in [0, 1]; iris keeps its centimetres.

    "iris" (120 training rows and 30 test rows) and "digits" (1,197 and 600) come with
    scikit-learn, and `seed` splits them. "mnist" and "fashion-mnist" have their usual 60,000 and
    10,000, and are downloaded to `cache_folder()` unless they are there.

    >>> load("iris").train.x.shape
    (120, 4)
    """
    if name not in DATASETS:
        raise ValueError(f"name must be one of {', '.join(DATASETS)}, got {name!r}")
    if name in _SOURCES:
        return _load_idx(name)
    from sklearn.datasets import load_digits, load_iris  # slow to import

    if name == "iris":
        iris = load_iris()
        rows = Rows(iris.data.astype(np.float32), iris.target.astype(np.int32))
        return Dataset(*split(seed, rows, 30), tuple(iris.target_names.tolist()))
    x, y = load_digits(return_X_y=True)
    rows = Rows(x.astype(np.float32) / 16, y.astype(np.int32))
    return Dataset(*split(seed, rows, 600), _DIGITS, (8, 8))


def split(seed: int, rows: Rows, held_out: int) -> tuple[Rows, Rows]:
    """Shuffle the rows, and return the rest and the `held_out` ones."""
    rows = Rows(*map(np.asarray, rows))  # by position, whatever index a data frame has
    if len(rows.x) != len(rows.y):
        raise ValueError(
            f"x and y must have equally many rows, got {len(rows.x)} and {len(rows.y)}"
        )
    if not 0 < held_out < len(rows.x):
        raise ValueError(f"held_out must be from 1 to {len(rows.x) - 1}, got {held_out}")
    order = np.random.default_rng(seed).permutation(len(rows.x))
    return rows.take(order[held_out:]), rows.take(order[:held_out])


def center_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation. A constant column gets infinity."""
    values = np.asarray(values, float)
    return values.mean(0), np.where(np.ptp(values, axis=0) > 0, values.std(0), np.inf)


def _load_idx(name: str) -> Dataset:
    url, *checksums = _SOURCES[name]
    x, y, test_x, test_y = (
        _read_idx(
            fetch(f"{name}/{file}-ubyte.gz", f"{url}/{file}-ubyte.gz", f"md5:{md5}").read_bytes()
        )
        for file, md5 in zip(_IDX_FILES, checksums, strict=True)
    )
    train, test = (
        Rows(np.divide(images, 255, dtype=np.float32), labels.ravel().astype(np.int32))
        for images, labels in ((x, y), (test_x, test_y))
    )
    return Dataset(train, test, _DIGITS if name == "mnist" else _CLOTHES, (28, 28))


def _read_idx(compressed: bytes) -> np.ndarray:
    """An IDX file of bytes as flat rows. Its header has the rank in byte 3, and then the shape."""
    raw = gzip.decompress(compressed)
    rows, *rest = np.frombuffer(raw, ">u4", count=raw[3], offset=4).tolist()
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(rows, math.prod(rest))
