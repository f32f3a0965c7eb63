import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxdrop import metrics

SHAPE = (6, 4, 3, 5)  # members, rows, tokens, classes


def member_probs(spread=1.0):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=SHAPE[1:]) + spread * rng.normal(size=SHAPE)
    return special.softmax(logits, -1)


def information(probs):
    return stats.entropy(probs.mean(0), axis=-1) - stats.entropy(probs, axis=-1).mean(0)


def test_scores_match_scipy_with_extra_axes():
    probs = member_probs()
    entropies, ranked = stats.entropy(probs, axis=-1), np.sort(probs, -1)
    assert_allclose(metrics.entropy(probs), entropies, atol=1e-6)
    assert_allclose(metrics.expected_entropy(probs), entropies.mean(0), atol=1e-6)
    assert_allclose(metrics.mutual_information(probs), information(probs), atol=1e-6)
    assert_allclose(metrics.margin(probs), ranked[..., -1] - ranked[..., -2], atol=1e-6)
    votes = stats.mode(probs.argmax(-1), axis=0).count
    assert_allclose(metrics.variation_ratio(probs), 1 - votes / len(probs), atol=1e-6)


def test_opposite_members_are_all_disagreement():
    probs = [[1, 0], [0, 1]]
    assert metrics.entropy(np.mean(probs, 0)) == pytest.approx(0.6931, abs=1e-4)
    assert metrics.mutual_information(probs) == pytest.approx(0.6931, abs=1e-4)
    assert metrics.expected_entropy(probs) == 0


def test_identical_members_have_exactly_no_information():
    rows = np.random.default_rng(0).dirichlet(np.full(10, 0.1), 200).astype(np.float32)
    assert not metrics.mutual_information(np.stack([rows] * 50)).any()


def test_a_disagreement_below_the_rounding_of_an_entropy_is_still_measured():
    probs = member_probs(spread=3e-4)
    assert information(probs).max() < 1e-7
    assert_allclose(metrics.mutual_information(probs), information(probs), rtol=0.02)


def test_a_tie_at_the_top_has_no_margin():
    assert metrics.margin([0.4, 0.2, 0.4]) == 0


def test_the_gradient_of_information_is_that_of_its_definition():
    probs = member_probs()[:, 0, 0]
    expected = np.log(probs / probs.mean(0)) / len(probs)
    assert_allclose(jax.jit(jax.grad(metrics.mutual_information))(probs), expected, atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(arrays(float, SHAPE, elements=st.floats(-200, 200)))
def test_entropy_splits_into_two_parts_that_are_not_negative(logits):
    probs = special.softmax(logits, -1)
    between, within = metrics.mutual_information(probs), metrics.expected_entropy(probs)
    assert np.min([between, within]) >= 0
    assert_allclose(np.add(between, within), stats.entropy(probs.mean(0), axis=-1), atol=1e-5)
