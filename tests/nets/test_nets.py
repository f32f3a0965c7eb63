import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import KEY, assert_trees_close, problem

import jaxdrop as jd

NET = jd.mlp((6, 5), 3)
PARAMS, X = problem(NET, (7, 4))


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "gelu", jnp.sin])
def test_apply_matches_float64(activation):
    net = jd.mlp((6, 5), 3, rate=(0.5, 0.25), input_rate=0.2, activation=activation)
    masks = jd.sample_masks(KEY, net, PARAMS, X)
    assert [np.unique(mask).tolist() for mask in masks] == [
        [0, 1.25],
        [0, 2],
        [0, np.float32(4 / 3)],
    ]
    np.testing.assert_allclose(
        jd.apply(net, PARAMS, X, masks), oracle.outputs(net, PARAMS, X, masks), atol=1e-5
    )
    assert len(jd.activations(net, PARAMS, X)) == len(net.layers)


@given(st.lists(st.floats(0, 0.95), min_size=3, max_size=3), st.booleans())
def test_mean_net_is_every_mask_at_its_mean(rates, inverted):
    first, second, third = (jd.Dropout(jnp.asarray(rate), inverted) for rate in rates)
    # The second has no weights right after it to fold into.
    net = jd.Net(
        [first, jd.Dense(6), second, jd.Activation("tanh"), jd.Dense(5), third, jd.Dense(3)]
    )
    expected = oracle.outputs(net, PARAMS, X, [1 if inverted else 1 - rate for rate in rates])
    plain, folded = jd.mean_net(net, PARAMS)
    assert not any(isinstance(layer, jd.Noise) for layer in plain.layers)
    np.testing.assert_allclose(jd.apply(net, PARAMS, X), expected, atol=1e-5)
    np.testing.assert_allclose(jd.apply(plain, folded, X), expected, atol=1e-5)


def test_params_do_not_depend_on_the_rate_or_the_kind_of_key():
    params = jd.init(KEY, jd.mlp((6, 5), 3, input_rate=0.1), X)
    assert_trees_close(params, jd.init(jax.random.PRNGKey(0), jd.mlp((6, 5), 3, rate=0), X), 0)
    assert [p["w"].shape for p in params] == [(4, 6), (6, 5), (5, 3)]


def test_array_rates_share_one_trace():
    traces = []

    @jax.jit
    def dropped(net):
        traces.append(net)
        return jnp.mean(jd.sample_masks(KEY, net, (), jnp.ones((100, 100)))[0] == 0)

    for rate in (0.1, 0.5, 0.9):
        assert dropped(jd.Net([jd.Dropout(jnp.array(rate))])) == pytest.approx(rate, abs=0.02)
    assert len(traces) == 1


@pytest.mark.parametrize("kind", [jd.Dropout, jd.ChannelDropout, jd.GaussianDropout])
def test_a_traced_rate_of_one_gives_zeros_and_a_zero_gradient(kind):
    def total(x, rate):
        net = jd.Net([kind(rate)])
        return (jd.apply(net, (), x, jd.sample_masks(KEY, net, (), x)) + jd.apply(net, (), x)).sum()

    value, (by_x, by_rate) = jax.jit(jax.value_and_grad(total, (0, 1)))(X, 1.0)
    np.testing.assert_allclose([value, by_rate, *by_x.ravel()], 0, atol=1e-12)


def test_small_rates_survive_bfloat16():
    net, x = jd.Net([jd.Dropout(0.001)]), jnp.ones((1000, 1000), jnp.bfloat16)
    out = jd.apply(net, (), x, jd.sample_masks(KEY, net, (), x))
    assert out.dtype == jnp.bfloat16
    assert 880 < int((out == 0).sum()) < 1120


def test_a_dropped_infinity_contributes_nothing():
    net = jd.Net([jd.Activation(jnp.exp), jd.Dropout(), jd.Dense(1)])
    params = ({"w": jnp.ones((2, 1)), "b": jnp.zeros(1)},)
    assert jd.apply(net, params, [[1000.0, 0.0]], [[0, 2]]).item() == 2


def with_value(value):
    x = X.astype(float)
    x[2, 1] = value
    return x


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *[(lambda r=r: jd.mlp((3,), 2, rate=r), f"rate is {r}") for r in (-0.1, np.nan, 1.5, 1)],
        (lambda: jd.mlp((3,), 2, input_rate=jnp.array(2.0)), "input_rate is 2.0"),
        (lambda: jd.Dropout("half"), "rate must be one number.*'half'"),
        (lambda: jd.mlp((3, 3), 2, rate=(0.1,)), "rate must be one number or 2"),
        (lambda: jd.mlp((0,), 2), "hidden .* got 0"),
        (lambda: jd.mlp((3,), 2.5), "outputs .* got 2.5"),
        (lambda: jd.mlp((3,), 2, activation="swish"), "activation .* 'swish'"),
        (lambda: jd.mlp((3,), 2, head="gaussian"), "head must be"),
        (lambda: jd.Gaussian(0.0), "std is 0.0"),
        (lambda: jd.Net([jnp.tanh]), "layers must be"),
        (lambda: jd.init(KEY, NET, X[0]), r"x must have shape \(rows, features\), got \(4,\)"),
        (lambda: jd.apply(NET, PARAMS, X[:, :3]), "x does not fit params.* 3 features"),
        (lambda: jd.apply(NET, PARAMS[:2], X), "params .* 3 layers .* got 2"),
        (lambda: jd.apply(NET, PARAMS, X[:0]), r"x .* shape \(0, 4\)"),
        (lambda: jd.apply(NET, PARAMS, with_value(np.nan)), r"x\[2, 1\] is nan"),
        (lambda: jd.apply(NET, PARAMS, with_value(1e300)), r"x\[2, 1\] is inf"),
        (lambda: jd.apply(NET, PARAMS, [["a"]]), "x must hold real numbers"),
        (lambda: jd.apply(NET, PARAMS, X, [np.ones(6)]), "masks must hold 2 arrays.* got 1"),
        (lambda: jd.apply(NET, PARAMS, X, [np.ones(6)] * 2), r"masks\[1\] .* got \(6,\)"),
        (lambda: jd.sample_masks(0, NET, PARAMS, X), "key must be a random key"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
