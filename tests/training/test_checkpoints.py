"""A checkpoint resumes its own run, and never passes for another's."""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close

import jaxdrop as jd

FILES = Path(__file__).parents[1] / "files"
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2000, 3)), RNG.integers(3, size=2000)
NET = jd.mlp((4,), 3)
PARAMS = (
    {"w": np.float32(X[:3, :1] * X[3:7, 0]), "b": np.zeros(4, np.float32)},
    {"w": np.float32(X[7:11]), "b": np.zeros(3, np.float32)},
)
SORTED = X[:40], np.arange(40) // 19  # The third class comes only in the last two rows.


def train(path, net=NET, params=PARAMS, **options):
    usual = {"data": SORTED, "optimizer": optax.adam(0.01), "epochs": 2}
    return jd.train(KEY, net, params, checkpoint=path, **usual | options)


def weighted(weights):
    return lambda z, y: jd.Softmax().loss(z, y) * jax.numpy.asarray(weights)[y]


def options(steps=1000, clip=100.0, weights=(1.0, 1.0, 1.0)):
    schedule = optax.piecewise_constant_schedule(0.01, {steps: 0.1})
    optimizer = optax.chain(optax.clip_by_global_norm(clip), optax.adam(schedule))
    return {"optimizer": optimizer, "loss": weighted(np.array(weights))}


@pytest.mark.parametrize("upgraded", [False, True])
def test_another_schedule_clip_norm_or_class_weight_is_refused(tmp_path, upgraded):
    path = tmp_path / "run"
    first = train(path, **options())
    before = path.read_bytes()
    if upgraded:  # The code then lowers to other text, so only its trial can be compared.
        saved = jd.load(path)
        jd.save(path, saved | {"code": "other", "versions": saved["versions"] | {"jax": "0.1"}})
        before = path.read_bytes()
    changes = [{"steps": 2000}, {"clip": 200.0}, {"weights": (1.0, 1.0, 5.0)}]
    for change in changes if upgraded else [*changes, {"steps": 1001}]:
        with pytest.raises(ValueError, match="not from this run"):
            train(path, **options(**change))
    assert_trees_close(train(path, **options()), first, 0)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "small",
            {
                "data": (X[:90], Y[:90]),
                "validation": (X[-30:], Y[-30:]),
                "patience": 9,
                "batch_size": 32,
                "l2": 1e-3,
            },
        ),
        ("large", {"data": (X, Y)}),
        ("loader", {"data": {0: (X[:50], Y[:50]), 1: (X[50:100], Y[50:100])}.values()}),
    ],
)
def test_checkpoints_of_version_1_resume_to_that_versions_weights(tmp_path, name, options):
    path = tmp_path / "run"
    path.write_bytes((FILES / f"checkpoint-1-{name}.jaxdrop").read_bytes())
    with pytest.raises(ValueError, match="not from this run"):
        train(path, epochs=4, **options | {"optimizer": optax.adam(0.02)})
    state, history = train(path, epochs=4, **options)
    expected = jd.load(FILES / "checkpoint-1-results.jaxdrop")[name]
    assert_trees_close((state.params, history.loss), expected, 1e-5)


class Loader:
    def __init__(self, y, jitter=0.0):
        self.y, self.jitter = y, jitter

    def __iter__(self):
        for rows in RNG.permutation(40).reshape(4, 10):
            yield X[rows] + self.jitter * RNG.normal(size=(10, 3)), self.y[rows]


def test_a_loader_is_known_by_its_rows_in_any_order(tmp_path):
    first = train(tmp_path / "run", data=Loader(Y))
    assert_trees_close(train(tmp_path / "run", data=Loader(Y)), first, 0)
    with pytest.raises(ValueError, match="not from this run"):
        train(tmp_path / "run", data=Loader(Y[:40][::-1]), epochs=3)


def test_a_loader_that_augments_resumes_but_is_not_given_a_finished_run(tmp_path):
    train(tmp_path / "run", data=Loader(Y, 0.1))
    with pytest.raises(ValueError, match="not from this run"):
        train(tmp_path / "run", data=Loader(0 * Y, 0.1), epochs=3)
    with pytest.raises(ValueError, match="finished run"):
        train(tmp_path / "run", data=Loader(Y, 0.1))
    state, _ = train(tmp_path / "run", data=Loader(Y, 0.1), epochs=3)
    assert_trees_close(jd.load(tmp_path / "run")["run"]["state"].params, state.params, 0)


@pytest.mark.slow
def test_a_rate_inside_a_block_or_a_function_belongs_to_the_run(tmp_path):
    def block(rate):
        return jd.Net([jd.Dense(4), jd.Residual([jd.Dropout(rate)]), jd.Dense(3)]), PARAMS

    def function(rate):
        return lambda key, w, row: row * jax.random.bernoulli(key, 1 - rate, (3,)) @ w, np.eye(3)

    for model in (block, function):
        train(tmp_path / model.__name__, *model(0.5))
        with pytest.raises(ValueError, match="not from this run"):
            train(tmp_path / model.__name__, *model(0.499))


def test_a_function_with_another_mean_net_is_another_run(tmp_path):
    def model(scale):
        def fn(key, params, row):
            mask = scale if key is None else jax.random.bernoulli(key, 0.5, (3,))
            return (mask * row) @ params["w"][:, :3]

        return fn

    train(tmp_path / "run", model(1.0), PARAMS[0], validation=SORTED)
    with pytest.raises(ValueError, match="not from this run"):
        train(tmp_path / "run", model(0.5), PARAMS[0], validation=SORTED)
