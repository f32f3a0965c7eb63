"""What all the functions share: their transformations, their errors and their imports."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from measures import quick_jit
from numpy.testing import assert_allclose

from jaxdrop import acquisition, calibration, metrics

KEY = jax.random.key(0)
PROBS, LABELS = np.array([[1, 0, 0], [0.2, 0.8, 0], [0.3, 0.1, 0.6]]), np.array([1, 1, 2])
MEMBERS = np.stack([PROBS, PROBS[[0, 2, 1]]])
LOGITS = np.array([[2, 0, -np.inf], [0, 3, 1], [1, 0, 4]])
X, Y = np.array([0.5, 3, 1]), np.array([1, 3, 2.0])


def threshold(scores, coverage):
    return calibration.conformal_threshold(scores, coverage=coverage)


def power_bald(member_probs, size):
    return acquisition.power_bald(KEY, member_probs, size)


# The first argument of each is a float array, which is traced. The others stay concrete.
SMOOTH = [
    (metrics.entropy, PROBS),
    (metrics.margin, PROBS),
    (metrics.expected_entropy, MEMBERS),
    (metrics.mutual_information, MEMBERS),
    (metrics.nll, PROBS, LABELS),
    (metrics.brier, PROBS, LABELS),
    (metrics.ece, PROBS, LABELS, 2, "mass"),
    (metrics.gaussian_log_likelihood, X, 2.0, Y),
    (metrics.classwise_ece, PROBS, LABELS),
    (metrics.gaussian_crps, X, 2.0, Y),
    (metrics.rmse, X, Y),
    (metrics.gaussian_mutual_information, PROBS, X),
    (metrics.mixture_log_likelihood, PROBS, 2.0, Y),
    (metrics.mixture_crps, PROBS, 2.0, Y),
    (metrics.interval_width, X, Y),
    (calibration.fit_temperature, LOGITS, LABELS),
    (calibration.apply_temperature, LOGITS, 2.0),
    (calibration.fit_variance_scale, X, 2.0, Y),
    (threshold, X, 0.5),
    (calibration.adaptive_scores, PROBS, LABELS),
]
STEPPED = [
    (metrics.variation_ratio, MEMBERS),
    (metrics.accuracy, PROBS, LABELS),
    (metrics.aurc, PROBS, LABELS),
    (metrics.auroc, X, Y),
    (metrics.average_precision, X, Y),
    (metrics.regression_calibration_error, X, 2.0, Y),
    (metrics.fpr_at_recall, X, Y),
    (calibration.group_thresholds, X, LABELS, 3),
    (calibration.adaptive_sets, PROBS, 0.95),
    (acquisition.bald, MEMBERS, 2),
    (power_bald, MEMBERS, 2),
    (acquisition.gaussian_bald, PROBS, 2.0, 2),
]


def name(case):
    return case[0].__name__


@pytest.mark.parametrize("case", SMOOTH + STEPPED, ids=name)
def test_jit_and_vmap_agree_with_a_plain_call_and_gradients_are_finite(case):
    function, first, *rest = case

    def traced(array):
        gradient = jax.grad(lambda a: jnp.square(function(a, *rest)).sum())
        return function(array, *rest), gradient(array) if name(case) in map(name, SMOOTH) else 0

    values, gradients = quick_jit(jax.vmap(traced))(np.stack([first, first]))
    second = jax.tree.map(lambda value: np.asarray(value)[1], values)
    assert_allclose(second, function(first.tolist(), *rest), atol=1e-5)
    assert np.isfinite(gradients).all()


BAD = [
    (metrics.entropy, [[2.0, -1.0]], r"probs must be probabilities.*softmax.*probs\[1\] is -1"),
    (metrics.nll, [[[2.0, 1.0]], [0]], r"row sum of probs must be 1.*softmax.* is 3"),
    (metrics.margin, [[np.nan, 1]], r"probs must be finite.*nan"),
    (metrics.entropy, [[]], r"probs must not be empty.*\(0,\)"),
    (metrics.entropy, [[[1], [0.5, 0.5]]], "probs must be a rectangular array"),
    (metrics.entropy, [["a"]], "probs must hold real numbers"),
    (metrics.mutual_information, [[0.5, 0.5]], r"member_probs must have axes for members.*\(2,\)"),
    (metrics.accuracy, [PROBS, [0, 1, 3]], r"labels must be .* 0 to 2.*labels\[2\] is 3"),
    (metrics.brier, [PROBS, [0, -1, 1]], r"labels\[1\] is -1"),
    (metrics.nll, [PROBS, [0.0, 1.0, 1.0]], "labels must hold integer"),
    (jax.jit(metrics.nll), [PROBS, LABELS[:, None]], r"labels must have shape \(3,\).*\(3, 1\)"),
    (metrics.ece, [PROBS, LABELS, 0], "bins must be .* got 0"),
    (metrics.ece, [PROBS, LABELS, 5, "equal"], "binning must be .* got 'equal'"),
    (metrics.aurc, [PROBS, LABELS, [1, 2]], r"uncertainty must have shape \(3,\)"),
    (metrics.risk_coverage, [X, [0, 1]], r"losses must have shape \(3,\)"),
    (metrics.auroc, [X, []], "novel must not be empty"),
    (metrics.fpr_at_recall, [X, Y, 95], r"recall must be a number in \(0, 1\], got 95"),
    (metrics.gaussian_crps, [X, [1, 0, 1], Y], r"variance must be positive.*variance\[1\] is 0"),
    (metrics.gaussian_crps, [X, Y[:, None], Y], r"variance must broadcast.*\(3, 1\)"),
    (metrics.gaussian_log_likelihood, [X, 1, Y[:, None]], r"targets must have shape \(3,\)"),
    (metrics.mixture_crps, [X, 1, Y], r"targets must have shape \(\)"),
    (metrics.interval_width, [Y, X], r"upper must be at least lower.*upper\[0\] is 0.5"),
    (metrics.bootstrap, [KEY, metrics.auroc, X, Y[:2]], "same number of rows unless paired=False"),
    (metrics.bootstrap, [KEY, metrics.nll, PROBS + 1, LABELS], "row sum of probs"),
    (metrics.bootstrap, [KEY, jnp.mean, [1, np.nan]], r"arrays\[0\] must be a number"),
    (metrics.bootstrap, [KEY, jnp.mean], "one or more arrays"),
    (partial(metrics.bootstrap, resamples=1), [KEY, jnp.mean, X], "resamples .* got 1"),
    (calibration.fit_temperature, [[[np.inf, 0]], [0]], "logits must be finite.* is inf"),
    (calibration.apply_temperature, [LOGITS, 0], "temperature must be positive.* is 0"),
    (calibration.apply_temperature, [LOGITS, X], r"temperature must have shape \(\)"),
    (threshold, [X, 1], r"coverage must be a number in \(0, 1\), got 1"),
    (threshold, [X, np.nan], "coverage .* got nan"),
    (jax.jit(threshold), [X, 0.1], "coverage must be static"),
    (threshold, [PROBS, 0.1], r"scores must have one score.*\(3, 3\)"),
    (calibration.conformal_sets, [PROBS, np.nan], "threshold must be a number"),
    (calibration.conformal_intervals, [X, 1, -1], "threshold must be at least 0.* is -1"),
    (calibration.conformal_intervals, [X, 1, Y], r"one number for each group.*\(3,\) without"),
    (calibration.conformal_sets, [PROBS, [0, 0]], r"one for each of the 3 classes.*groups="),
    (partial(calibration.conformal_sets, groups=LABELS), [PROBS, 0], r"shape \(\) with groups"),
    (calibration.adaptive_sets, [PROBS, -0.3], "threshold must be at least 0.* is -0.3"),
    (partial(calibration.adaptive_sets, key=0), [PROBS, 0.3], "key must be a random key"),
    (calibration.group_thresholds, [X, LABELS, 2], r"groups must be from 0 to 1.*\[2\] is 2"),
    (calibration.group_thresholds, [X, Y, 4], "groups must hold integers"),
    (calibration.group_thresholds, [X, [0, 1], 2], r"groups must have the rows' shape \(3,\)"),
    (calibration.asymmetric_intervals, [X, 1, 2, -2], "upper must be at least lower"),
    (acquisition.bald, [MEMBERS, 4], "size must be at most the pool's 3 rows, got 4"),
    (acquisition.bald, [PROBS, 1], r"member_probs must have shape.*\(3, 3\)"),
    (acquisition.epig, [MEMBERS, MEMBERS[:1], 1], "target_probs must come from the same 2 members"),
    (acquisition.epig, [MEMBERS, MEMBERS + 1, 1], "row sum of target_probs"),
    (acquisition.epig, [MEMBERS[:, None], MEMBERS, 1], "`pooled_scores` of `epig_scores`"),
    (acquisition.top_batch, [PROBS, 1], r"one score for each row.*\(3, 3\).*pooled_scores"),
    (acquisition.pooled_scores, [PROBS, "min"], "pooling must be .* got 'min'"),
    (acquisition.power_batch, [KEY, -X, 1], r"scores must be at least 0.*\[0\] is -0.5"),
    (acquisition.power_batch, [KEY, X, 1, -1], "power must be at least 0"),
    (acquisition.power_batch, [jax.random.split(KEY), X, 1], "key must be one random key"),
    (acquisition.gaussian_bald, [X, 1, 1], "member_mean must have axes for members and rows"),
    (partial(metrics.ece, positive_class=3), [PROBS, LABELS], "positive_class must be at most 2"),
    (metrics.regression_reliability, [X, 1, Y, 2], "levels must be .* at least 3, got 2"),
    (acquisition.batch_bald, [KEY, MEMBERS, 2, 0], "configurations .* got 0"),
]


@pytest.mark.parametrize(("function", "arguments", "message"), BAD, ids=[bad[2] for bad in BAD])
def test_bad_input_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_bad_label_that_jit_hides_gives_a_nan_loss(label):
    assert np.isnan(jax.jit(metrics.nll)(PROBS, np.array([0, 1, label])))


def test_narrow_types_are_widened():
    arrays = np.full((2, 300), 1 / 300).astype(jnp.bfloat16), np.array([0, 100], np.int8)
    losses = metrics.nll(*arrays), jax.jit(metrics.nll)(*arrays)
    assert [loss.dtype for loss in losses] == [np.float64, np.float32]
    assert_allclose(losses, -np.log(float(arrays[0][0, 0])), 1e-6)


def test_traced_float64_is_kept_when_it_is_enabled():
    with jax.enable_x64():
        temperature = jax.jit(calibration.fit_temperature)([[4, 0]] * 4, [0, 0, 0, 1])
        assert_allclose(temperature, 4 / np.log(3), 1e-12)


def test_plain_calls_compile_nothing_and_return_the_library_of_their_input(caplog):
    with jax.log_compiles():
        for function, first, *rest in SMOOTH + STEPPED:
            from_numpy = jax.tree.leaves(function(first, *rest))
            assert all(isinstance(part, np.ndarray | np.generic) for part in from_numpy)
            arrays = [jax.device_put(a) if isinstance(a, np.ndarray) else a for a in (first, *rest)]
            assert all(isinstance(part, jax.Array) for part in jax.tree.leaves(function(*arrays)))
        assert "Compiling" not in caplog.text
        jax.jit(lambda probs: metrics.entropy(probs))(PROBS)
        assert "Compiling" in caplog.text


def test_importing_loads_no_heavy_library():
    code = (
        "import sys; from jaxdrop import acquisition, calibration, metrics;"
        "print({'sklearn', 'scipy.stats', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
