import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from jaxdrop import metrics

quick = settings(derandomize=True, deadline=None, max_examples=25, database=None)
tied_scores = st.lists(st.integers(0, 3), min_size=5, max_size=5)


def classified(rows=300):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(rows, 4))
    return special.softmax(logits, -1), np.argmax(logits / 2 + rng.gumbel(size=(rows, 4)), -1)


def test_classification_matches_scikit_learn_with_extra_axes():
    probs, labels = classified()
    shaped = probs.reshape(20, 15, 4), labels.reshape(20, 15)
    assert_allclose(metrics.accuracy(*shaped), sk.accuracy_score(labels, probs.argmax(-1)), 1e-6)
    assert_allclose(metrics.nll(*shaped), sk.log_loss(labels, probs), 1e-6)
    assert_allclose(
        metrics.brier(*shaped), sk.mean_squared_error(np.eye(4)[labels], probs) * 4, 1e-6
    )


def test_a_label_of_probability_zero_costs_a_finite_loss():
    assert metrics.nll([[1, 0]], [1]) == pytest.approx(126 * np.log(2))


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_reliability_matches_scikit_learn(binning, strategy):
    probs, labels = classified()
    correct, confidence = probs.argmax(-1) == labels, probs.max(-1)
    expected = np.array(calibration_curve(correct, confidence, n_bins=15, strategy=strategy))
    edges, rows, *means = map(np.asarray, metrics.reliability(probs, labels, binning=binning))
    assert_allclose(np.array(means[::-1])[:, rows > 0], expected, atol=1e-6)
    assert_allclose(rows, np.histogram(confidence, edges + 1e-7)[0])
    ece = np.average(np.abs(expected[0] - expected[1]), weights=rows[rows > 0])
    assert_allclose(metrics.ece(probs, labels, binning=binning), ece, 1e-5)


def test_a_confidence_of_one_is_in_the_last_bin():
    assert metrics.ece([[0.05, 0.95], [0, 1]], [1, 0], bins=10) == pytest.approx(0.475)


def test_a_confidence_on_an_edge_is_in_the_bin_below():
    assert metrics.reliability([[0.3, 0.7], [0.1, 0.9]], [1, 0], 10).rows.tolist()[6:] == [
        1,
        0,
        1,
        0,
    ]


@pytest.mark.parametrize("bins", [1, 10])
def test_one_bin_or_more_bins_than_rows(bins):
    expected = {1: 0.3, 10: (0.3 + 0.9) / 2}[bins]
    assert metrics.ece([[0.3, 0.7], [0.1, 0.9]], [1, 0], bins, "mass") == pytest.approx(expected)


@quick
@given(st.permutations(range(6)))
def test_equal_mass_bins_keep_ties_together(order):
    top, labels = np.array([0.6, 0.6, 0.6, 0.6, 0.9, 0.9])[order], np.array([1, 1, 0, 0, 1, 1])
    ece = metrics.ece(np.c_[1 - top, top], labels[order], bins=3, binning="mass")
    assert ece == pytest.approx(0.1, abs=1e-6)


@quick
@given(tied_scores, tied_scores)
def test_risk_is_the_average_over_every_way_to_break_ties(uncertainty, losses):
    orders = [
        o for o in itertools.permutations(range(5)) if np.all(np.diff(np.take(uncertainty, o)) >= 0)
    ]
    expected = np.take(losses, orders).cumsum(1).mean(0) / np.arange(1, 6)
    curve = metrics.risk_coverage(uncertainty, losses)
    assert_allclose(curve, [[0.2, 0.4, 0.6, 0.8, 1], expected], atol=1e-6)


def test_aurc_by_hand():
    tied, ranked = [[0.8, 0.2], [0.8, 0.2]], [[0.9, 0.1], [0.6, 0.4]]
    assert metrics.aurc(tied, [0, 1]) == metrics.aurc(tied, [1, 0]) == 0.5
    assert metrics.aurc(ranked, [0, 1]) == (0 + 1 / 2) / 2
    assert metrics.aurc(ranked, [0, 1], uncertainty=[2, 1]) == (1 + 1 / 2) / 2


@quick
@given(tied_scores, tied_scores, st.sampled_from([0.2, 0.5, 0.6, 0.95, 1]))
def test_novelty_matches_scikit_learn(familiar, novel, recall):
    familiar = familiar[:4]
    is_novel, scores = [0] * 4 + [1] * 5, familiar + novel
    false, true, _ = sk.roc_curve(is_novel, scores, drop_intermediate=False)
    assert_allclose(metrics.auroc(familiar, novel), sk.auc(false, true), atol=1e-6)
    assert metrics.fpr_at_recall(familiar, novel, recall) == false[true >= recall][0]


def test_false_positive_rate_by_hand():
    assert metrics.fpr_at_recall([1, 2, 3, 4], [2.5, 5, 6, 7]) == 0.5
    # 0.28 * 25 is a little over 7 in floating point, and an eighth novel row would flag 17.5.
    assert metrics.fpr_at_recall([17.5], range(25), recall=0.28) == 0


def test_a_million_float32_rows_lose_no_accuracy():
    probs, labels = classified(1_000_000)
    probs = (0.1 * probs + [0.9, 0, 0, 0]).astype(np.float32)  # crowds the rows into two bins
    exact, wrong = probs.astype(float), labels != 0
    top = exact[:, 0]
    gaps = np.bincount(np.ceil(15 * top).astype(int), top - ~wrong)
    risk = wrong[np.argsort(-top)].cumsum() / np.arange(1, len(top) + 1)
    assert_allclose(metrics.ece(probs, labels), np.abs(gaps).sum() / len(top), 1e-5)
    assert_allclose(
        metrics.nll(probs, labels), -np.log(exact[range(len(top)), labels]).mean(), 1e-5
    )
    assert_allclose(metrics.aurc(probs, labels), risk.mean(), 1e-5)
    assert_allclose(metrics.auroc(top[wrong], top[~wrong]), sk.roc_auc_score(~wrong, top), 1e-5)


def mixture(members):
    rng = np.random.default_rng(0)
    shape = (members, 3, 2)
    return rng.normal(size=shape), rng.uniform(0.2, 2, shape), rng.normal(size=shape[1:])


def integrated_crps(means, variances, targets):
    """The definition, ∫ (F(x) - [x ≥ y])² dx, folded about y so that it is smooth."""
    offsets = np.linspace(0, 15, 1501)[:, None, None, None]
    below = stats.norm.cdf(targets - offsets, means, np.sqrt(variances)).mean(1)
    above = stats.norm.sf(targets + offsets, means, np.sqrt(variances)).mean(1)
    return integrate.simpson(below**2 + above**2, dx=0.01, axis=0).mean()


def test_gaussian_measures_match_scipy():
    (mean,), (variance,), targets = arrays = mixture(1)
    normal = stats.norm(mean, np.sqrt(variance))
    likelihood = metrics.gaussian_log_likelihood(mean, variance, targets)
    assert_allclose(likelihood, normal.logpdf(targets).sum(1).mean(), 1e-6)
    assert_allclose(metrics.gaussian_crps(mean, variance, targets), integrated_crps(*arrays), 1e-5)
    assert_allclose(metrics.gaussian_interval(mean, variance, 0.8), normal.interval(0.8), atol=1e-5)


@pytest.mark.parametrize("shared_variance", [False, True])
def test_mixture_measures_match_scipy(shared_variance):
    means, variances, targets = mixture(4)
    arrays = means, 4.0 if shared_variance else variances, targets
    density = stats.norm.pdf(targets, means, np.sqrt(arrays[1])).prod(-1).mean(0)
    assert_allclose(metrics.mixture_log_likelihood(*arrays), np.log(density).mean(), 1e-6)
    assert_allclose(metrics.mixture_crps(*arrays), integrated_crps(*arrays), 1e-5)


def test_a_far_target_does_not_underflow_the_mixture():
    expected = stats.norm.logpdf(100, 3, 2) - np.log(2)
    assert_allclose(metrics.mixture_log_likelihood([[1], [3]], 4, [100]), expected, 1e-6)


def test_mixture_crps_and_its_gradient_never_hold_all_pairs():
    means = jax.ShapeDtypeStruct((200, 500), jnp.float32)
    gradient = jax.jit(jax.grad(metrics.mixture_crps)).lower(means, 1.0, np.zeros(500))
    assert gradient.compile().memory_analysis().temp_size_in_bytes < 20 * 4 * means.size


def test_intervals_by_hand():
    lower, upper = [0, 0, 0, -np.inf], [1, 2, 3, np.inf]
    assert metrics.interval_coverage(lower, upper, [1, 0, 3.5, 9]) == 0.75
    assert metrics.interval_width(lower[:3], upper[:3]) == 2
    assert metrics.interval_width(lower, upper) == np.inf


def test_bootstrap_matches_scipy():
    sample = np.random.default_rng(0).exponential(size=200)
    ours = metrics.bootstrap(jax.random.key(0), jnp.mean, sample, resamples=5000, level=0.8)
    theirs = stats.bootstrap(
        [sample], np.mean, confidence_level=0.8, method="percentile", random_state=0
    )
    assert_allclose(ours, [sample.mean(), *theirs.confidence_interval], atol=0.007)


def test_bootstrap_pairs_rows_unless_told_not_to():
    def gap(a, b):
        return a.mean() - b.mean()

    sample, key = np.arange(100.0), jax.random.PRNGKey(0)
    assert_allclose(metrics.bootstrap(key, gap, sample, sample), 0, atol=1e-5)
    half = 1.96 * sample.std() * np.sqrt(2 / 100)
    assert_allclose(
        metrics.bootstrap(key, gap, sample, sample, paired=False), [0, -half, half], 0.1
    )


def test_bootstrap_of_a_measure_holds_one_resample_at_a_time():
    probs, labels = classified()
    run = jax.jit(lambda *arrays: metrics.bootstrap(jax.random.key(0), metrics.accuracy, *arrays))
    compiled = run.lower(probs, labels).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1000 * len(labels)
    estimate, *ends = compiled(probs, labels)
    assert_allclose(
        ends, stats.binom.interval(0.95, 300, float(estimate)) / np.float64(300), atol=0.01
    )
