"""Padding counts for nothing, and a bad value in a real row never gives a plausible number."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from measures import (
    FOR_EACH_ROW,
    KEY,
    MEASURES,
    PICKS,
    ROWS,
    SUMMARIES,
    arguments,
    quick_jit,
    select,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxdrop import acquisition, calibration, metrics

REAL = np.arange(ROWS) % 3 > 0
JUNK = [np.nan, np.inf, -np.inf, -100.0]
BAD = {
    "labels": [-100, -1, 3],
    "groups": [-1, 3],
    "binary_probs": [np.nan, 1.5, -0.5],
    "binary_labels": [np.nan, 0.5, -1],
    "probs": [np.nan, 0.5, [1.5, -0.5, 0]],
    "member_probs": [np.nan, 0.5, [1.5, -0.5, 0]],
    "logits": [np.nan, np.inf, -np.inf],
    "variance": [np.nan, -1, 0],
    "upper": [np.nan, -5],
    "lower": [np.nan],
}


def with_value(name, array, rows, value):
    array = array.copy()
    array[(slice(None), rows) if name.startswith("member") else rows] = value
    return array


def padded(name, array, real):
    for place, row in enumerate(np.flatnonzero(~real)):
        array = with_value(name, array, row, -100 if array.dtype == int else JUNK[place % 4])
    return array


def inputs(measure, real=REAL, seed=0):
    arrays = arguments(seed)
    return {name: padded(name, arrays[name], real) for name in MEASURES[measure][1].split()}


def assert_equals_the_selected_rows(measure, result, arrays, real, tolerance):
    expected = MEASURES[measure][0](*(select(name, a, real) for name, a in arrays.items()))
    for ours, theirs in zip(*map(jax.tree.leaves, (result, expected)), strict=True):
        ours = np.asarray(ours)[real] if measure in FOR_EACH_ROW else ours
        assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False)


@functools.cache
def compiled(measure):
    """Return a function that gives the measure and its gradient, with everything traced."""

    def run(arrays, real):
        def total(*arrays):
            result = MEASURES[measure][0](*arrays, where=real)
            parts = [part.astype(float) for part in jax.tree.leaves(result)]
            return sum(jnp.nansum(part) for part in parts), result

        if measure in ("bootstrap", "batch_bald"):
            return (), total(*arrays)[1]
        floats = [i for i, array in enumerate(arrays) if array.dtype.kind == "f"]
        return jax.grad(total, floats, has_aux=True)(*arrays)

    return quick_jit(run)


def test_the_table_holds_every_public_function():
    modules = metrics, calibration, acquisition
    public = {n for m in modules for n in m.__all__ if not inspect.isclass(getattr(m, n))}
    assert public == {name.removeprefix("binary ") for name in MEASURES}


@pytest.mark.parametrize("measure", MEASURES)
def test_where_gives_the_measure_of_the_selected_rows(measure):
    for seed in range(4):
        real = np.random.default_rng(seed).permutation(ROWS) < (3, 6, 9, 12)[seed]
        arrays = inputs(measure, real, seed)
        result = MEASURES[measure][0](*arrays.values(), where=real)
        assert_equals_the_selected_rows(measure, result, arrays, real, 1e-12)
        gradients, result = compiled(measure)([*arrays.values()], real)
        assert_equals_the_selected_rows(measure, result, arrays, real, 1e-4)
        floats = [name for name in arrays if arrays[name].dtype == float]
        for name, gradient in zip(floats, map(np.asarray, gradients), strict=False):
            assert np.isfinite(gradient).all()
            assert not select(name, gradient, ~real).any()


@pytest.mark.parametrize("measure", MEASURES)
def test_a_bad_value_in_a_real_row_is_refused_or_gives_nan_under_jit(measure):
    arrays = inputs(measure)
    for name, array in arrays.items():
        is_loss = (measure, name) == ("risk_coverage", "variance")
        for value in [np.nan] if is_loss else BAD.get(name, [np.nan]):
            bad = [*(arrays | {name: with_value(name, array, 1, value)}).values()]
            with pytest.raises(ValueError, match="must be"):
                MEASURES[measure][0](*bad, where=REAL)
            for part in jax.tree.leaves(compiled(measure)(bad, REAL)[1]):
                part = np.asarray(part)[1] if measure in FOR_EACH_ROW else np.asarray(part)
                expected = {"f": np.nan, "i": -1, "b": False}[part.dtype.kind]
                assert_array_equal(part, expected, f"{name} = {value}")


@pytest.mark.parametrize("measure", SUMMARIES)
def test_no_real_row_is_refused_or_gives_nan_under_jit(measure):
    arrays, none = [*inputs(measure).values()], np.zeros(ROWS, bool)
    with pytest.raises(ValueError, match="at least one row"):
        MEASURES[measure][0](*arrays, where=none)
    for part in jax.tree.leaves(compiled(measure)(arrays, none)[1]):
        assert_array_equal(part, np.nan if part.dtype.kind == "f" else -1)


@pytest.mark.parametrize("measure", MEASURES)
def test_any_one_argument_can_be_traced_alone(measure):
    function, arrays = MEASURES[measure][0], inputs(measure) | {"where": REAL}
    for name in arrays:

        def call(traced, name=name):
            *values, where = (arrays | {name: traced}).values()
            return function(*values, where=where)

        jax.eval_shape(call, arrays[name])


@pytest.mark.parametrize("measure", sorted(set(SUMMARIES) - {*PICKS, "bootstrap"}))
def test_each_token_of_a_padded_batch_is_a_row(measure):
    def as_batch(name, array):
        axis = name.startswith("member")
        return array.reshape(*array.shape[:axis], 3, 4, *array.shape[axis + 1 :])

    arrays = inputs(measure)
    result = MEASURES[measure][0](*map(as_batch, arrays, arrays.values()), where=REAL.reshape(3, 4))
    assert_equals_the_selected_rows(measure, result, arrays, REAL, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        functools.partial(calibration.apply_temperature, temperature=2.0),
        functools.partial(acquisition.pooled_scores, pooling="max"),
        lambda values: metrics.gaussian_mutual_information(values.T, 1.0),
    ],
)
def test_a_nan_survives_the_maximum_of_a_large_traced_array(function):
    values = np.zeros((20_000, 30), np.float32)
    values[7, 3] = np.nan
    assert np.isnan(np.asarray(quick_jit(function)(values))[7]).all()


def test_a_mask_of_rows_covers_all_their_outputs():
    targets = np.array([[1.0, 2.0], [np.nan, np.nan]])
    likelihood = metrics.gaussian_log_likelihood(np.zeros((2, 2)), 1, targets, where=[True, False])
    assert_allclose(likelihood, stats.norm.logpdf([1, 2]).sum())


@pytest.mark.parametrize(
    ("where", "message"),
    [(np.ones(ROWS, int), "must hold booleans"), (REAL[:, None], "must have the rows' shape")],
)
def test_a_mask_of_another_type_or_shape_is_refused(where, message):
    with pytest.raises(ValueError, match=message):
        metrics.entropy(arguments()["probs"], where=where)


def test_two_sets_each_have_their_own_mask():
    familiar, novel = np.array([1, np.nan, 2, 3, 4]), np.array([2.5, 5, 6, 7])
    where = np.isfinite(familiar), None
    assert metrics.auroc(familiar, novel, where=where) == 0.875
    run = functools.partial(metrics.bootstrap, KEY, metrics.auroc, paired=False, resamples=30)
    expected = run(familiar[where[0]], novel)
    assert_allclose(run(familiar, novel, where=where), expected)
    assert_allclose(quick_jit(run)(familiar, novel, where=where), expected, 1e-6)


def test_a_traced_risk_curve_repeats_its_last_point():
    arrays, real = np.array([[0.3, np.nan, 0.1], [1, np.nan, 0]]), np.array([True, False, True])
    assert_allclose(metrics.risk_coverage(*arrays, where=real), [[0.5, 1], [0, 0.5]])
    curve = quick_jit(metrics.risk_coverage)(*arrays, where=real)
    assert_allclose(curve, [[0.5, 1, 1], [0, 0.5, 0.5]])


def test_the_conformal_rank_is_exact_for_every_traced_count():
    def threshold(count):
        return calibration.conformal_threshold(np.arange(1, 31), where=jnp.arange(30) < count)

    expected = [np.inf if n < 9 else -(-9 * (n + 1) // 10) for n in range(1, 31)]
    assert quick_jit(jax.vmap(threshold))(np.arange(1, 31)).tolist() == expected


@pytest.mark.parametrize("pick", [acquisition.bald, functools.partial(acquisition.batch_bald, KEY)])
def test_padding_is_never_picked_even_if_no_real_row_is_informative(pick):
    pool, real = np.full((2, 4, 2), 0.5), np.array([False, True, False, True])
    pool[:, 0] = np.eye(2)
    assert pick(pool, 2, where=real).indices.tolist() == [1, 3]
    with pytest.raises(ValueError, match="at most the pool's 2 rows"):
        pick(pool, 3, where=real)
    batch = quick_jit(lambda real: pick(pool, 3, where=real))(real)
    assert_array_equal(batch, [[1, 3, 4], [0, 0, np.nan]])


def test_the_bootstrap_resamples_whole_sequences():
    values = np.array([[0, 0, 0], [1, np.nan, np.nan], [np.nan] * 3])
    real = np.isfinite(values)
    assert metrics.bootstrap(KEY, np.mean, values, where=real, resamples=200) == (0.25, 0, 1)
    with pytest.raises(ValueError, match="statistic must take where="):
        metrics.bootstrap(KEY, lambda values: values.mean(), values, where=real)
