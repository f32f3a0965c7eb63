import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_classifies_like, assert_regresses_like, every_sub_network, problem

import jaxdrop as jd
from jaxdrop.ensemble import exact

TANH = jd.Activation("tanh")
NETS = [
    jd.mlp((8,), 3, rate=0.3, inverted=False),
    jd.mlp((3, 2, 3), 4, rate=(0.5, 0.2, 0.7), input_rate=0.1, activation="gelu"),
    jd.mlp((5, 30), 20, rate=(0.4, 0)),
    jd.Net([jd.Dense(3), jd.Dropout(0.2), jd.Dropout(0.6, False), TANH, jd.Dense(2), jd.Dropout()]),
    jd.mlp((4,), 3, rate=0),
]


@pytest.mark.parametrize("net", NETS)
def test_matches_brute_force(net):
    (params, x), y = problem(net, (5, 2)), np.arange(5) % 2
    assert_classifies_like(
        jd.exact_ensemble(net, params, x, y=y), *every_sub_network(net, params, x), y
    )


@pytest.mark.parametrize("net", NETS[:2])
def test_loops_and_chunks_change_nothing(net, monkeypatch):
    monkeypatch.setattr(exact, "CELLS", 24)
    monkeypatch.setattr(exact, "_LOOP_BITS", 2)
    (params, x), y = problem(net, (3, 2)), np.arange(3)  # a shape of its own, so it is traced anew
    assert_classifies_like(
        jd.exact_ensemble(net, params, x, y=y), *every_sub_network(net, params, x), y
    )


@given(st.lists(st.floats(0, 0.875, width=32), min_size=2, max_size=2), st.integers(0, 99))
def test_any_rates(rates, seed):
    net = jd.mlp((3, 3), 3, rate=jnp.array(rates))
    params, x = problem(net, (4, 2), seed)
    assert_classifies_like(
        jd.exact_ensemble(net, params, x), *every_sub_network(net, params, x), atol=2e-5
    )


@pytest.mark.parametrize("std", [None, (0.5, 2.0)])
def test_regression_matches_brute_force(std):
    net = jd.mlp((4, 4), 2, activation="tanh", head=jd.Gaussian(std))
    params, x = problem(net, (5, 3), gain=0.7)
    outputs, weights = every_sub_network(net, params, x)
    stds = np.logaddexp(0, outputs[..., 2:]) + 1e-4 if std is None else np.zeros_like(outputs) + std
    ensemble = jd.exact_ensemble(net, params, x, y=x[:, :2])
    assert_regresses_like(ensemble, outputs[..., :2], stds, x[:, :2], weights)


@pytest.mark.slow
def test_2_to_the_26_masks_stay_accurate_in_bounded_memory():
    net = jd.mlp((26,), 2, rate=0.3)
    params, x = problem(net, (1, 3))
    compiled = jax.jit(jd.exact_ensemble).lower(net, params, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6
    ensemble = compiled(net, params, x)
    assert ensemble.members[0] == 2**26
    mean_net = jax.nn.softmax(oracle.outputs(net, params, x, [1]))
    np.testing.assert_allclose(ensemble.geometric, mean_net, atol=2e-6)
    np.testing.assert_allclose(ensemble.arithmetic.sum(), 1, atol=2e-6)


def test_gradient_by_the_rate_matches_a_finite_difference():
    params, x = problem(jd.mlp((4,), 2), (1, 3))

    def brute(rate):
        logits, weights = every_sub_network(jd.mlp((4,), 2, rate=rate), params, x)
        return weights @ (1 / (1 + np.exp(logits[:, 0, 1] - logits[:, 0, 0])))

    slope = jax.grad(
        lambda r: jd.exact_ensemble(jd.mlp((4,), 2, rate=r), params, x).arithmetic[0, 0]
    )
    assert jax.jit(slope)(0.3) == pytest.approx((brute(0.30001) - brute(0.29999)) / 2e-5, abs=1e-5)


def test_too_many_masks_are_refused():
    net = jd.mlp((800, 800), 3)
    with pytest.raises(ValueError, match=r"2\^1600 .* at most 2\^28; use sample_ensemble"):
        jd.exact_ensemble(net, *problem(net, (2, 4)))
