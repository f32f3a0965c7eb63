"""`shared_masks` and `bfloat16`, against one update worked out in float64."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import KEY, assert_trees_close, problem
from scipy import special

import jaxdrop as jd
from jaxdrop.keys import permutation

Y = np.arange(8) % 3


def one_update(net, params, x, optimizer=optax.sgd(1.0), **options):  # noqa: B008
    return jd.train(KEY, net, params, (x, Y), optimizer=optimizer, epochs=1, **options)[0].params


def by_hand(params, x, mask):
    """Dense, tanh, the mask, and two dense layers."""
    first, second, third = jax.tree.map(np.float64, params)
    hidden = np.tanh(x @ first["w"] + first["b"])
    inputs = [x, hidden * mask, hidden * mask @ second["w"] + second["b"]]
    slopes = [(special.softmax(inputs[2] @ third["w"] + third["b"], 1) - np.eye(3)[Y]) / 8]
    slopes.insert(0, slopes[0] @ third["w"].T)
    slopes.insert(0, slopes[0] @ second["w"].T * mask * (1 - hidden**2))
    return tuple(
        {"w": layer["w"] - into.T @ slope, "b": layer["b"] - slope.sum(0)}
        for layer, into, slope in zip((first, second, third), inputs, slopes, strict=True)
    )


@pytest.mark.parametrize(("inverted", "bfloat16"), [(True, False), (False, False), (True, True)])
def test_a_shared_mask_keeps_the_expected_units_and_trains_only_them(inverted, bfloat16):
    layers = [jd.Dense(101), jd.Activation("tanh"), jd.Dropout(0.3, inverted), jd.Dense(70)]
    net = jd.Net([*layers, jd.Dense(3)])
    params, x = problem(net, (8, 65))
    new = one_update(net, params, x, shared_masks=True, bfloat16=bfloat16)
    kept = np.any(np.asarray(new[1]["w"] != params[1]["w"]), axis=1)
    assert kept.sum() == 71
    expected = by_hand(params, np.float64(x), kept * 101 / 71 * (1 if inverted else 0.7))
    assert_trees_close(new, expected, 0.02 if bfloat16 else 1e-5)
    error = np.abs(new[0]["w"] - expected[0]["w"]).max()
    assert (error > 1e-5) == bfloat16
    assert {leaf.dtype.name for leaf in jax.tree.leaves(new)} == {"float32"}


def test_narrow_layers_and_other_noise_share_their_masks_too():
    net = jd.Net([jd.Dense(20), jd.GaussianDropout(0.1), jd.Dropout(), jd.Dense(3)])
    params, x = problem(net, (8, 4))
    moved = [
        np.any(np.asarray(one_update(net, params, x, shared_masks=s)[1]["w"] != params[1]["w"]), 1)
        for s in (False, True)
    ]
    assert moved[0].all() and 4 < moved[1].sum() < 16


def test_bfloat16_compiles_under_an_optimizer_that_transposes():
    net = jd.mlp((64, 96), 3)
    params, x = problem(net, (8, 128))
    options = {"optimizer": optax.adafactor(0.01, min_dim_size_to_factor=8), "max_norm": 2.0}
    rounded = one_update(net, params, x, bfloat16=True, **options)
    assert_trees_close(rounded, one_update(net, params, x, **options), 0.02)


@given(st.integers(0, 2**31 - 1))
def test_the_slots_are_a_permutation(seed):
    slots = jax.jit(permutation, static_argnums=1)(jax.random.key(seed), 101)
    assert sorted(slots.tolist()) == list(range(101))


def test_units_are_kept_equally_often_and_pairs_as_in_a_random_subset():
    keys = jax.random.split(KEY, 4000)
    kept = np.asarray(jax.jit(jax.vmap(lambda key: permutation(key, 64) < 32))(keys))
    assert np.abs(kept.mean(0) - 0.5).max() < 0.035
    assert np.abs(np.corrcoef(kept.T)[np.triu_indices(64, 1)] + 1 / 63).max() < 0.075
