import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from oracle import KEY, assert_trees_close, every_sub_network, problem
from scipy import integrate, stats

import jaxdrop as jd
from jaxdrop.ensemble.propagate import propagate, third_cumulant


@pytest.mark.parametrize("inverted", [True, False])
def test_covariance_is_exact_where_the_net_is_linear_after_its_noise(inverted):
    layers = [
        jd.Dense(5),
        jd.Activation("tanh"),
        jd.Dropout(0.3, inverted),
        jd.Dense(4),
        jd.Dense(3),
    ]
    net = jd.Net(layers)
    params, x = problem(net, (4, 2))
    logits, weights = every_sub_network(net, params, x)
    mean, covariance = jd.output_moments(net, params, x)
    np.testing.assert_allclose(mean, np.average(logits, 0, weights), atol=1e-5)
    expected = [np.cov(logits[:, row].T, aweights=weights, bias=True) for row in range(4)]
    np.testing.assert_allclose(covariance, expected, atol=2e-5)


@pytest.mark.parametrize("name", oracle.FUNCTIONS)
def test_activation_moments_match_integration(name):
    f, cases = oracle.FUNCTIONS[name], [(0.3, 1.0), (-2.0, 0.5), (1.0, 3.0), (300.0, 0.1)]
    means, stds = jnp.array(cases).T
    moments = jd.Activation(name).moments(None, means, stds**2)
    for i, (mean, std) in enumerate(cases):

        def expect(g, mean=mean, std=std):
            return integrate.quad(lambda t: g(f(mean + std * t), t) * stats.norm.pdf(t), -9, 9)[0]

        center = expect(lambda v, t: v)
        expected = (
            center,
            expect(lambda v, t, c=center: (v - c) ** 2),
            expect(lambda v, t: v * t) / std,
        )
        np.testing.assert_allclose(
            [part[i] for part in moments[:3]], expected, atol=3e-4, rtol=1e-3
        )


@pytest.mark.parametrize("activation", ["relu", jnp.tanh])
@pytest.mark.slow
def test_beats_100_independent_masks_on_a_wide_net(activation):
    net = jd.mlp((300, 300), 5, activation=activation, input_rate=0.1)
    params, x = problem(net, (20, 100))
    truth = jd.sample_ensemble(KEY, net, params, x, members=4096)
    few = jd.sample_ensemble(KEY, net, params, x, members=100, stratified=False)
    closed = jd.moment_ensemble(net, params, x)
    for name in ("arithmetic", "geometric", "mutual_information"):
        ours, sampled = (
            np.abs(getattr(e, name) - getattr(truth, name)).mean() for e in (closed, few)
        )
        assert ours < sampled


def test_regression_with_one_hidden_layer_is_exact_in_mean_and_variance():
    net = jd.mlp((14,), 2, rate=0.3, activation="tanh", head=jd.Gaussian(1.0))
    params, x = problem(net, (5, 3))
    closed, exact = (f(net, params, x, y=x[:, :2]) for f in (jd.moment_ensemble, jd.exact_ensemble))
    assert_trees_close((closed.mean, closed.variance), (exact.mean, exact.variance), 1e-4)
    np.testing.assert_allclose(closed.log_likelihood, exact.log_likelihood, rtol=0.06)
    mean, covariance = jd.output_moments(net, params, x)
    expected = stats.multivariate_normal(mean[4], covariance[4] + np.eye(2)).logpdf(x[4, :2])
    np.testing.assert_allclose(closed.log_likelihood[4], expected, rtol=1e-4)


@pytest.mark.parametrize(("hidden", "rate"), [((2,), 0.5), ((6, 6), 0.0)])
def test_covariances_of_low_rank_give_finite_results_and_gradients(hidden, rate):
    net = jd.mlp(hidden, 30, rate=jnp.array(rate))
    params, x = problem(net, (50, 3))
    value, grads = jax.jit(
        jax.value_and_grad(lambda p: jd.moment_ensemble(net, p, x).entropy.mean())
    )(params)
    assert value == pytest.approx(float(jd.exact_ensemble(net, params, x).entropy.mean()), abs=0.1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(grads))


@pytest.mark.parametrize(
    ("net", "shape", "message"),
    [
        (jd.mlp((4,), 129), (2, 3), r"at most 128 .*\(129,\)"),
        (jd.mlp((4, 4), 3, activation=jax.nn.softmax), (2, 3), "no closed form for Activation"),
        (
            jd.Net([jd.Dropout(), jd.MaxPool(), jd.Flatten()]),
            (2, 4, 4, 1),
            "no closed form for MaxPool",
        ),
    ],
)
def test_what_it_cannot_do_is_refused(net, shape, message):
    with pytest.raises(ValueError, match=message):
        jd.moment_ensemble(net, *problem(net, shape))


@pytest.mark.slow
def test_third_cumulant_matches_sampling():
    net = jd.mlp((200, 200), 1, head=jd.Gaussian(1.0))
    params, x = problem(net, (3, 20))
    params = jax.tree.map(
        lambda w: w + 0.05, params
    )  # units that rise and fall together skew the output
    found = jax.jit(lambda p: third_cumulant(jnp.ones((3, 1)), propagate(net.steps(p), x)[1]))(
        params
    )
    outputs = np.float64(jd.sample_members(KEY, net, params, x, members=40_000))[..., 0]
    cubes = (outputs - outputs.mean(0)) ** 3
    sampled, stderr = cubes.mean(), np.sqrt(6 * outputs.var(0) ** 3 / len(outputs)).mean()
    assert sampled > 6 * stderr
    assert abs(float(found.mean()) - sampled) < 3 * stderr
