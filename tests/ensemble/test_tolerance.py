import jax
import numpy as np
from oracle import KEY, problem

import jaxdrop as jd

NET = jd.mlp((8, 8), 3)
PARAMS, X = problem(NET, (300, 4))


def test_each_row_stops_on_its_own():
    e = jd.sample_ensemble(KEY, NET, PARAMS, X, tolerance=0.005, members=2000)
    stopped = e.members < 2000
    assert 200 <= e.members.min() < e.members.max() == 2000
    assert e.stderr[stopped].max() <= 0.005 < e.stderr[~stopped].max()
    few = jd.sample_ensemble(KEY, NET, PARAMS, X[-3:], tolerance=0.005, members=2000)
    np.testing.assert_array_equal(few.members, e.members[-3:])
    np.testing.assert_allclose(few.arithmetic, e.arithmetic[-3:], atol=1e-6)


def test_two_standard_errors_cover_the_exact_answer():
    exact = jd.exact_ensemble(NET, PARAMS, X[:30]).arithmetic
    keys = jax.random.split(KEY, 200)
    e = jax.lax.map(lambda key: jd.sample_ensemble(key, NET, PARAMS, X[:30], tolerance=0.01), keys)
    covered = np.abs(e.arithmetic - exact) <= 2 * e.stderr
    assert 0.9 < covered[:, (exact > 0.01) & (exact < 0.99)].mean() < 0.98


def test_a_rare_member_does_not_end_sampling_too_soon():
    tolerance = 0.002

    def rare(key, params, chance):
        return jax.numpy.array([0.0, 60.0]) * (2 * jax.random.bernoulli(key, chance[0]) - 1)

    chances = np.array([[0.001], [0.003], [0.006], [0.01]])
    keys = jax.random.split(KEY, 200)
    e = jax.lax.map(
        lambda key: jd.sample_ensemble(key, rare, None, chances, tolerance=tolerance), keys
    )
    assert np.sqrt(np.mean((e.arithmetic[..., 1:] - chances) ** 2, axis=0)).max() < 1.6 * tolerance


def test_regression_stops_on_the_error_of_its_mean():
    net = jd.mlp((8, 8), 3, head=jd.Gaussian(1.0))
    e, exact = (
        f(net, PARAMS, X[:20], y=X[:20, :3])
        for f in (lambda *a, y: jd.sample_ensemble(KEY, *a, y=y, tolerance=0.05), jd.exact_ensemble)
    )
    assert e.stderr.max() <= 0.05
    np.testing.assert_allclose(e.mean, exact.mean, atol=0.2)
    np.testing.assert_allclose(e.variance, exact.variance, rtol=0.35)
    np.testing.assert_allclose(e.log_likelihood, exact.log_likelihood, atol=0.5)
