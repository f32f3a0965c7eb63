import errno
import json
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close

import jaxdrop as jd
from jaxdrop.storage import replacing

IRIS = jd.data.load("iris")
NET = jd.mlp((8,), 3)
PARAMS = jd.init(KEY, NET, IRIS.train.x)
ADAM = optax.adam(0.01)
VERSION_1 = Path(__file__).parent / "files" / "version-1.jaxdrop"


@dataclass(frozen=True)
class Shift(jd.Layer):
    by: float

    def __call__(self, weights, x):
        return x + self.by


def train(params=PARAMS, **options):
    return jd.train(
        KEY, NET, params, **{"data": IRIS.train, "optimizer": ADAM, "batch_size": 40} | options
    )


def test_everything_comes_back_as_it_was(tmp_path):
    layers = [
        jd.Conv(2),
        jd.MaxPool(),
        Shift(1.0),
        jd.Activation(jax.nn.silu),
        jd.ConcreteDropout(),
    ]
    nets = [jd.Net(layers, jd.Gaussian((1.0, 2.0))), jd.mlp(3, 2, rate=jnp.float32(0.25))]
    arrays = (
        jnp.ones(2, jnp.bfloat16),
        np.arange(3.0),
        np.float32(2),
        np.array(["é"]),
        np.array(["a", 1], object),
    )
    value = {"nets": nets, "arrays": arrays, 7: (None, True, "text", float("inf"))}
    jd.save(tmp_path / "file", (value, KEY))
    loaded, key = jd.load(tmp_path / "file")
    assert repr(loaded) == repr(value)
    assert key == KEY


def test_two_epochs_saved_and_two_more_equal_four(tmp_path):
    jd.save(tmp_path / "state", train(epochs=2)[0])
    assert_trees_close(train(jd.load(tmp_path / "state"), epochs=2)[0], train(epochs=4)[0], 0)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    path, epochs = tmp_path / "checkpoint", 10**7
    code = f"import test_storage as t; t.train(epochs={epochs}, checkpoint={str(path)!r})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent) as process:
        while not (path.exists() and len(jd.load(path)["records"]) > 2) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    epochs = len(jd.load(path)["records"]) + 20
    assert_trees_close(train(epochs=epochs, checkpoint=path), train(epochs=epochs), 0)


def test_a_checkpoint_keeps_early_stoppings_best_state(tmp_path):
    options = {
        "data": (IRIS.train.x[:20], np.arange(20) % 3),
        "validation": IRIS.test,
        "patience": 9,
    }
    whole = train(epochs=500, **options)
    train(epochs=len(whole[1].loss) - 4, checkpoint=tmp_path / "run", **options)
    assert_trees_close(train(epochs=500, checkpoint=tmp_path / "run", **options), whole, 0)


@pytest.mark.parametrize(
    "change", [{"optimizer": optax.adam(0.02)}, {"data": IRIS.test}, {"l2": 0.1}]
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, change):
    train(epochs=1, checkpoint=tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match="not from this run"):
        train(epochs=2, checkpoint=tmp_path / "run", **change)
    assert (tmp_path / "run").read_bytes() == before


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    jd.save(tmp_path / "file", "old")
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="No space left"):
        jd.save(tmp_path / "file", "new")
    assert [jd.load(path) for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError("the encoder failed")])
def test_a_write_that_is_cut_off_leaves_only_the_old_file(tmp_path, failure):
    (tmp_path / "file").write_text("old")
    with (
        pytest.raises((KeyboardInterrupt, OSError)) as caught,
        replacing(tmp_path / "file") as file,
    ):
        file.write(b"half")
        raise failure
    assert "None" not in getattr(caught.value, "strerror", "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_with_the_longest_name_keeps_its_permissions_and_links(tmp_path):
    path, link = tmp_path / ("m" * 255), tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    jd.save(link, "new")
    assert (jd.load(path), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_code_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="code is never saved"):
        jd.save(tmp_path / "file", jd.mlp(3, 2, activation=lambda x: x))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"version": 2}, "format version 2.*upgrade"),
        ({"format": "other"}, "not a jaxdrop file"),
        ({"value": {"class": "pathlib.Path", "fields": {}}}, "pathlib.Path, which must be defined"),
        ({"value": {"class": "pathlib.Path", "module": "pathlib", "fields": {}}}, "be defined"),
        ({"value": {"function": "print"}}, "not a jaxdrop file"),
    ],
)
def test_newer_and_foreign_manifests(tmp_path, manifest, message):
    text = json.dumps({"format": "jaxdrop", "version": 1, "value": None} | manifest)
    np.savez(tmp_path / "file.npz", manifest=np.frombuffer(text.encode(), np.uint8))
    with pytest.raises(ValueError, match=message):
        jd.load(tmp_path / "file.npz")


def test_truncated_and_foreign_files(tmp_path):
    whole = VERSION_1.read_bytes()
    for content in (b"", b"a,b\n", pickle.dumps({}), whole[: len(whole) // 2], whole[:-5]):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxdrop file, or is truncated"):
            jd.load(tmp_path / "file")


def test_a_version_1_file_still_opens_and_predicts():
    saved = jd.load(VERSION_1)
    x, expected = saved["x"], saved["expected"]
    np.testing.assert_allclose(
        jd.apply(saved["net"], saved["state"].params, x), expected["logits"], atol=1e-5
    )
    assert train(saved["state"], epochs=1)[0].epoch == 3
    np.testing.assert_allclose(saved["classifier"].predict_proba(x), expected["probs"], atol=1e-4)
    np.testing.assert_allclose(
        saved["regressor"].predict_interval(x), expected["interval"], atol=1e-3
    )
    assert [column.kind for column in saved["schema"].columns] == [
        "number",
        "date",
        "category",
        "target",
    ]
