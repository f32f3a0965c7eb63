import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from jaxdrop import data
from jaxdrop.data import datasets, uci

IMAGES = np.arange(3 * 784).reshape(3, 28, 28).astype(np.uint8)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A tiny MNIST on a loopback server, and an empty cache. Returns the served folder."""
    served, checksums = tmp_path / "served", []
    served.mkdir()
    for name, array in zip(datasets._IDX_FILES, [IMAGES, np.uint8([7, 0, 4])] * 2, strict=True):
        header = struct.pack(f">3xB{array.ndim}I", array.ndim, *array.shape)
        content = gzip.compress(header + array.tobytes())
        (served / f"{name}-ubyte.gz").write_bytes(content)
        checksums.append(hashlib.md5(content).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(datasets._SOURCES, "mnist", (url, *checksums))
        monkeypatch.setenv("JAXDROP_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def test_digits_are_split_without_loss_or_overlap():
    digits = data.load("digits", seed=3)
    joined = np.concatenate([digits.train.x, digits.test.x]) * 16
    assert sorted(joined.tolist()) == sorted(load_digits().data.tolist())
    assert not np.array_equal(digits.test.y, data.load("digits").test.y)


def test_downloads_once(mirror):
    data.load("mnist")
    for file in mirror.iterdir():
        file.unlink()
    x, y = data.load("mnist").test
    np.testing.assert_allclose(x, IMAGES.reshape(3, -1) / 255, rtol=1e-6)
    assert y.tolist() == [7, 0, 4]


@pytest.mark.parametrize("content", [None, b"something else"])
def test_a_failed_download_says_which_file_to_put_where(mirror, content):
    file = mirror / "train-images-idx3-ubyte.gz"
    file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(OSError, match=f"put it at .*cache.mnist.{file.name}"):
        data.load("mnist")
    assert not list(data.cache_folder().rglob("*.gz"))


def test_a_damaged_file_is_named_and_left_alone(mirror):
    data.load("mnist")
    file = data.cache_folder() / "mnist" / "t10k-labels-idx1-ubyte.gz"
    file.write_bytes(b"cut")
    with pytest.raises(OSError, match=f"{file.name} does not match its checksum"):
        data.load("mnist")
    assert file.read_bytes() == b"cut"


def test_unknown_name():
    with pytest.raises(ValueError, match=r"iris, digits.*'cifar'"):
        data.load("cifar")


def test_split_goes_by_position_in_a_data_frame():
    y = pd.Series(range(8), index=range(7, -1, -1))
    for rows in data.split(0, (pd.DataFrame({"a": range(8)}), y), 3):
        np.testing.assert_array_equal(rows.x[:, 0], rows.y)


def test_uci_splits_follow_the_published_recipe(mirror, monkeypatch):
    file = mirror / "toy" / "data" / "data.txt"
    file.parent.mkdir(parents=True)
    np.savetxt(file, np.arange(506)[:, None] + [0, 0.25, 0.5])
    monkeypatch.setattr(uci, "_URL", datasets._SOURCES["mnist"][0])
    monkeypatch.setitem(uci.UCI_SETS, "toy", (1, hashlib.md5(file.read_bytes()).hexdigest()))
    train, test = data.load_uci("toy", splits=1)[0]
    assert (train.x.shape, len(test.y)) == ((455, 1), 51)
    assert test.x[:4, 0].tolist() == [
        431,
        115,
        470,
        216,
    ]  # the first test rows of Boston's first published split
    np.testing.assert_array_equal(test.y, test.x[:, 0] + 0.25)
