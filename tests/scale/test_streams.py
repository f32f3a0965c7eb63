"""Memory-mapped arrays and iterables of batches give what arrays in memory give."""

import tracemalloc

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import KEY, assert_trees_close

import jaxdrop as jd

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(9001, 5)).astype(np.float32), RNG.integers(3, size=9001)
NET = jd.mlp((6,), 3)
PARAMS = jd.init(KEY, NET, X)


def mapped_copy(folder, array):
    np.save(folder / "x.npy", array)
    return np.load(folder / "x.npy", mmap_mode="r")


def train(data, net=NET, params=PARAMS, **options):
    return jd.train(KEY, net, params, data, **{"optimizer": optax.sgd(0.1), "epochs": 2} | options)


def fields(ensemble):
    return (
        ensemble.arithmetic,
        ensemble.stderr,
        ensemble.mutual_information,
        ensemble.log_likelihood,
    )


@given(st.lists(st.integers(1, 4999), unique=True, max_size=6))
def test_any_cut_into_batches_gives_the_same_ensemble(cuts):
    whole = jd.sample_ensemble(KEY, NET, PARAMS, X[:5000], members=8, y=Y[:5000])
    batches = iter(np.split(X[:5000], sorted(cuts)))
    cut = jd.sample_ensemble(KEY, NET, PARAMS, batches, members=8, y=Y[:5000])
    assert_trees_close(fields(cut), fields(whole))


def test_a_loaders_lists_are_not_rows():
    batches = ([batch] for batch in np.split(X[:32], 4))
    assert_trees_close(jd.apply(NET, PARAMS, batches), jd.apply(NET, PARAMS, X[:32]))


def test_a_checkpoint_knows_a_list_of_batches_by_its_contents(tmp_path):
    train([(X[:30], Y[:30])], checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="not from this run"):
        train([(X[30:60], Y[30:60])], checkpoint=tmp_path / "run")


def test_a_source_may_refill_its_buffer():
    def refilled(buffer=np.empty((100, 5))):  # noqa: B008
        for batch in np.split(X[:900], 9):
            buffer[:] = batch
            yield buffer

    assert_trees_close(jd.apply(NET, PARAMS, refilled()), jd.apply(NET, PARAMS, X[:900]))


def test_a_large_file_is_checked_and_predicted_without_a_copy(tmp_path):
    x, net = mapped_copy(tmp_path, RNG.random((200_000, 100))), jd.mlp((4,), 2)
    params = jd.init(KEY, net, x)
    expected = jd.apply(net, params, np.array(x[-30_000:]))
    tracemalloc.start()
    outputs = jd.apply(net, params, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert_trees_close(outputs[-30_000:], expected)


def test_streamed_training_equals_the_pure_loop(tmp_path):
    options = {"validation": (X[:8500], Y[:8500]), "batch_size": 64}
    pure = jax.jit(lambda x, y: train((x, y), **options))(X, Y)
    assert_trees_close(train((mapped_copy(tmp_path, X), Y), **options), pure, 1e-5)


@pytest.mark.parametrize("count", [2, 5])  # a list of two batches is not a pair (x, y)
def test_an_iterable_is_trained_on_in_its_own_order(count):
    net, params = jd.Net([jd.Dense(3)]), jd.init(KEY, jd.Net([jd.Dense(3)]), X)
    batches = [(X[i : min(i + 30, 137)], Y[i : min(i + 30, 137)]) for i in range(0, 30 * count, 30)]
    w, b = np.float64(params[0]["w"]), np.zeros(3)
    for x, y in 2 * batches:
        scores = np.exp(x @ w + b)
        slope = (scores / scores.sum(1, keepdims=True) - np.eye(3)[y]) / len(x)
        w, b = w - 0.1 * x.T @ slope, b - 0.1 * slope.sum(0)
    assert_trees_close(train(batches, net, params)[0].params, ({"w": w, "b": b},))


def test_a_learned_rate_feels_all_the_rows_of_an_iterable():
    net = jd.Net([jd.ConcreteDropout(strength=100.0), jd.Dense(3)])
    options = {"net": net, "params": jd.init(KEY, net, X), "batch_size": 64}
    halves = [(X[:32], Y[:32]), (X[32:64], Y[32:64])]
    assert_trees_close(train(halves, **options), train((X[:64], Y[:64]), **options), 1e-5)


@pytest.mark.slow
def test_blocks_are_kept_only_where_they_are_small_or_asked_for():
    def error(x, **options):
        e = jd.sample_ensemble(KEY, NET, PARAMS, x, members=8, **options)
        return e.jackknife(lambda e: e.entropy.mean()).stderr

    assert error([X[:9]], keep_blocks=True) == pytest.approx(float(error(X[:9])), rel=1e-3)
    with pytest.raises(ValueError, match="keep_blocks=True"):
        error([X[:9]])


def predict(x, **options):
    return jd.sample_ensemble(KEY, NET, PARAMS, x, members=8, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: predict(iter([])), "at least one batch"),
        (lambda: predict([X[:3], X[:3, :4]]), r"batch 1 of x has rows of shape \[4\]"),
        (lambda: predict([X[:3], X[:2] * np.nan]), r"batch 1 of x\[0, 0\] is nan"),
        (lambda: predict([X[:3], X[:4]], y=Y[:5]), "as many rows"),
        (lambda: predict([X[:2080]], y=Y[:2081]), "as many rows"),
        (lambda: predict(np.pad([[1e39] * 5], ((900_000, 0), (0, 0)))), r"x\[900000, 0\] is inf"),
        (lambda: jd.sample_ensemble(KEY, np.add, None, [X[:3], X[:3]]), "rows or batches"),
        (lambda: predict(iter([[X[:3], Y[:3]]])), "batch 0 of x must be one array of features"),
        (lambda: train(iter([(X, Y)])), "data is an iterator"),
        (lambda: train([(X, Y), (X, Y + 1)]), r"batch 1 of data y must be class labels"),
        (lambda: jax.jit(lambda: train([(X, Y)]))(), "must be arrays, not batches"),
        (lambda: jax.jit(lambda x: jd.predict(NET, PARAMS, iter([x])))(X), "not batches"),
    ],
)
def test_bad_streams_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
