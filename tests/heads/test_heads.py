"""Each head, a user's own too, in every function, against float64 brute force."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_classifies_like, every_sub_network, outputs, problem
from scipy import special, stats

import jaxdrop as jd

RNG = np.random.default_rng(0)


@dataclass(frozen=True)
class Exponential(jd.Head):
    """A user's head: each output is the logarithm of a mean waiting time."""

    def mean(self, log_mean):
        return jnp.exp(log_mean)

    def variance(self, log_mean):
        return jnp.exp(2 * log_mean)

    def log_likelihood(self, log_mean, y):
        return -log_mean - y * jnp.exp(-log_mean)

    def natural(self, log_mean):
        return -jnp.exp(-log_mean)

    def from_natural(self, natural):
        return -jnp.log(-natural)


def log_variance_normal(z):
    return stats.norm(z[..., :2], np.exp(z[..., 2:] / 2))


# Each case has the head, targets, SciPy's distribution for given outputs, and the geometric mean.
CASES = {
    "bernoulli": (
        jd.Bernoulli(),
        RNG.integers(2, size=(5, 2)),
        lambda z: stats.bernoulli(special.expit(z)),
        lambda z, mean: special.expit(mean(z)),
    ),
    "poisson": (
        jd.Poisson(),
        RNG.integers(14, size=(5, 2)),
        lambda z: stats.poisson(np.exp(z)),
        lambda z, mean: np.exp(mean(z)),
    ),
    "log-variance": (
        jd.LogVarianceGaussian(),
        RNG.normal(size=(5, 2)),
        log_variance_normal,
        lambda z, mean: mean(z[..., :2] * np.exp(-z[..., 2:])) / mean(np.exp(-z[..., 2:])),
    ),
    "own": (
        Exponential(),
        RNG.exponential(size=(5, 2)),
        lambda z: stats.expon(scale=np.exp(z)),
        lambda z, mean: 1 / mean(np.exp(-z)),
    ),
}


def log_density(distribution, y):
    return (getattr(distribution, "logpmf", None) if y.dtype.kind == "i" else distribution.logpdf)(
        y
    )


def setting(head):
    net = jd.mlp(4, 2, rate=0.3, activation="tanh", head=head)
    return net, *problem(net, (5, 3), gain=0.8)


@pytest.mark.parametrize("name", CASES)
def test_ensembles_and_compare_match_brute_force(name, tmp_path):
    head, y, family, geometric = CASES[name]
    net, params, x = setting(head)
    jd.save(tmp_path / "net", net)
    net = jd.load(tmp_path / "net")
    report = jd.analysis.compare(KEY, net, params, x, y, members=512, convergence=False)
    z, weights = every_sub_network(net, params, x)

    def mean(values):
        return np.average(values, 0, weights)

    members, exact, sampled = family(z), report.ensembles["exact"], report.ensembles["sampled"]
    likelihood = np.log(mean(np.exp(log_density(members, y).sum(-1))))
    np.testing.assert_allclose(exact.arithmetic, mean(members.mean()), 1e-5, 1e-6)
    np.testing.assert_allclose(exact.geometric, geometric(z, mean), 1e-5, 1e-6)
    np.testing.assert_allclose(exact.log_likelihood, likelihood, 1e-5)
    assert (np.abs(sampled.arithmetic - exact.arithmetic) < 5 * sampled.stderr + 1e-6).all()
    if name != "bernoulli":
        variance = mean(members.var() + members.mean() ** 2) - mean(members.mean()) ** 2
        np.testing.assert_allclose(exact.variance, variance, 1e-5)
    closed = jd.moment_ensemble(net, params, x)
    np.testing.assert_allclose(closed.arithmetic, exact.arithmetic, 0.03, 0.01)

    of_mean_net = -log_density(family(outputs(net, params, x, [1])), y).sum(-1).mean()
    assert report.predictors["mean net"].scores["log_loss"] == pytest.approx(of_mean_net, 1e-5)
    gap = report.predictors["exact arithmetic"].gaps["log_loss"]
    assert gap.value == pytest.approx(-likelihood.mean() - of_mean_net, abs=1e-4)
    # Where the outputs are the natural parameters, the lecture's equality holds.
    verdict = report.predictors["exact geometric"].gaps["distance"].verdict
    assert verdict == ("rounding" if name in ("bernoulli", "poisson") else "real")


@pytest.mark.parametrize("name", CASES)
def test_one_update_follows_the_likelihoods_gradient(name):
    head, y, family, _ = CASES[name]
    net = jd.Net([jd.Dense(head.width(2))], head)
    params, x = problem(net, (5, 3), gain=0.8)
    z = outputs(net, params, x, [])

    def loss(z):
        return -log_density(family(z), y).sum(-1).mean()

    state, history = jd.train(KEY, net, params, (x, y), optimizer=optax.sgd(1.0), epochs=1)
    slopes = [(loss(z + step) - loss(z - step)) / 2e-6 for step in 1e-6 * np.eye(z.shape[1])]
    assert history.loss[0] == pytest.approx(loss(z), 1e-5)
    np.testing.assert_allclose(params[0]["b"] - state.params[0]["b"], slopes, 1e-4, 1e-5)


def test_each_label_has_its_own_entropy():
    net, params, x = setting(jd.Bernoulli())
    z, weights = every_sub_network(net, params, x)
    e, members = jd.exact_ensemble(net, params, x), stats.bernoulli(special.expit(z))
    entropy = stats.bernoulli(np.average(members.mean(), 0, weights)).entropy()
    np.testing.assert_allclose(e.entropy, entropy, 1e-5)
    expected = entropy - np.average(members.entropy(), 0, weights)
    np.testing.assert_allclose(e.mutual_information, expected, atol=1e-6)


def test_poissons_entropy_and_likelihood_from_tiny_to_huge_rates():
    rates, head = np.array([1e-6, 0.3, 3, 9.9, 10.1, 80, 1e3]), jd.Poisson()
    logs = np.log(rates)[None]
    exact = [special.entr(stats.poisson(rate).pmf(np.arange(2000))).sum() for rate in rates]
    np.testing.assert_allclose(head.entropy(jnp.asarray(logs)), exact, 1e-4, 1e-7)
    counts, logs = np.array([0, 1, 9, 10, 1e3, 1e6]), np.log([2, 2, 7, 12, 990, 1e6], dtype="f")
    expected = -stats.poisson(np.exp(np.float64(logs))).logpmf(counts)
    np.testing.assert_allclose(head.loss(logs[:, None], counts[:, None]), expected, 1e-4)


def test_poissons_mutual_information_is_near_that_of_the_mixture():
    net, params, x = setting(jd.Poisson())
    z, weights = every_sub_network(net, params, x)
    pmf = stats.poisson(np.exp(z)[..., None]).pmf(np.arange(80))
    each = special.entr(np.average(pmf, 0, weights)) - np.average(special.entr(pmf), 0, weights)
    found = jd.exact_ensemble(net, params, x).mutual_information
    np.testing.assert_allclose(found, each.sum((1, 2)), rtol=0.1)


def test_a_point_forecast_has_only_disagreement():
    (net, params, x), y = setting(jd.PointForecast()), RNG.normal(size=(5, 2))
    z, weights = every_sub_network(net, params, x)
    report = jd.analysis.compare(KEY, net, params, x, y, members=8, convergence=False)
    e, mean = report.ensembles["exact"], np.average(z, 0, weights)
    np.testing.assert_allclose(e.variance, np.average((z - mean) ** 2, 0, weights), 1e-5)
    assert (e.entropy, e.log_likelihood) == (None, None)
    assert report.predictors["mean net"].scores == pytest.approx(
        {"rmse": np.sqrt(np.mean((mean - y) ** 2))}
    )
    np.testing.assert_allclose(net.head.loss(mean, y), ((mean - y) ** 2).sum(1), 1e-5)


def pixels(key, w, image):
    """Return logits of shape (classes, height, width), as PyTorch has them."""
    kept = 1 if key is None else 2.0 * jax.random.bernoulli(key, 0.5, (len(image), 1, 1))
    return jnp.einsum("ic,ihw->chw", w, image * kept)


def test_a_softmax_over_another_axis_and_of_probabilities():
    w, x, y = (
        RNG.normal(size=(5, 3)),
        RNG.normal(size=(2, 5, 4, 3)),
        RNG.integers(3, size=(2, 4, 3)),
    )
    logits = np.moveaxis(
        jd.sample_members(KEY, pixels, w, x, members=8, stratified="blocks"), 2, -1
    )
    for fn, head in [
        (pixels, jd.Softmax(axis=1)),
        (lambda *a: jax.nn.softmax(pixels(*a), axis=0), jd.Probabilities(axis=-3)),
    ]:
        report = jd.analysis.compare(KEY, fn, w, x, y, members=8, head=head, convergence=False)
        assert_classifies_like(report.ensembles["sampled"], logits, y=y, atol=1e-5)
        assert report.predictors["sampled geometric"].gaps["distance"].verdict == "rounding"
        options = {"optimizer": optax.sgd(0.0), "epochs": 1, "validation": (x, y), "head": head}
        history = jd.train(KEY, fn, w, (x, y), **options)[1]
        scores = report.predictors["mean net"].scores
        assert history.validation_loss[0] == pytest.approx(scores["log_loss"], 1e-5)
        assert history.validation_error[0] == pytest.approx(1 - scores["accuracy"], 1e-5)


def test_a_head_without_natural_parameters_has_no_geometric_mean():
    class Laplace(jd.Head):
        def mean(self, center):
            return center

        def log_likelihood(self, center, y):
            return -jnp.abs(y - center) - np.log(2)

    net, params, x = setting(Laplace())
    report = jd.analysis.compare(KEY, net, params, x, x[:, :2], members=8, exact=False)
    assert report.ensembles["sampled"].geometric is None
    assert list(report.predictors) == ["mean net", "sampled arithmetic"]


@pytest.mark.parametrize(
    ("head", "y", "message"),
    [
        (jd.Bernoulli(), np.full((5, 2), 2), r"0 or 1, but y\[0, 0\] is 2"),
        (jd.Poisson(), np.full((5, 2), -1), "whole numbers of at least 0"),
        (jd.Poisson(), np.full((5, 2), 0.5), "whole numbers of at least 0"),
        (jd.Poisson(), np.ones(5), r"shape \(5, 2\)"),
        (jd.Softmax(axis=2), None, "no such axis"),
    ],
)
def test_bad_targets_are_named(head, y, message):
    with pytest.raises(ValueError, match=message):
        jd.predict(*setting(head), y=y)


def test_a_model_that_ends_in_a_sigmoid_has_a_head_too():
    def logits(key, params, row):
        return row * jax.random.bernoulli(key, 0.8, row.shape)

    def probabilities(key, params, row):
        return jax.nn.sigmoid(logits(key, params, row))

    x, head = np.float32([[-3, 0.5, 4]]), jd.LabelProbabilities()
    options = {"members": 8, "y": np.array([[0, 1, 0]])}
    expected = jd.sample_ensemble(KEY, logits, None, x, head=jd.Bernoulli(), **options)
    found = jd.sample_ensemble(KEY, probabilities, None, x, head=head, **options)
    for name in ("arithmetic", "geometric", "mutual_information", "log_likelihood"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=2e-5)
    with pytest.raises(ValueError, match="not probabilities"):
        jd.sample_ensemble(KEY, logits, None, x, head=head, **options)
