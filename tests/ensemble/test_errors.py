"""Standard errors and debiasing, against exact ensembles."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import KEY, problem
from scipy import special

import jaxdrop as jd

KEYS = jax.random.split(KEY, 300)
RATES = (0.002, 0.02, 0.1, 0.5)
HEADS = {
    "classes": (jd.Softmax(), 3),
    "labels": (jd.Bernoulli(), 2),
    "regression": (jd.Gaussian(0.3), 1),
    "forecast": (jd.PointForecast(), 1),
}


@functools.cache
def problem_of(name):
    """A narrow net, in which one dropped unit can flip a confident row."""
    head, outputs = HEADS[name]

    def net(rate):
        return jd.mlp((7, 7), outputs, rate=jnp.float32(rate), head=head)

    return net, *problem(net(0.5), (30, 4), seed=5, gain=2.5)


def ensembles(name, **options):
    """Yield each rate, its ensembles for many keys, and the exact one."""
    net, params, x = problem_of(name)

    @jax.jit
    def sample(net):
        return jax.lax.map(lambda key: jd.sample_ensemble(key, net, params, x, **options), KEYS)

    for rate in RATES:
        yield rate, *jax.device_get((sample(net(rate)), jd.exact_ensemble(net(rate), params, x)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("classes", {"members": 8}),
        ("classes", {"members": 32}),
        ("regression", {"members": 8}),
        *(
            pytest.param(name, options, marks=pytest.mark.slow)
            for name in HEADS
            for options in ({"members": 11}, {"members": 40}, {"members": 128}, {"tolerance": 0.03})
        ),
        pytest.param("classes", {"members": 8, "stratified": False}, marks=pytest.mark.slow),
        pytest.param("classes", {"members": 32, "stratified": "blocks"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_few_errors_exceed_three_standard_errors(name, options):
    for rate, e, exact in ensembles(name, **options):
        errors = np.abs(e.arithmetic - exact.arithmetic)
        beyond = errors > 3 * e.stderr + 1e-6
        assert beyond.mean() < 0.015, rate
        assert e.stderr[errors > 1e-6].min() > 0, rate
        if exact.mutual_information is not None:
            of_information = np.abs(e.mutual_information - exact.mutual_information)
            assert np.mean(of_information > 3 * e.mutual_information_stderr + 1e-6) < 0.015, rate
        if HEADS[name][0].has_labels:
            middle = np.abs(exact.arithmetic - 0.5) < 0.45
            assert beyond[:, ~middle].sum() <= 0.015 * beyond[:, ~middle].size, rate
            overstated = np.sqrt(np.sum(e.stderr[:, middle] ** 2) / np.sum(errors[:, middle] ** 2))
            assert rate < 0.1 or overstated < 3.5, rate


@pytest.mark.parametrize(
    "members", [40, *(pytest.param(n, marks=pytest.mark.slow) for n in (64, 128))]
)
def test_debiasing_takes_the_noise_out_of_a_squared_distance(members):
    net, params, x = problem_of("classes")

    @jax.jit
    def distances(net):
        exact = jd.exact_ensemble(net, params, x).arithmetic

        def distance(key):
            e = jd.sample_ensemble(key, net, params, x, members=members)
            return e.jackknife(lambda e: ((e.arithmetic - exact) ** 2).sum())

        return jax.lax.map(distance, jax.random.split(KEY, 1000))

    for rate in (0.1, 0.5):
        found = distances(net(rate))
        assert abs(found.debiased.mean()) < 0.4 * found.value.mean()


def test_a_few_slices_cannot_debias_but_independent_blocks_can():
    net, params, x = problem_of("classes")
    sliced, independent = (
        jd.sample_ensemble(KEY, net(0.1), params, x, members=8, stratified=design).jackknife(
            lambda e: e.entropy.mean()
        )
        for design in (True, "blocks")
    )
    assert np.isnan(sliced.debiased)
    assert np.isfinite([sliced.stderr, independent.debiased]).all()


def test_the_error_of_the_information_is_the_jackknifes():
    """The sampler undoes a step of pooling, where `jackknife` pools the other blocks anew."""
    net, params, x = problem_of("regression")
    e = jd.sample_ensemble(KEY, net(0.5), params, x, members=2000, stratified=False)
    plain = e.jackknife(lambda e: e.mutual_information).stderr
    np.testing.assert_allclose(e.mutual_information_stderr, plain, rtol=0.05)


def test_a_forecast_whose_members_all_agree_may_still_be_wrong():
    def fn(key, params, row):
        return (jax.random.bernoulli(key, 0.9999, row.shape) * row).sum(keepdims=True) + 1000

    x = np.ones((1, 20), np.float32)
    e = jd.sample_ensemble(KEY, fn, None, x, members=8, head=jd.PointForecast())
    assert e.disagreement == 0
    assert 20e-4 < e.stderr < 2  # The true mean is 20e-4 lower, and the offset does not count.


def test_outputs_taken_one_block_at_a_time_give_the_same_ensemble():
    classes, x = 2**17 + 1, np.linspace(1, 3, 4, dtype=np.float32).reshape(2, 2)
    slopes = np.linspace(-3, 3, classes, dtype=np.float32)

    def fn(key, slopes, row):
        return (row * jax.random.bernoulli(key, 0.7, row.shape))[:, None] * slopes

    logits = np.float64(jd.sample_members(KEY, fn, slopes, x, members=6))
    probs = special.softmax(logits, -1)
    entropy = special.entr(probs.mean(0)).sum(-1)
    information = entropy - special.entr(probs).sum(-1).mean(0)
    kept = ("entropy", "mutual_information", "mutual_information_stderr")
    e = jd.sample_ensemble(KEY, fn, slopes, x, members=6, keep=kept)
    assert e.arithmetic is None
    np.testing.assert_allclose(e.entropy, entropy, rtol=2e-5)
    np.testing.assert_allclose(e.mutual_information, information, atol=2e-4)
    assert (e.mutual_information_stderr > 0.1 * information).all()


@pytest.mark.slow
def test_gaussian_noise_gets_a_close_error():
    net = jd.Net([jd.Dense(16), jd.GaussianDropout(0.3), jd.Dense(1)], jd.Poisson())
    params, x = problem(net, (20, 4), gain=0.7)
    e = jax.lax.map(lambda key: jd.sample_ensemble(key, net, params, x, members=32), KEYS)
    assert 1 < np.median(np.median(e.stderr, 0) / e.mean.std(0)) < 3.5


@pytest.mark.slow
def test_the_errors_of_confident_rows_have_finite_gradients():
    net = jd.mlp((8, 8), 3)
    params, x = problem(net, (5, 4), gain=8)
    slope = jax.grad(lambda x: jd.sample_ensemble(KEY, net, params, x, members=8).stderr.sum())(x)
    assert np.isfinite(slope).all()
