"""Binary and multi-label predictions, and calibration for each class and for regression."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn import metrics as sk

from jaxdrop import acquisition, calibration, metrics

RNG = np.random.default_rng(0)
LOGITS = 3 * RNG.normal(size=(200, 4))
PROBS, LABELS = special.expit(LOGITS), RNG.logistic(size=LOGITS.shape) < LOGITS / 2


def binned_gap(probability, happened, bins=15):
    own = np.ceil(probability * bins)
    return sum(abs((probability - happened)[own == b].sum()) for b in set(own)) / len(own)


@pytest.mark.parametrize(
    ("probs", "labels"),
    [
        (PROBS[:, 0], LABELS[:, 0]),
        (PROBS[:, :1], 1 * LABELS[:, 0]),
        (PROBS[:, 0], LABELS[:, :1]),
        (PROBS[:, :1], 1.0 * LABELS[:, :1]),
        (PROBS, LABELS),
        (PROBS[:4], LABELS[:4]),
    ],
)
def test_each_binary_label_counts_as_a_row(probs, labels):
    p, y = probs.ravel(), labels.ravel()
    assert_allclose(metrics.accuracy(probs, labels), sk.accuracy_score(y, p > 0.5))
    assert_allclose(metrics.nll(probs, labels), sk.log_loss(y, p))
    assert_allclose(metrics.brier(probs, labels), sk.brier_score_loss(y, p))
    assert_allclose(metrics.ece(probs, labels, positive_class=1), binned_gap(p, y))
    assert_allclose(metrics.ece(probs, labels), binned_gap(np.maximum(p, 1 - p), (p > 0.5) == y))


def test_binary_rows_that_happen_to_sum_to_one_are_accepted():
    assert metrics.accuracy([0.1, 0.2, 0.3, 0.4], [0, 0, 1, 1]) == 0.5
    assert metrics.accuracy([0.2, 0.8], [0, 1]) == 1
    assert metrics.accuracy(np.full((4, 1), 0.25), [0, 0, 0, 1]) == 0.75


def test_one_hot_labels_are_refused_beside_padding_too():
    probs, labels = [[0.2, 0.8], [0.6, 0.4], [9, 9]], [[0, 1], [1, 0], [1, 1]]
    with pytest.raises(ValueError, match="one-hot"):
        metrics.brier(probs, labels, where=[True, True, False])


def test_scores_without_labels_take_one_column_or_two_classes():
    expected = stats.bernoulli(PROBS).entropy()
    assert_allclose(metrics.entropy(metrics.two_classes(PROBS)), expected)
    assert_allclose(metrics.entropy(PROBS[:, :1]), expected[:, 0])
    information = stats.bernoulli(PROBS.mean(0)).entropy() - expected.mean(0)
    assert_allclose(metrics.mutual_information(PROBS[..., None]), information)
    assert acquisition.bald(PROBS[..., None], 1).indices == information.argmax()


def test_classwise_error_averages_over_classes_or_over_labels():
    probs, labels = special.softmax(LOGITS, -1), (LOGITS + RNG.normal(size=(200, 4))).argmax(-1)
    each = [binned_gap(probs[:, c], labels == c) for c in range(4)]
    assert_allclose(metrics.classwise_ece(probs, labels), np.mean(each))
    assert_allclose(metrics.ece(probs, labels, positive_class=2), each[2])
    real = np.arange(200)[:, None] < np.array([200, 50, 0, 120])
    each = [binned_gap(PROBS[real[:, c], c], LABELS[real[:, c], c]) for c in (0, 1, 3)]
    assert_allclose(metrics.classwise_ece(PROBS, LABELS, where=real), np.mean(each))


@pytest.mark.parametrize("columns", [1, 4])
def test_the_temperature_of_binary_logits_matches_scipy(columns):
    logits, labels = LOGITS[:, :columns], LABELS[:, :columns]
    signed = np.where(labels, logits, -logits)
    best = optimize.minimize_scalar(lambda t: -special.log_expit(signed / t).sum(), bounds=(0.1, 9))
    binary = columns > 1
    assert_allclose(
        calibration.fit_temperature(logits, labels.squeeze(), binary=binary), best.x, 1e-4
    )
    probs = calibration.apply_temperature(logits, 2, binary=binary)
    assert_allclose(probs, special.expit(logits / 2), strict=True)


def test_an_infinite_binary_logit_is_a_sure_label():
    assert calibration.apply_temperature([np.inf, -np.inf], 2, binary=True).tolist() == [1, 0]


def test_a_tie_with_the_threshold_is_in_a_binary_set_even_after_rounding_to_float32():
    for p in np.float32(np.linspace(0.501, 0.999, 5)), np.float32(np.linspace(0.01, 0.49, 20)):
        probs = jax.device_put(p[:, None])
        scores = np.asarray(calibration.class_scores(probs, np.zeros(len(p), int)))
        sets = calibration.conformal_sets(probs, scores, groups=range(len(p)))
        assert np.asarray(sets)[:, 0].all()


def test_each_rows_worst_label_gives_sets_that_cover_all_its_labels():
    scores = calibration.class_scores(PROBS, LABELS).max(-1)
    threshold = calibration.conformal_threshold(scores)
    sets = calibration.conformal_sets(metrics.two_classes(PROBS), threshold)
    assert np.where(LABELS, sets[..., 1], sets[..., 0]).all(-1).sum() == 181


def test_regression_reliability_counts_the_targets_in_each_interval():
    mean, variance, targets = LOGITS, PROBS + 1, LOGITS + RNG.normal(0.5, 2, LOGITS.shape)
    stated, normal = np.linspace(0, 1, 100)[:, None, None], stats.norm(mean, variance**0.5)
    lower, upper = normal.interval(stated)
    central = ((lower <= targets) & (targets <= upper)).mean((1, 2))
    assert_allclose(metrics.regression_reliability(mean, variance, targets).observed, central)
    below = metrics.regression_reliability(mean, variance, targets, central=False).observed
    assert_array_equal(below, (targets <= normal.ppf(stated)).mean((1, 2)))
    error = metrics.regression_calibration_error(mean, variance, targets)
    assert_allclose(error, abs(central - stated.ravel()).mean())


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_matches_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    is_novel = rng.uniform(size=60) < 0.3
    scores = rng.integers(6, size=60) + is_novel
    expected = sk.average_precision_score(is_novel, scores)
    assert_allclose(metrics.average_precision(scores[~is_novel], scores[is_novel]), expected)


def test_a_softmax_of_multi_label_logits_is_refused_but_a_constant_baseline_is_not():
    softmax, real = calibration.apply_temperature(LOGITS, 2), np.arange(200) < 150
    with pytest.raises(ValueError, match=r"softmax.*binary=True"):
        metrics.nll(np.where(real[:, None], softmax, np.nan), LABELS, where=real)
    with pytest.raises(ValueError, match="binary=True"):
        calibration.fit_temperature(LOGITS, LABELS)
    for probs in np.tile([0.1, 0.2, 0.3, 0.4], (200, 1)), 0.25 + LOGITS / 10_000:
        expected = sk.log_loss(LABELS[real].ravel(), probs[real].ravel())
        assert_allclose(metrics.nll(probs, LABELS, where=real), expected)
