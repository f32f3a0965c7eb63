"""Thresholds for groups, adaptive sets and asymmetric intervals, and their guarantees."""

import math

import jax
import numpy as np
import pytest
from measures import KEY, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxdrop import calibration


def draw_labels(rng, probs):
    return (rng.uniform(size=(*probs.shape[:-1], 1)) > probs.cumsum(-1)[..., :-1]).sum(-1)


def holds(sets, labels):
    return np.take_along_axis(np.asarray(sets), labels[..., None], -1)[..., 0]


def test_each_group_gets_the_order_statistic_of_its_own_rows():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([0, 2, 3, 4], [30, 8, 9, 19]))
    scores = rng.integers(20, size=len(groups)) / 4
    own = [[*sorted(scores[groups == group]), np.inf] for group in range(6)]
    expected = [each[math.ceil(9 * len(each) / 10) - 1] for each in own]
    assert np.isinf(expected).tolist() == [False, True, True, False, False, True]
    assert calibration.group_thresholds(scores, groups, 6).tolist() == expected


def test_sets_take_a_threshold_for_each_class_or_for_each_group():
    probs, thresholds = [[0.5, 0.3, 0.2]] * 3, [-0.9, -0.4, np.inf]
    assert calibration.conformal_sets(probs, thresholds).tolist() == [[True, False, True]] * 3
    sets = calibration.conformal_sets(probs, thresholds, groups=[2, 0, 2])
    assert sets.sum(-1).tolist() == [3, 1, 3]
    assert calibration.adaptive_sets(probs, [0, 0.7, 1]).tolist() == [[True, False, True]] * 3
    assert calibration.adaptive_sets(probs, [0.9, 0], groups=[0, 1, 1]).sum() == 2 + 1 + 1


def test_intervals_take_a_threshold_for_each_group_of_rows_with_several_outputs():
    ends = calibration.conformal_intervals(np.zeros((2, 2)), 4, [1, 3], groups=[True, False])
    assert_allclose(ends[1], [[6, 6], [2, 2]])
    ends = calibration.asymmetric_intervals([0, 0], 4, [1, -np.inf], [2, -1], groups=[0, 1])
    assert_allclose(ends, [[2, -np.inf], [4, -2]])


def test_a_bad_traced_threshold_of_one_class_empties_the_set():
    sets = quick_jit(calibration.conformal_sets)(np.array([0.6, 0.4]), np.array([-0.1, np.nan]))
    assert not sets.any()


def test_adaptive_scores_add_up_the_likelier_classes_and_a_uniform_share_of_the_label():
    rng = np.random.default_rng(0)
    probs, labels = rng.dirichlet(np.ones(5), 500), rng.integers(5, size=500)
    own = probs[range(500), labels]
    ahead = (probs * (probs > own[:, None])).sum(-1)
    assert_allclose(calibration.adaptive_scores(probs, labels), ahead + own)
    shares = (calibration.adaptive_scores(probs, labels, key=KEY) - ahead) / own
    assert stats.kstest(shares, "uniform").pvalue > 0.01


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("library", [np.asarray, jax.device_put])
def test_an_adaptive_set_holds_the_labels_whose_scores_are_within_the_threshold(key, library):
    rng = np.random.default_rng(0)
    probs = library(rng.multinomial(8, np.ones(4) / 4, 300) / 8)  # Many classes tie.
    labels = rng.integers(4, size=300)
    scores = np.asarray(calibration.adaptive_scores(probs, labels, key=key))
    is_top = holds(probs, labels) == np.max(np.asarray(probs), -1)
    for threshold in scores[:10]:
        sets = calibration.adaptive_sets(probs, threshold, key=key)
        assert_array_equal(holds(sets, labels), (scores <= threshold) | is_top)


def test_a_target_whose_signed_score_is_both_thresholds_is_inside_its_interval():
    mean, variance, targets = np.random.default_rng(0).exponential(size=(3, 2000))
    scores = calibration.signed_scores(mean, variance, targets)
    ends = calibration.asymmetric_intervals(mean, variance, scores, scores, groups=range(2000))
    assert ((ends[0] <= targets) & (targets <= ends[1])).all()


# Each simulation repeats the whole method, because the guarantee is an average over held-out sets.
TRIALS = 300


@pytest.mark.slow
def test_thresholds_for_each_class_cover_a_rare_class_that_one_threshold_misses():
    rng = np.random.default_rng(0)
    probs = special.softmax(rng.normal(size=(TRIALS, 700, 3)) + np.array([2, 1.5, -1]), -1)
    labels, marginal, classwise = draw_labels(rng, probs), [], []
    for p, y in zip(probs, labels, strict=True):
        scores = calibration.class_scores(p[:500], y[:500])
        marginal += [calibration.conformal_sets(p[500:], calibration.conformal_threshold(scores))]
        thresholds = calibration.group_thresholds(scores, y[:500], 3)
        classwise += [calibration.conformal_sets(p[500:], thresholds)]
    new = labels[:, 500:]
    assert holds(marginal, new).mean() == pytest.approx(0.9, abs=0.01)
    assert holds(marginal, new)[new == 2].mean() < 0.5
    assert all(0.895 < holds(classwise, new)[new == label].mean() < 0.935 for label in range(3))


@pytest.mark.slow
def test_thresholds_for_each_group_cover_a_noisy_group_that_one_threshold_misses():
    rng = np.random.default_rng(0)
    groups = np.arange(295) % 5 == 0  # The first 95 rows hold 19 noisy ones and 76 others.
    targets, marginal, grouped = rng.normal(size=(TRIALS, 295)) * np.where(groups, 5, 1), [], []
    for y in targets:
        scores = calibration.residual_scores(np.zeros(95), 1, y[:95])
        threshold = calibration.conformal_threshold(scores)
        marginal += [calibration.conformal_intervals(np.zeros(200), 1, threshold)[1]]
        thresholds = calibration.group_thresholds(scores, groups[:95], 2)
        ends = calibration.conformal_intervals(np.zeros(200), 1, thresholds, groups=groups[95:])
        grouped += [ends[1]]
    errors, noisy = abs(targets[:, 95:]), groups[95:]
    assert (errors <= marginal)[:, noisy].mean() < 0.6
    assert (errors <= grouped)[:, noisy].mean() == pytest.approx(18 / 20, abs=0.015)
    assert (errors <= grouped)[:, ~noisy].mean() == pytest.approx(70 / 77, abs=0.008)


@pytest.mark.parametrize("is_random", [False, True])
@pytest.mark.slow
def test_adaptive_sets_of_a_wrong_model_keep_the_guarantee(is_random):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2 * TRIALS, 64, 8))
    labels, sets = draw_labels(rng, special.softmax(logits / 2, -1)), []
    keys = iter(jax.random.split(KEY, 4 * TRIALS) if is_random else [])
    for probs, y in zip(special.softmax(logits, -1), labels, strict=True):
        scores = calibration.adaptive_scores(probs[:14], y[:14], key=next(keys, None))
        threshold = calibration.conformal_threshold(scores, coverage=0.7)
        sets += [calibration.adaptive_sets(probs[14:], threshold, key=next(keys, None))]
    assert holds(sets, labels[:, 14:]).mean() == pytest.approx(11 / 15, abs=0.015)


def test_adaptive_sets_cover_the_hard_rows_that_the_smallest_sets_miss():
    rng = np.random.default_rng(0)
    is_hard = np.arange(8000) % 4 == 0
    probs = special.softmax(rng.normal(size=(8000, 10)) * np.where(is_hard, 1, 6)[:, None], -1)
    labels, (first, second) = draw_labels(rng, probs), jax.random.split(KEY)
    held_out, new, hard = (probs[:4000], labels[:4000]), probs[4000:], is_hard[4000:]
    threshold = calibration.conformal_threshold(calibration.class_scores(*held_out))
    assert holds(calibration.conformal_sets(new, threshold), labels[4000:])[hard].mean() < 0.8
    threshold = calibration.conformal_threshold(calibration.adaptive_scores(*held_out, key=first))
    sets = calibration.adaptive_sets(new, threshold, key=second)
    assert holds(sets, labels[4000:])[hard].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_asymmetric_intervals_miss_equally_on_both_sides_where_symmetric_ones_do_not():
    rng = np.random.default_rng(0)
    mean, variance = rng.exponential(size=(2, 239))
    targets = mean + variance**0.5 * (rng.exponential(size=(TRIALS, 239)) - 1)
    symmetric, asymmetric = [], []
    for y in targets:
        scores = calibration.signed_scores(mean[:39], variance[:39], y[:39])
        sides = calibration.asymmetric_thresholds(scores)
        asymmetric += [calibration.asymmetric_intervals(mean[39:], variance[39:], *sides)]
        threshold = calibration.conformal_threshold(abs(scores))
        symmetric += [calibration.conformal_intervals(mean[39:], variance[39:], threshold)]

    def misses(intervals):
        lower, upper = np.swapaxes(intervals, 0, 1)
        return (targets[:, 39:] < lower).mean(), (targets[:, 39:] > upper).mean()

    assert_allclose(misses(asymmetric), 2 / 40, atol=0.007)
    assert misses(symmetric)[1] > 0.075


def test_two_one_sided_thresholds_give_each_group_an_asymmetric_interval():
    rng = np.random.default_rng(0)
    sites = rng.integers(2, size=40_000)
    targets = rng.exponential(size=sites.size) * np.array([1, -3])[sites]
    below, above = (
        calibration.group_thresholds(each, sites, 2, coverage=0.95) for each in (-targets, targets)
    )
    ends = calibration.asymmetric_intervals([0, 0], 1, -below, above, groups=[0, 1])
    low, high = -np.log([0.95, 0.05])
    np.testing.assert_allclose(ends, [[low, -3 * high], [high, -3 * low]], 0.1)
