"""The worked examples of Hinton's lecture and McCaffrey's article."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from oracle import KEY, problem

import jaxdrop as jd

NET = jd.mlp((4,), 2, activation="tanh", inverted=False)
PARAMS = (
    {"w": jnp.arange(1, 13).reshape(3, 4) / 100, "b": jnp.array([-2.0, -2.3, -2.6, -3.0])},
    {"w": jnp.arange(13, 21).reshape(4, 2) / 100, "b": jnp.array([4.0, 5.0])},
)
X = jnp.array([[1.0, 3.0, 5.0]])


def test_mixture_and_product():
    models = [[0.3, 0.2, 0.5], [0.1, 0.8, 0.1]]
    np.testing.assert_allclose(jd.mixture(models), [0.2, 0.5, 0.3], atol=1e-7)
    np.testing.assert_allclose(jd.product(models), [0.2174, 0.5020, 0.2806], atol=5e-5)


def test_veto():
    models = jnp.array([[0.0, 0.5, 0.5], [0.8, 0.1, 0.1]])
    assert jd.product(models).tolist() == [0, 0.5, 0.5]
    assert np.isfinite(jax.grad(lambda p: jd.product(p)[1])(models)).all()
    assert np.isnan(jd.product([[0.0, 1.0], [1.0, 0.0]])).all()
    with pytest.raises(ValueError, match="softmax to logits"):
        jd.mixture([[2.0, -1.0]])


@pytest.mark.parametrize(("rate", "inverted"), [(0.5, False), (1 / 3, False), (0.8, True)])
def test_one_hidden_layer_is_its_geometric_mean(rate, inverted):
    net = jd.mlp((12,), 4, rate=rate, inverted=inverted)
    params, x = problem(net, (6, 5))
    mean_net = jax.nn.softmax(jd.apply(net, params, x))
    ensemble = jd.exact_ensemble(net, params, x)
    np.testing.assert_allclose(ensemble.geometric, mean_net, atol=2e-6)
    assert np.abs(ensemble.arithmetic - mean_net).max() > 0.01


@pytest.mark.parametrize("net", [jd.mlp((5, 5), 3), jd.mlp((5,), 3, input_rate=0.2)])
def test_dropout_before_a_nonlinearity_breaks_the_equality(net):
    params, x = problem(net, (6, 4))
    gap = jd.exact_ensemble(net, params, x).geometric - jax.nn.softmax(jd.apply(net, params, x))
    assert np.abs(gap).max() > 0.005


def test_forward_pass_with_two_units_dropped():
    *_, hidden, sums = jd.activations(NET, PARAMS, X, [[1, 0, 0, 1]])
    np.testing.assert_allclose(hidden[0], [-0.8832, 0, 0, -0.9716], atol=5e-5)
    np.testing.assert_allclose(sums[0], [3.7006, 4.6820], atol=5e-5)
    np.testing.assert_allclose(jax.nn.softmax(sums[0]), [0.2726, 0.7274], atol=5e-5)


def test_an_update_leaves_dropped_units_alone():
    class Fixed(jd.Noise):
        def sample(self, key, weights, shape):
            return jnp.array([1.0, 0, 0, 1])

        def mean(self, weights):
            return 0.5

    net = jd.Net([*NET.layers[:2], Fixed(), NET.layers[3]])
    state, _ = jd.train(KEY, net, PARAMS, (X, [0]), optimizer=optax.sgd(0.05), epochs=1)
    first, second = jax.tree.map(jnp.not_equal, state.params, PARAMS)
    for moved in (*first["w"], first["b"], *second["w"].T):
        assert moved.tolist() == [True, False, False, True]


def test_75_weights_as_one_vector():
    net, x = jd.mlp((9,), 3), np.ones((1, 4))
    flat, unflatten = ravel_pytree(jd.init(KEY, net, x))
    assert flat.shape == (75,)
    np.testing.assert_allclose(jd.apply(net, unflatten(jnp.ones(75)), x), 9 * 5 + 1)


@pytest.mark.parametrize(("rate", "factor"), [(0.5, 0.5), (1 / 3, 2 / 3)])
def test_mean_net_scales_only_the_outgoing_weights(rate, factor):
    plain, (first, second) = jd.mean_net(jd.mlp((4,), 2, rate=rate, inverted=False), PARAMS)
    assert plain == jd.mlp((4,), 2, rate=0)
    np.testing.assert_array_equal(first["w"], PARAMS[0]["w"])
    np.testing.assert_array_equal(second["b"], PARAMS[1]["b"])
    np.testing.assert_allclose(second["w"], factor * PARAMS[1]["w"], rtol=1e-6)
