import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from jaxdrop import calibration, metrics

LOGITS = np.array([[4.0, 0.0]] * 4)


def test_temperature_matches_scipy():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(500, 5))
    labels = np.argmax(3 * logits + rng.gumbel(size=logits.shape), -1)
    best = optimize.minimize_scalar(
        lambda t: -special.log_softmax(logits / t, -1)[range(500), labels].mean(), bounds=(0.1, 9)
    )
    temperature = calibration.fit_temperature(logits + 100, labels)
    assert_allclose(temperature, best.x, 1e-4)
    probs = calibration.apply_temperature(logits + 100, temperature)
    assert_allclose(probs, special.softmax(logits / best.x, -1), atol=1e-4)


def test_temperature_and_its_gradient_by_hand():
    # Three rows in four are right, so the fit has gap / T = log 3.
    fit = jax.value_and_grad(
        lambda gap: calibration.fit_temperature(gap / 4 * LOGITS, [0, 0, 0, 1])
    )
    assert_allclose(jax.jit(fit)(4.0), [3.641, 1 / np.log(3)], 1e-4)


def test_temperature_stays_positive_and_finite_without_a_minimum():
    assert calibration.fit_temperature(LOGITS, [1, 1, 1, 1]) == 1000
    assert calibration.fit_temperature(LOGITS, [0, 0, 0, 0]) == 0.001
    assert calibration.fit_temperature(0 * LOGITS, [0, 0, 0, 1]) == 1


def test_the_logarithm_of_probability_zero_is_a_valid_logit():
    logits = [[4, 0, -np.inf]] * 5
    assert_allclose(calibration.fit_temperature(logits, [0, 0, 0, 1, 2]), 3.641, 1e-4)
    assert_allclose(calibration.apply_temperature(logits, 4 / np.log(3))[0], [0.75, 0.25, 0], 1e-6)


def test_variance_scale_by_hand():
    assert calibration.fit_variance_scale([0, 1], [1, 4], [3, -1]) == (9 + 1) / 2
    assert calibration.fit_variance_scale([0, 1], [1, 4], [0, 1]) > 0


@pytest.mark.parametrize(
    ("rows", "alpha", "expected"),
    [
        (19, 0.1, 18),
        (19, 1 - 0.9, 18),
        (19, np.float32(0.1), 18),
        (19, 0.09999999, 19),
        (9, 0.1, 9),
        (8, 0.1, np.inf),
        (5, 0.1, np.inf),
        (5, 1 / 3, 4),
        (9, 0.7, 3),
        (9, np.float32(0.7), 3),
        (999_999, 0.05, 950_000),
    ],
)
def test_conformal_threshold_by_hand(rows, alpha, expected):
    assert calibration.conformal_threshold(np.arange(rows, 0, -1), coverage=1 - alpha) == expected


def test_conformal_rank_is_exact_for_every_whole_percentage():
    ranks = [
        calibration.conformal_threshold(range(1, 100), coverage=1 - p / 100) for p in range(1, 100)
    ]
    assert np.array(ranks).tolist() == list(range(99, 0, -1))


def test_sets_run_from_the_top_class_to_all_classes():
    probs = [0.2, 0.5, 0.3, 0.0]
    assert calibration.conformal_sets(probs, 0).tolist() == [False, True, False, False]
    on_the_edge = calibration.class_scores(probs, 2)
    assert calibration.conformal_sets(probs, on_the_edge).tolist() == [False, True, True, False]
    assert calibration.conformal_sets(probs, np.inf).all()


def test_too_few_rows_give_an_infinite_interval():
    threshold = calibration.conformal_threshold(range(1, 6), coverage=0.9)
    assert_allclose(calibration.conformal_intervals([3], 2, threshold), [[-np.inf], [np.inf]])


def test_a_target_whose_score_is_the_threshold_is_inside_its_interval():
    def covered(mean, variance, target):
        score = calibration.residual_scores(mean, variance, target)
        ends = calibration.conformal_intervals(mean, variance, score)
        return metrics.interval_coverage(*ends, target)

    arrays = np.random.default_rng(0).exponential(size=(3, 2000))
    assert (jax.jit(jax.vmap(covered))(*arrays) == 1).all()
    assert all(covered(*row) == 1 for row in arrays.T[:200])


# With 14 held-out rows at alpha 0.1, coverage is ⌈13.5⌉ / 15 whatever the model. The plain 90%
# quantile would give 13 / 15. Each simulation has a standard error of 0.0015.
TRIALS, HELD_OUT, COVERAGE = 2000, 14, 14 / 15


def test_sets_of_an_overconfident_model_keep_the_guarantee():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(TRIALS, 100, 6))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), -1)

    @jax.jit
    @jax.vmap
    def trial(probs, labels):
        scores = calibration.class_scores(probs[:HELD_OUT], labels[:HELD_OUT])
        return calibration.conformal_sets(
            probs, calibration.conformal_threshold(scores, coverage=0.9)
        )

    sets = np.asarray(trial(special.softmax(2 * logits, -1), labels))
    covered = np.take_along_axis(sets, labels[..., None], -1)[:, HELD_OUT:]
    assert covered.mean() == pytest.approx(COVERAGE, abs=0.006)


def test_intervals_of_a_misspecified_model_keep_the_guarantee():
    rng = np.random.default_rng(0)
    mean, variance = rng.exponential(size=(2, TRIALS, 100))
    targets = mean + 1 + rng.standard_t(2, mean.shape)

    @jax.jit
    @jax.vmap
    def trial(mean, variance, targets):
        scores = calibration.residual_scores(mean, variance, targets)[:HELD_OUT]
        threshold = calibration.conformal_threshold(scores, coverage=0.9)
        ends = calibration.conformal_intervals(mean[HELD_OUT:], variance[HELD_OUT:], threshold)
        return metrics.interval_coverage(*ends, targets[HELD_OUT:])

    assert np.mean(trial(mean, variance, targets)) == pytest.approx(COVERAGE, abs=0.006)


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_the_temperature_scales_with_the_logits_in_both_libraries(scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, 5))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), -1)

    def slope(t):
        return (special.softmax(logits / t, -1) * logits).sum() - logits[range(200), labels].sum()

    expected = scale * optimize.brentq(slope, 0.1, 10, xtol=1e-14)
    assert_allclose(calibration.fit_temperature(scale * logits, labels), expected, 1e-11)
    assert_allclose(jax.jit(calibration.fit_temperature)(scale * logits, labels), expected, 1e-5)
