import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import KEY, problem

import jaxdrop as jd
from jaxdrop.ensemble.tolerance import plan_stages

NET = jd.mlp((8, 8), 3)
PARAMS, X = problem(NET, (300, 4))


@given(st.integers(1, 2**24))
def test_the_stages_start_small_and_end_at_the_limit(most):
    stages = plan_stages(most).sum(1)
    assert (stages.sum(), stages[0]) == (most, min(most, 10))
    assert (stages[1:] <= np.maximum(stages.cumsum()[:-1] / 2, 10)).all()


@pytest.mark.parametrize(
    "net", [NET, pytest.param(jd.mlp((256, 256), 3), marks=pytest.mark.slow)], ids=["small", "wide"]
)
def test_each_row_stops_on_its_own(net):
    (params, x), options = problem(net, (700, 4)), {"tolerance": 0.03, "members": 73}
    e = jd.sample_ensemble(KEY, net, params, x, **options)
    stopped = e.members < 73
    assert e.members.min() < e.members.max() == 73
    assert e.stderr[stopped].max() <= 0.03 < e.stderr[~stopped].max()
    few = jd.sample_ensemble(KEY, net, params, x[::-100], **options)
    np.testing.assert_array_equal(few.members, e.members[::-100])
    np.testing.assert_allclose(few.arithmetic, e.arithmetic[::-100], atol=2e-6)


def test_rows_that_have_stopped_are_not_evaluated():
    seen = []

    def count(spread):
        seen.append(spread.size)
        return spread

    def fn(key, params, spread):
        logits = spread * jax.random.normal(key, (2,))
        return jax.pure_callback(count, logits, logits, vmap_method="expand_dims")

    spreads = np.float32(np.where(np.arange(300) % 10 == 0, 3, 0.01))[:, None]
    e = jd.sample_ensemble(KEY, fn, None, spreads, tolerance=0.03)
    assert e.members.max() > 5 * np.median(e.members) == 50
    assert e.members.sum() <= sum(seen) / 2 < 1.5 * e.members.sum()


@pytest.mark.slow
def test_stopping_biases_the_means_far_less_than_the_tolerance():
    exact, keys = jd.exact_ensemble(NET, PARAMS, X[:30]).arithmetic, jax.random.split(KEY, 400)
    e = jax.lax.map(lambda key: jd.sample_ensemble(key, NET, PARAMS, X[:30], tolerance=0.03), keys)
    assert np.abs((e.arithmetic - exact).mean(0)).max() < 0.03 / 3
    assert np.mean(np.abs(e.arithmetic - exact) > 3 * e.stderr) < 0.015


def test_a_rare_member_does_not_end_sampling_too_soon():
    tolerance = 0.002

    def rare(key, params, chance):
        return jnp.array([0.0, 60.0]) * (2 * jax.random.bernoulli(key, chance[0]) - 1)

    chances = np.array([[0.001], [0.003], [0.006], [0.01]])
    keys = jax.random.split(KEY, 200)
    e = jax.lax.map(
        lambda key: jd.sample_ensemble(key, rare, None, chances, tolerance=tolerance), keys
    )
    assert np.sqrt(np.mean((e.arithmetic[..., 1:] - chances) ** 2, axis=0)).max() < 1.6 * tolerance


@pytest.mark.slow
def test_regression_stops_on_the_error_of_its_mean():
    net = jd.mlp((8, 8), 3, head=jd.Gaussian(1.0))
    e, exact = (
        f(net, PARAMS, X[:20], y=X[:20, :3])
        for f in (
            lambda *a, y: jd.sample_ensemble(KEY, *a, y=y, tolerance=0.03, members=10**5),
            jd.exact_ensemble,
        )
    )
    assert e.stderr.max() <= 0.03
    np.testing.assert_allclose(e.mean, exact.mean, atol=0.12)
    np.testing.assert_allclose(e.variance, exact.variance, rtol=0.35)
    np.testing.assert_allclose(e.log_likelihood, exact.log_likelihood, atol=0.5)
