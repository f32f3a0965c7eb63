import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_classifies_like, assert_trees_close, problem

import jaxdrop as jd

RELU = jd.Activation("relu")


@pytest.mark.parametrize(
    ("padding", "stride"), [("same", 1), ("valid", 1), ("same", 2), ("valid", 2)]
)
def test_image_layers_and_their_gradients_match_flax(padding, stride):
    net = jd.Net([jd.Conv(3, 4, stride, padding), jd.MaxPool(), jd.MeanPool(), jd.Flatten()])
    params, x = problem(net, (2, 13, 12, 2))

    def with_flax(params, x):
        conv = nn.Conv(3, (4, 4), stride, padding.upper())
        h = conv.apply({"params": {"kernel": params[0]["w"], "bias": params[0]["b"]}}, x)
        return nn.avg_pool(nn.max_pool(h, (2, 2), (2, 2)), (2, 2), (2, 2)).reshape(2, -1)

    def and_gradients(function):
        return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(function(*a)).sum(), (0, 1)))(
            params, x
        )

    assert_trees_close(
        and_gradients(lambda p, x: jd.apply(net, p, x)), and_gradients(with_flax), 1e-5
    )


def test_images_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match=r"height, width, channels.*\(1, 64\)"):
        jd.init(KEY, jd.Net([jd.Conv(2)]), np.ones((5, 64)))


def test_channels_are_dropped_whole():
    net, x = jd.Net([jd.ChannelDropout(0.5)]), jnp.ones((50, 3, 3, 8))
    out = jd.apply(net, (), x, jd.sample_masks(KEY, net, (), x))
    np.testing.assert_array_equal(out.min((1, 2)), out.max((1, 2)))
    assert np.mean(out == 0) == pytest.approx(0.5, abs=0.08)
    assert len(np.unique(out[:, 0, 0], axis=0)) > 35


def test_a_conv_net_in_every_ensemble():
    noise = jd.ChannelDropout(0.3, inverted=False)
    net = jd.Net([jd.Conv(4), RELU, noise, jd.MaxPool(), jd.Flatten(), jd.Dense(3)])
    params, x = problem(net, (5, 4, 4, 1))
    kept = np.array(list(itertools.product((0, 1), repeat=4)))
    logits = [jd.apply(net, params, x, [mask]) for mask in kept]
    exact = jd.exact_ensemble(net, params, x)
    assert_classifies_like(exact, logits, np.where(kept, 0.7, 0.3).prod(1))
    sampled = jd.sample_ensemble(KEY, net, params, x, members=2048)
    np.testing.assert_allclose(sampled.arithmetic, exact.arithmetic, atol=0.015)
    plain, folded = jd.mean_net(net, params)
    assert len(plain.layers) == 5  # the mean passed through pooling and flattening
    np.testing.assert_allclose(
        jax.nn.softmax(jd.apply(plain, folded, x)), exact.geometric, atol=1e-6
    )
    with pytest.raises(ValueError, match="no closed form for ChannelDropout"):
        jd.moment_ensemble(net, params, x)


def test_closed_form_through_linear_image_layers_is_exact():
    net = jd.Net([jd.Dropout(0.3), jd.Conv(2, 2), jd.MeanPool(), jd.Flatten(), jd.Dense(2)])
    params, x = problem(net, (3, 2, 4, 1))
    kept = np.array(list(itertools.product((0, 1), repeat=8)))
    logits = jax.vmap(lambda m: jd.apply(net, params, x, [m.reshape(2, 4, 1) / 0.7]))(kept)
    weights = np.where(kept, 0.7, 0.3).prod(1)
    expected = [np.cov(logits[:, row].T, aweights=weights, bias=True) for row in range(3)]
    np.testing.assert_allclose(jd.output_moments(net, params, x)[1], expected, atol=1e-5)


def test_gaussian_dropout_has_dropouts_mean_and_variance():
    net, x = jd.Net([jd.GaussianDropout(0.5)], jd.Gaussian(1.0)), jnp.array([[0.0, 2.0]])
    for e in (jd.sample_ensemble(KEY, net, (), x, members=4096), jd.moment_ensemble(net, (), x)):
        np.testing.assert_allclose([e.mean[0], e.disagreement[0]], [[0, 2], [0, 4]], atol=0.06)
    with pytest.raises(ValueError, match="cannot list the masks of GaussianDropout"):
        jd.exact_ensemble(net, (), x)


def test_concrete_dropout_predicts_as_dropout_at_its_rate():
    concrete = jd.Net([jd.Dense(6), RELU, jd.ConcreteDropout(0.3), jd.Dense(3)])
    usual, x = jd.mlp((6,), 3, rate=0.3), problem(concrete, (4, 5))[1]
    params = jd.init(KEY, concrete, x)
    assert_trees_close(jd.mean_net(concrete, params)[1], params[::2])
    for ensemble in (jd.exact_ensemble, jd.moment_ensemble):
        assert_trees_close(ensemble(concrete, params, x), ensemble(usual, params[::2], x), 1e-5)
    sampled = jd.sample_ensemble(KEY, concrete, params, x, members=2048).arithmetic
    np.testing.assert_allclose(
        sampled, jd.exact_ensemble(usual, params[::2], x).arithmetic, atol=0.01
    )


def test_concrete_dropout_learns_the_best_rate():
    # With x = y = w = 1, the loss is (mask - 1)^2 / 2 a row. So the rate p minimises
    # p / (1 - p) / 2 - c H(p), where c = strength / rows.
    # That gives c = 1 / (2 (1 - p)^2 logit(1 - p)).
    rate, rows = 0.2, 2000
    strength = rows / (2 * (1 - rate) ** 2 * np.log((1 - rate) / rate))
    net = jd.Net([jd.ConcreteDropout(0.45, strength)], jd.Gaussian(1.0))
    data = np.ones((rows, 1)), np.ones(rows)
    optimizer = optax.adam(optax.linear_schedule(0.05, 0, 600))
    state, _ = jd.train(
        KEY, net, jd.init(KEY, net, data[0]), data, optimizer=optimizer, epochs=150, batch_size=500
    )
    assert jax.nn.sigmoid(state.params[0]["logit"]) == pytest.approx(rate, abs=0.02)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_nan_filter_leaves_no_plausible_prediction(activation):
    key, x = jax.random.key(0), np.random.default_rng(0).normal(size=(520, 8, 8, 1))
    net = jd.Net([jd.Conv(8), jd.Activation(activation), jd.MaxPool(), jd.Flatten(), jd.Dense(3)])
    filters, dense = jd.init(key, net, x)
    broken = {**filters, "w": filters["w"].at[1, 1, 0, 0].set(np.nan)}, dense
    assert np.isnan(jd.predict(net, broken, x).arithmetic).all()
