"""With `where=`, padding counts for nothing, whatever its label or value."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close, every_sub_network, problem
from scipy import special, stats

import jaxdrop as jd

RNG = np.random.default_rng(0)
NET = jd.mlp((5,), 3)
PARAMS, TOKENS = problem(NET, (6, 4, 2))
LABELS, REAL = RNG.integers(3, size=(6, 4)), np.arange(4) < np.array([[4], [1], [0], [3], [2], [4]])
X, Y = np.where(REAL[..., None], TOKENS, np.nan), np.where(REAL, LABELS, -100)


def tagger(key, params, row):
    """Each token is labelled alone, under one mask, so a row of tokens is like a batch of rows."""
    h = jnp.tanh(row @ params[0]["w"])
    return (h if key is None else 2 * h * jax.random.bernoulli(key, 0.5, (5,))) @ params[1]["w"]


def test_compare_equals_that_of_the_real_tokens_alone():
    options = {"members": 32, "convergence": False}
    padded = jd.analysis.compare(KEY, tagger, PARAMS, X, Y, where=REAL, **options)
    alone = jd.analysis.compare(KEY, tagger, PARAMS, TOKENS[REAL], LABELS[REAL], **options)
    numbers = [
        [n for n in jax.tree.leaves(r.predictors) if not isinstance(n, str)]
        for r in (padded, alone)
    ]
    assert_trees_close(*numbers, 1e-5)
    found, expected = (r.ensembles["sampled"].log_likelihood for r in (padded, alone))
    assert_trees_close(found[REAL], expected, 1e-5)
    assert not found[~REAL].any()


def test_the_likelihood_under_jit_takes_a_tokenizers_mask():
    @jax.jit
    def likelihood(x, y, mask):
        return jd.sample_ensemble(KEY, tagger, PARAMS, x, y=y, where=mask, members=4).log_likelihood

    probs = special.softmax(
        np.float64(jd.sample_members(KEY, tagger, PARAMS, TOKENS, members=4)), -1
    )
    expected = np.log(np.take_along_axis(probs.mean(0), LABELS[..., None], -1)[..., 0])
    assert_trees_close(likelihood(X, Y, 1 * REAL), REAL * expected, 1e-5)


@pytest.mark.parametrize("how", ["arrays", "jit", "batches", "own loss"])
def test_training_equals_that_on_the_real_tokens_alone(how):
    net = jd.mlp((5,), 3, rate=0)

    def train(data, **options):
        options |= {"optimizer": optax.sgd(0.5), "epochs": 3}
        return jd.train(KEY, net, PARAMS, data, **options)

    def padded(x, y, real):
        loss = optax.softmax_cross_entropy_with_integer_labels if how == "own loss" else None
        if how == "batches":
            return train(
                [(x, y, real)], validation=[(x[:1], y[:1], real[:1]), (x[1:], y[1:], real[1:])]
            )
        return train((x, y), where=real, validation=(x, y, real), loss=loss)

    alone = TOKENS[REAL], LABELS[REAL]
    found = (jax.jit(padded) if how == "jit" else padded)(X, Y, REAL)
    assert_trees_close(found, train(alone, validation=alone), 1e-5)


def test_single_targets_can_be_missing():
    net = jd.mlp((4,), 2, activation="tanh", head=jd.Gaussian(2.0))
    params, x = problem(net, (3, 2), gain=0.7)
    y = np.array([[0.5, np.nan], [np.nan, np.nan], [1.0, -1.0]])
    known = ~np.isnan(y)
    means, weights = every_sub_network(net, params, x)
    densities = np.where(known, stats.norm(means, 2).pdf(np.nan_to_num(y)), 1).prod(-1)
    for ensemble, tolerance in ((jd.exact_ensemble, 1e-5), (jd.moment_ensemble, 0.01)):
        found = ensemble(net, params, x, y=y, where=known).log_likelihood
        assert_trees_close(found, np.log(weights @ densities), tolerance)
    options = {"optimizer": optax.sgd(0.0), "epochs": 1, "validation": (x, y, known)}
    history = jd.train(KEY, net, params, (x, y), where=known, **options)[1]
    residuals = (np.average(means, 0, weights) - y)[known]
    assert history.validation_error[0] == pytest.approx(np.sqrt(np.mean(residuals**2)), 1e-5)
    assert history.validation_loss[0] == pytest.approx(
        -stats.norm(0, 2).logpdf(residuals).sum() / 2, 1e-5
    )


@pytest.mark.slow
def test_a_tokenizers_batches_may_differ_in_length():
    def encoded(rows, length):
        parts = {
            "input_ids": LABELS[rows, :length].tolist(),
            "attention_mask": 1 * REAL[rows, :length],
        }
        return collections.UserDict(parts)

    def fn(key, params, row):
        return tagger(key, params, jax.nn.one_hot(row["input_ids"], 2))

    options = {"y": Y, "where": REAL, "members": 4}
    whole = jd.sample_ensemble(KEY, fn, PARAMS, encoded(slice(6), 4), **options)
    batches = [encoded([0], 4), encoded([1, 2], 1), encoded([3, 4], 3), encoded([5], 4)]
    cut = jd.sample_ensemble(KEY, fn, PARAMS, batches, **options)
    assert_trees_close(cut.log_likelihood, whole.log_likelihood)
    assert_trees_close(cut.arithmetic[REAL], whole.arithmetic[REAL])
    reports = [
        jd.analysis.compare(KEY, fn, PARAMS, x, **options, convergence=False)
        for x in (
            encoded(slice(6), 4),
            iter([encoded([0], 4), encoded(slice(1, 5), 3), batches[3]]),
        )
    ]
    assert_trees_close(*(report.predictors["sampled arithmetic"].scores for report in reports))
    with pytest.raises(ValueError, match="pad y at its end"):
        jd.sample_ensemble(KEY, fn, PARAMS, [encoded(slice(6), 3)], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y, "where": REAL[:, :3]}, "where must have one entry"),
        ({"y": Y, "where": REAL * 0.5}, r"where\[0, 0\] is 0.5"),
        ({"y": Y, "where": ~REAL}, r"y\[1, 1\] is -100"),
    ],
)
def test_bad_masks_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jd.predict(NET, PARAMS, TOKENS, **options)


def test_nothing_but_padding_is_refused():
    nothing, options = np.zeros(6, bool), {"optimizer": optax.sgd(0.1), "epochs": 1}
    for call in (
        lambda: jd.train(KEY, NET, PARAMS, (X, Y), where=nothing, **options),
        lambda: jd.analysis.compare(KEY, NET, PARAMS, X, Y, where=nothing, exact=False),
    ):
        with pytest.raises(ValueError, match="where must be True somewhere"):
            call()


@pytest.mark.slow
def test_padding_keeps_no_row_from_stopping():
    wild = np.where(REAL[..., None], TOKENS / 20, 5)
    masked, whole = (
        jd.sample_ensemble(KEY, tagger, PARAMS, wild, where=where, tolerance=0.03).members
        for where in (REAL, None)
    )
    assert masked.max() < whole[1]


@pytest.mark.slow
def test_the_zeros_after_a_short_batch_stay_zeros():
    batches, options = iter([TOKENS[:2, :3], TOKENS[2:]]), {"members": 8, "keep_blocks": True}
    e = jd.sample_ensemble(KEY, tagger, PARAMS, batches, head=jd.Gaussian(1.0), **options)
    np.testing.assert_allclose(jd.join([e, e]).entropy, e.entropy, atol=1e-5)
    assert np.isfinite(e.jackknife(lambda e: e.entropy.mean()).stderr)
