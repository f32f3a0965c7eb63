import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import KEY
from scipy import stats

from jaxdrop.keys import probe_keys, slice_keys


@jax.jit(static_argnums=(2, 3))
def draw(key, members, slices, numbers=50):
    """The first 64 members' draws, as a model that splits and folds its key makes them."""

    def uniform(key):
        return jax.random.uniform(jax.random.fold_in(jax.random.split(key)[1], 3), (numbers,))

    return jax.vmap(uniform)(slice_keys(key, jnp.arange(64) % members, members, slices))


@given(st.integers(1, 64), st.sampled_from([8, 5]), st.floats(0.001, 0.999))
def test_each_unit_is_dropped_as_often_as_its_rate_says(members, slices, rate):
    drops = (np.asarray(draw(KEY, members, slices))[:members] < rate).sum(0)
    assert np.abs(drops - members * rate).max() < 1 + 1e-4


def test_slices_and_halves_are_stratified_too():
    u = np.asarray(draw(KEY, 64, 8))
    for step in (1, 2, 8):
        for first in range(step):
            gaps = np.diff(np.sort(u[first::step], axis=0), axis=0)
            np.testing.assert_allclose(gaps, step / 64, atol=1e-6)


def test_each_member_alone_draws_independent_uniform_numbers():
    u, other = (np.asarray(draw(jax.random.key(seed), 37, 8, 20_000)) for seed in (0, 1))
    assert min(stats.kstest(member, "uniform").pvalue for member in u[:37]) > 1e-4
    neighbours, seeds = np.corrcoef(u[0, 1:], u[0, :-1]), np.corrcoef(u[0], other[0])
    assert max(abs(neighbours[0, 1]), abs(seeds[0, 1])) < 0.03


def test_no_two_members_drop_the_same_units_more_than_by_chance():
    correlations = np.corrcoef(np.asarray(draw(KEY, 64, 8, 20_000)) < 0.1)
    assert np.triu(correlations, 1).max() < 0.05


@pytest.mark.parametrize("rate", [0.001, 0.5, 0.999])
def test_a_probe_drops_half_the_units(rate):
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, rate, (4000,)))(probe_keys(KEY, 2))
    np.testing.assert_allclose([*kept.mean(1), np.mean(kept[0] == kept[1])], 0.5, atol=0.03)
