"""Inputs that invite a plausible wrong number get the right one, or are refused."""

import gc
import tracemalloc
import weakref
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from measures import KEY, MEASURES, arguments, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxdrop as jd
from jaxdrop import acquisition, calibration, metrics

ARRAYS = arguments()
PROBS, LABELS, SCORES = ARRAYS["probs"], ARRAYS["labels"], ARRAYS["variance"]
IS_NOVEL = np.median(SCORES) < SCORES
ONE_HOT = np.eye(3)[LABELS]
TIMESTAMP = 1.7e9


@pytest.mark.parametrize(
    ("function", "arrays", "message"),
    [
        (calibration.fit_temperature, (PROBS, LABELS), "logits holds probabilities"),
        (calibration.apply_temperature, (PROBS.astype(jnp.bfloat16), 2.0), "holds probabilities"),
        (calibration.apply_temperature, (PROBS[:1], 2.0), "holds probabilities"),
        (calibration.apply_temperature, (ARRAYS["logits"], -1.0), "must be positive"),
        (calibration.apply_temperature, (ARRAYS["logits"], np.inf), "must be finite"),
        (calibration.conformal_intervals, (SCORES, 1.0, -1.0), "must be at least 0"),
        (metrics.nll, (PROBS, ONE_HOT), "one-hot"),
        (metrics.nll, (PROBS[0], ONE_HOT[0]), "one-hot"),
        (metrics.nll, (PROBS[:, :1], LABELS), "must be 0 or 1"),
        (metrics.nll, (1.0 * IS_NOVEL, PROBS[:, 0]), "must be 0 or 1"),
        (metrics.nll, (SCORES, IS_NOVEL), "apply a sigmoid"),
        (metrics.entropy, (PROBS[:, 0],), "two_classes"),
        (metrics.entropy, (PROBS / 2,), "two_classes"),
        (partial(calibration.apply_temperature, binary=True), (PROBS, 2.0), "holds probabilities"),
        (metrics.auroc, (IS_NOVEL, SCORES), "familiar holds two labels"),
        (metrics.auroc, (SCORES, 2.0 * IS_NOVEL - 1), "novel holds two labels"),
        (metrics.auroc, (1 * IS_NOVEL, 1 * IS_NOVEL), "holds two labels"),
        (metrics.fpr_at_recall, (1 * IS_NOVEL, SCORES[:, None]), "holds two labels"),
        (metrics.risk_coverage, (IS_NOVEL, SCORES), "swapped"),
    ],
)
def test_one_thing_given_for_another_is_refused_or_gives_nan_under_jit(function, arrays, message):
    with pytest.raises(ValueError, match=message):
        function(*arrays)
    assert np.isnan(quick_jit(function)(*arrays)).all()


@pytest.mark.parametrize(
    ("function", "arrays", "message"),
    [
        (calibration.apply_temperature, (SCORES, 2.0), "pass binary=True"),
        (calibration.fit_temperature, (SCORES, 0 * LABELS), "pass binary=True"),
        (calibration.fit_temperature, (ARRAYS["logits"], ONE_HOT), "if they are one-hot"),
        (metrics.auroc, (LABELS, PROBS), "shapes of labels and probabilities"),
    ],
)
def test_the_shape_of_another_thing_is_refused_even_under_jit(function, arrays, message):
    for call in function, jax.jit(function):
        with pytest.raises(ValueError, match=message):
            call(*arrays)


def test_true_logits_and_scores_that_resemble_something_else_are_accepted():
    assert_allclose(calibration.apply_temperature([[0.5, 0.505]], 1), [[0.49875, 0.50125]], 1e-6)
    assert metrics.auroc([0, 0, 0], [0.5, 1, 0]) == pytest.approx(5 / 6)
    assert metrics.auroc([0, 1, 0], [1, 1]) == pytest.approx(5 / 6)


@pytest.mark.parametrize("measure", MEASURES)
def test_a_masked_array_is_refused_in_every_place(measure):
    function, names = MEASURES[measure]
    for hidden in names.split():
        array = np.ma.array(ARRAYS[hidden])
        array[0] = np.ma.masked
        with pytest.raises(ValueError, match="masked array"):
            function(*((ARRAYS | {hidden: array})[name] for name in names.split()))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_narrow_numpy_arrays_give_the_float64_answer(dtype):
    for function, names in MEASURES.values():
        arrays = [ARRAYS[name] for name in names.split()]
        narrow = [a.astype(dtype) if a.dtype == float else a for a in arrays]
        wide = [a.astype(float) if a.dtype == dtype else a for a in narrow]
        for ours, expected in zip(
            *map(jax.tree.leaves, (function(*narrow), function(*wide))), strict=True
        ):
            assert_allclose(ours, expected, 1e-13, strict=True)


@pytest.mark.parametrize("measure", [m for m in MEASURES if "targets" in MEASURES[m][1]])
def test_a_large_offset_changes_nothing(measure):
    function, names = MEASURES[measure]
    moved = {name: a + TIMESTAMP * (name != "variance") for name, a in ARRAYS.items()}
    ours, expected = (function(*map(arrays.get, names.split())) for arrays in (moved, ARRAYS))
    assert_allclose(ours, expected, atol=1e-5)


def test_intervals_around_timestamps_cover_as_they_should():
    rng = np.random.default_rng(0)
    mean = TIMESTAMP + rng.normal(size=4000)
    targets = mean + rng.normal(size=4000)
    expected = np.mean(abs(targets - mean) <= stats.norm.ppf(0.95))
    ends = metrics.gaussian_interval(mean, 1.0)
    assert metrics.interval_coverage(*ends, targets) == expected
    assert metrics.interval_coverage(*ends, targets + 20) == 0
    threshold = calibration.conformal_threshold(calibration.residual_scores(mean, 1.0, targets))
    ends = calibration.conformal_intervals(mean, 1.0, threshold)
    assert metrics.interval_coverage(*ends, targets) == 3601 / 4000
    assert np.isnan(quick_jit(metrics.gaussian_interval)(mean, 1.0)).all()


def test_timestamps_beside_a_traced_argument_are_right_or_refused():
    mean, targets = TIMESTAMP + ARRAYS["mean"], TIMESTAMP + ARRAYS["targets"]
    likelihood = quick_jit(lambda v: metrics.gaussian_log_likelihood(mean, v, targets))(4.0)
    assert_allclose(likelihood, stats.norm.logpdf(targets, mean, 2).mean(), 1e-6)
    with pytest.raises(ValueError, match="subtract their offset"):
        jax.jit(lambda mean: metrics.gaussian_crps(mean, 1.0, targets))(mean)


def test_large_integers_are_right_or_refused():
    big = 3_000_000_000
    assert calibration.fit_variance_scale([big], 1, [big + 3]) == 9
    assert metrics.auroc([big, big + 2], [big + 1]) == 0.5
    with pytest.raises(ValueError, match="hold exactly"):
        metrics.auroc([2**60], [2**60 + 1])
    assert np.isnan(quick_jit(metrics.auroc)(np.int32([2**30]), np.int32([2**30 + 1])))


@pytest.mark.parametrize("statistic", [np.mean, jnp.mean])
@pytest.mark.parametrize("offset", [TIMESTAMP, 3_000_000_000])
def test_the_bootstrap_keeps_all_digits(statistic, offset):
    run = partial(metrics.bootstrap, KEY, resamples=50)
    expected = run(np.mean, LABELS)
    assert_allclose(np.array(run(statistic, LABELS + offset)) - offset, expected, atol=1e-5)


@pytest.mark.parametrize("traced", [False, True])
def test_the_bootstrap_is_never_stale_and_keeps_no_statistic_alive(traced):
    factor = [1.0]

    def statistic(values):
        return factor[0] * values.mean()

    def run(statistic):
        call = partial(metrics.bootstrap, KEY, statistic, resamples=20)
        return np.array((quick_jit(call) if traced else call)(SCORES))

    before, factor[0] = run(statistic), 7.0
    assert_allclose(run(statistic), 7 * before, 1e-5)
    reference = weakref.ref(statistic)
    del statistic
    gc.collect()
    assert reference() is None


def test_new_statistics_and_row_counts_compile_nothing(caplog):
    metrics.bootstrap(KEY, np.mean, SCORES, resamples=2)
    with jax.log_compiles():
        for rows in range(9, 13):
            metrics.bootstrap(KEY, lambda values: values.mean(), SCORES[:rows], resamples=2)
        assert "Compiling" not in caplog.text
        jax.jit(lambda values: values.mean())(SCORES)
        assert "Compiling" in caplog.text


@pytest.mark.parametrize("library", ["numpy", "jax", "jit"])
def test_conformal_sets_of_a_very_confident_model_rank_on_the_probability(library):
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(2000, 7))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), -1)
    probs = special.softmax(30 * logits, -1)

    def sets(probs):
        scores = calibration.class_scores(probs[:999], labels[:999])
        threshold = calibration.conformal_threshold(scores, coverage=0.95)
        return calibration.conformal_sets(probs, threshold)

    least = np.sort(probs[range(999), labels[:999]])[49]
    assert 1 - least == 1
    call = quick_jit(sets) if library == "jit" else sets
    assert_array_equal(call(probs if library == "numpy" else jnp.asarray(probs)), probs >= least)


def test_a_threshold_on_one_minus_p_keeps_its_meaning():
    probs = np.array([0.7 - 4e-8, 0.3, 4e-8, 0])
    thresholds = [0, 0.7, np.float32(1 - 4e-8), 1]
    for call in calibration.conformal_sets, quick_jit(calibration.conformal_sets):
        assert [call(probs, threshold).sum() for threshold in thresholds] == [1, 2, 3, 4]


def test_a_label_of_probability_zero_gives_a_threshold_that_holds_every_class():
    threshold = calibration.conformal_threshold(calibration.class_scores([[1, 0]] * 9, [1] * 9))
    for call in calibration.conformal_sets, quick_jit(calibration.conformal_sets):
        assert call(np.array([1.0, 0]), threshold).all()


def test_a_classifier_that_holds_one_minus_p_predicts_the_same_sets():
    saved = jd.load(Path(__file__).parents[1] / "files" / "version-1-sets.jaxdrop")
    assert saved["classifier"].conformal_scores_.min() >= 0
    assert len({sets.sum() for sets in saved["sets"].values()}) == 3
    for coverage, sets in saved["sets"].items():
        assert_array_equal(saved["classifier"].predict_set(saved["x"], coverage), sets)


def test_a_large_float32_pool_is_not_copied():
    pool = np.full((50, 4000, 10), 0.1, np.float32)
    tracemalloc.start()
    acquisition.bald(pool, 10), metrics.variation_ratio(pool), metrics.margin(pool[:10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pool.nbytes / 2
