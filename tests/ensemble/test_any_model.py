import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import KEY, assert_classifies_like

import jaxdrop as jd


def either(key, pair, row):
    """One of two outputs, which stratified members take in equal numbers."""
    return jnp.where(jax.random.bernoulli(key), *pair) + 0 * row


def of_pair(first, second, **options):
    pair = jnp.array(first), jnp.array(second)
    return jd.sample_ensemble(KEY, either, pair, np.zeros((1, 1)), members=50, **options)


def test_members_that_contradict_each_other():
    e = of_pair([0.0, -np.inf], [-np.inf, 0.0])
    np.testing.assert_allclose([e.entropy, e.mutual_information], 0.6931, atol=1e-4)


def test_identical_members_have_no_mutual_information():
    assert of_pair([0.3, 2.1], [0.3, 2.1]).mutual_information == 0


def test_a_member_can_veto():
    e = of_pair([-np.inf, 0.0, 0.0], [3.0, 0.0, 0.0])
    np.testing.assert_allclose(e.geometric[0], [0, 0.5, 0.5], atol=1e-6)


def test_a_likelihood_far_below_float32s_smallest():
    assert of_pair([0.0, 200.0], [0.0, 300.0], y=[0]).log_likelihood == pytest.approx(
        -200 - np.log(2)
    )


def test_regression_by_hand():
    assert of_pair([1.0], [3.0], head=jd.Gaussian(2.0)).std == pytest.approx(2.236, abs=1e-3)
    assert of_pair([9999.0], [10001.0], head=jd.Gaussian(2.0)).disagreement == pytest.approx(
        1, abs=1e-4
    )


def test_pytree_rows_extra_axes_and_no_second_compile(compiles):
    def tagger(key, params, row):
        h = params["table"][row["tokens"]] * row["scale"]
        return h if key is None else params["activation"](h * jax.random.normal(key, h.shape))

    rng = np.random.default_rng(0)
    params = {"table": rng.normal(size=(9, 4)), "activation": jnp.tanh}
    x, y = (
        {"tokens": rng.integers(9, size=(6, 5)), "scale": rng.random(6)},
        rng.integers(4, size=(6, 5)),
    )
    logits = jd.sample_members(KEY, tagger, params, x, members=40)
    assert logits.shape == (40, 6, 5, 4)
    assert_classifies_like(jd.sample_ensemble(KEY, tagger, params, x, members=40, y=y), logits, y=y)
    other = jax.random.key(1), tagger, {**params, "table": params["table"] + 1}, x
    assert not compiles(lambda: jd.sample_ensemble(*other, members=40, y=y))
    report = jd.analysis.compare(KEY, tagger, params, x, y, members=64, convergence=False)
    assert report.predictors["sampled arithmetic"].gaps["distance"].verdict == "real"


def test_memory_is_bounded_by_what_the_model_makes_inside():
    def wide(key, params, row):
        hidden = jax.jit(lambda row: jnp.outer(row, row) @ params)(row)
        return (hidden * jax.random.bernoulli(key, 0.5, hidden.shape)).sum(0)[:3]

    sample = jax.jit(lambda w, x: jd.sample_ensemble(KEY, wide, w, x, members=1000))
    compiled = sample.lower(jnp.ones((256, 256)), jnp.ones((5000, 256))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6  # all rows at once need 1.3 GB


def test_poisson_names_the_way_out():
    def counts(key, params, row):
        return row * jax.random.poisson(key, 1.0, row.shape)

    with pytest.raises(NotImplementedError, match="stratified=False"):
        jd.sample_ensemble(KEY, counts, None, np.ones((2, 3)))
    assert (
        jd.sample_ensemble(
            KEY, counts, None, np.ones((2, 3)), stratified=False
        ).mutual_information.min()
        > 0.05
    )


@pytest.mark.parametrize(
    ("fn", "x", "message"),
    [
        (lambda key, params, row: row, np.ones((2, 3)), "no noise was found"),
        (
            lambda key, params, row: jax.random.normal(key),
            np.ones((2, 3)),
            "one array with its outputs last",
        ),
        (
            lambda key, params, row: jax.random.normal(key, (1,)),
            np.ones((2, 3)),
            "at least 2 classes",
        ),
        (either, (np.ones(2), np.ones(3)), r"equally many rows, got \(2, 3\)"),
        (either, {"a": np.array([1, np.nan])}, r"x\['a'\]\[1\] is nan"),
        ("model", np.ones((2, 3)), "model must be a Net or a function"),
    ],
)
def test_bad_models_and_rows_are_named(fn, x, message):
    with pytest.raises(ValueError, match=message):
        jd.sample_ensemble(KEY, fn, None, x)
