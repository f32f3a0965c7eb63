"""Nested layers and the other kinds of dropout, against float64 brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_classifies_like, assert_trees_close, problem
from scipy import special

import jaxdrop as jd

TANH = jd.Activation("tanh")
Y = np.arange(5) % 2


class Gated(jd.Nested):
    """A user's block."""

    def combine(self, x, branch):
        return x * jax.nn.sigmoid(branch)


def dense(weights, x):
    return x @ weights["w"] + weights["b"]


def residual(p, x, m):
    h = dense(p[0], x)
    h = h + dense(p[1][1], np.tanh(dense(p[1][0], h)) * m[:3] / 0.7) * m[3] / 0.5
    h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
    return dense(p[3], h * p[2]["scale"] + p[2]["b"])


def gated(p, x, m):
    inner = x * m[:2] + dense(p[0][0][0], x * m[:2] * m[2:] / 0.7)
    return dense(p[1], x * special.expit(inner))


def drop_connect(p, x, m):
    return np.tanh(dense(p[0], x)) @ (p[1]["w"] * m.reshape(2, 2)) + p[1]["b"]


BRANCH = [jd.Dense(3), TANH, jd.Dropout(0.3), jd.Dense(4), jd.StochasticDepth(0.5)]
INNER = [jd.Dropout(0.2, inverted=False), jd.Residual([jd.Dropout(0.3), jd.Dense(2)])]
# Each case has the layers, their outputs for given bits, each bit's rate, and its mean net's bits.
CASES = {
    "residual": (
        [jd.Dense(4), jd.Residual(BRANCH), jd.LayerNorm(), jd.Dense(2)],
        residual,
        np.array([0.3, 0.3, 0.3, 0.5]),
    ),
    "own block": ([Gated(INNER), jd.Dense(2)], gated, np.array([0.2, 0.2, 0.3, 0.3])),
    "drop connect": (
        [jd.Dense(2), TANH, jd.DropConnect(2, 0.4, inverted=False)],
        drop_connect,
        np.full(4, 0.4),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_noise_counts_everywhere(name, tmp_path):
    layers, by_hand, rates = CASES[name]
    jd.save(tmp_path / "net", jd.Net(layers))
    net = jd.load(tmp_path / "net")
    params, x = problem(net, (5, 2))
    wide, bits = jax.tree.map(np.float64, params), np.array([*itertools.product((0, 1), repeat=4)])
    logits = np.array([by_hand(wide, x, m) for m in bits])
    report = jd.analysis.compare(KEY, net, params, x, Y, members=512, convergence=False)
    exact, sampled = report.ensembles["exact"], report.ensembles["sampled"]
    assert_classifies_like(exact, logits, np.where(bits, 1 - rates, rates).prod(1), Y, atol=1e-5)
    assert (np.abs(sampled.arithmetic - exact.arithmetic) < 5 * sampled.stderr + 1e-4).all()
    assert exact.mutual_information.max() > 1e-3

    plain, folded = jd.mean_net(net, params)
    assert not any(layer.noises for layer in plain.layers)
    for model in ((net, params), (plain, folded)):
        np.testing.assert_allclose(jd.apply(*model, x), by_hand(wide, x, 1 - rates), atol=1e-5)

    # One row's loss in training is that of one of the sub-networks, and not always the same one.
    options = {"optimizer": optax.sgd(0.0), "epochs": 30, "l2": 0.1}
    losses = jd.train(KEY, net, params, (x[:1], Y[:1]), **options)[1].loss
    possible = -special.log_softmax(logits[:, 0], -1)[:, Y[0]]
    assert np.abs(losses[:, None] - possible).min(1).max() < 1e-5
    assert len(set(losses.round(4))) > 2


def test_masks_of_nested_layers_come_in_order_and_stochastic_depth_drops_whole_rows():
    net = jd.Net(CASES["residual"][0])
    params, x = problem(net, (5, 2))
    units, rows = masks = jd.sample_masks(KEY, net, params, x)
    assert (units.shape, rows.shape) == ((5, 3), (5, 1))
    bits, wide = np.hstack(masks) > 0, jax.tree.map(np.float64, params)
    expected = [residual(wide, x[i : i + 1], bits[i])[0] for i in range(5)]
    np.testing.assert_allclose(jd.apply(net, params, x, masks), expected, atol=1e-5)


def test_drop_connects_closed_form_is_exact():
    layers, by_hand, _ = CASES["drop connect"]
    params, x = problem(jd.Net(layers), (5, 2))
    bits = np.array([*itertools.product((0, 1), repeat=4)])
    logits, weights = np.array([by_hand(params, x, m) for m in bits]), np.where(bits, 0.6, 0.4)
    expected = [np.cov(logits[:, i].T, aweights=weights.prod(1), bias=True) for i in range(5)]
    np.testing.assert_allclose(jd.output_moments(jd.Net(layers), params, x)[1], expected, atol=1e-5)


def test_a_residual_with_noise_has_no_closed_form():
    net = jd.Net([jd.Residual([jd.Dropout()])])
    with pytest.raises(ValueError, match="no closed form for Residual"):
        jd.moment_ensemble(net, (), np.ones((2, 3)))


def test_penalties_and_max_norm_reach_nested_weights():
    net = jd.Net([jd.Residual([jd.Dense(2)])])
    params, x = problem(net, (5, 2))
    state, _ = jd.train(KEY, net, params, (x, Y), optimizer=optax.sgd(0.0), epochs=1, max_norm=0.1)
    np.testing.assert_allclose(np.linalg.norm(state.params[0][0]["w"], axis=0), 0.1, 1e-5)


def test_a_scheduled_rate_follows_its_schedule_and_is_kept(tmp_path):
    schedule = optax.linear_schedule(0.0, 0.6, 6)
    layer = jd.Residual([jd.ScheduledDropout(schedule, steps=6)])
    net, x = jd.Net([layer], jd.PointForecast()), np.ones((50, 400))
    options = {"optimizer": optax.adamw(0.1, weight_decay=1.0), "epochs": 4}
    state, history = jd.train(KEY, net, jd.init(KEY, net, x), (x, 2 * x), **options)
    rates = np.arange(4) / 10  # The squared error of a mask is its variance.
    np.testing.assert_allclose(history.loss / 400, rates / (1 - rates), atol=0.02)

    jd.save(tmp_path / "model", (net, state))
    loaded, state = jd.load(tmp_path / "model")
    assert loaded == net
    e = jd.exact_ensemble(loaded, state.params, np.ones((1, 2)))
    np.testing.assert_allclose(e.variance, 0.4 / 0.6, 1e-5)
    with pytest.raises(ValueError, match=r"schedule\[2\] is 1"):
        jd.ScheduledDropout(optax.linear_schedule(0, 1, 2), 2)


def test_a_convolution_has_a_jvp_and_a_hessian():
    net = jd.Net([jd.Conv(1, 2, padding="valid"), jd.Flatten()])
    params, x = problem(net, (1, 2, 2, 1))
    hessian = jax.jit(jax.hessian(lambda x: (jd.apply(net, params, x) ** 2).sum()))(jnp.asarray(x))
    w = params[0]["w"].ravel()
    assert_trees_close(hessian.reshape(4, 4), 2 * np.outer(w, w), 1e-5)
