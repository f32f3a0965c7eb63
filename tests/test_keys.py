import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import KEY
from scipy import stats

import jaxdrop as jd
from jaxdrop.keys import fast_key

DRAWS = {
    "uniform": (jax.random.uniform, stats.uniform),
    "normal": (jax.random.normal, stats.norm),
    "exponential": (jax.random.exponential, stats.expon),
}


def uniforms(n, size):
    return np.float64(
        jax.vmap(lambda key: jax.random.uniform(key, (size,)))(jd.stratified_keys(KEY, n))
    )


@pytest.mark.parametrize("n", [1, 2, 7, 100, 70_001])
def test_one_draw_falls_in_each_stratum(n):
    offsets = np.sort(uniforms(n, 20), axis=0) - np.arange(n)[:, None] / n
    assert offsets.min() > -2e-7
    assert offsets.max() < 1 / n


@pytest.mark.parametrize("name", DRAWS)
def test_each_key_alone_has_the_usual_distribution(name):
    draw, distribution = DRAWS[name]
    for values in jax.vmap(lambda key: draw(key, (50_000,)))(jd.stratified_keys(KEY, 3)):
        assert stats.kstest(values, distribution.cdf).pvalue > 1e-3


def test_orders_are_as_independent_as_a_latin_hypercubes():
    def spread(
        points,
    ):  # a shifted lattice matches the mean square of these, but not the fourth power
        correlations = np.corrcoef(points.T)[np.triu_indices(points.shape[1], 1)]
        return np.mean(correlations**2), np.mean(correlations**4)

    for n in (4, 16, 100):
        expected = spread(stats.qmc.LatinHypercube(600, seed=0).random(n))
        np.testing.assert_allclose(spread(uniforms(n, 600)), expected, rtol=0.05)


def test_splitting_and_folding_keep_the_strata_and_change_the_draws():
    def draws(key):
        keys = [*jax.random.split(key), jax.random.fold_in(jax.random.split(key, 3)[2], 5)]
        return jnp.stack([jax.random.bernoulli(key, 0.25, (2000,)) for key in keys])

    masks = jax.jit(lambda keys: jax.lax.map(draws, keys))(
        jd.stratified_keys(jax.random.PRNGKey(1), 8)
    )
    assert (masks.sum(0) == 2).all()
    assert np.abs(np.corrcoef(masks[0]) - np.eye(3)).max() < 0.08


def test_narrow_and_wide_words():
    with jax.enable_x64():
        for dtype in (jnp.bfloat16, jnp.float16, jnp.float64):
            draws = jax.vmap(lambda key, dtype=dtype: jax.random.uniform(key, (50,), dtype))(
                jd.stratified_keys(KEY, 4)
            )
            assert (np.arange(4) == np.sort(np.floor(4 * np.float64(draws)), axis=0).T).all()


def test_fast_keys_draw_uniform_independent_words():
    words = np.asarray(jax.random.bits(fast_key(KEY), (100_000, 32), jnp.uint32))
    assert stats.kstest(words.ravel() / 2**32, "uniform").pvalue > 1e-3
    # Neighbours come from one seed, so look at their joint distribution, in high bits and in low.
    for bits in (words[:, :12] >> 31, words[:, 4:16] & 1):
        patterns = np.bincount(bits @ (1 << np.arange(12)), minlength=4096)
        assert stats.chisquare(patterns).pvalue > 1e-3
    assert np.abs(np.corrcoef(words.T / 2**32) - np.eye(32)).max() < 4.5 / np.sqrt(len(words))


def test_no_keys_is_an_error():
    with pytest.raises(ValueError, match=r"n must .* got 0"):
        jd.stratified_keys(KEY, 0)


def lineage(key):
    """A key, a key split from it, and a key folded from another."""
    left, right = jax.random.split(key)
    return jnp.stack([key, left, jax.random.fold_in(right, 3)])


@pytest.mark.parametrize(("n", "checksum"), [(7, 393963984), (70_001, 859945602)])
def test_stratified_draws_never_change(n, checksum):
    """Saved estimators predict with these numbers."""
    draw = jax.vmap(lambda key: jax.random.bits(key, (20,), jnp.uint32))
    words = jax.jit(jax.vmap(lambda key: draw(lineage(key))))(
        jd.stratified_keys(jax.random.key(0), n)
    )
    assert zlib.crc32(np.asarray(words, "<u4").tobytes()) == checksum


def test_every_word_of_a_keys_data_looks_random_and_differs_between_members():
    data = jax.random.key_data(jax.vmap(lineage)(jd.stratified_keys(KEY, 4096)))
    words = np.asarray(data).reshape(4096, -1)
    for column in words.T:
        assert len(set(column)) == len(column)
        assert stats.kstest(column / 2**32, "uniform").pvalue > 1e-4
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1)
    assert np.abs(np.corrcoef(bits.T) - np.eye(bits.shape[1])).max() < 5.5 / np.sqrt(len(bits))


def test_neighbouring_seeds_share_no_words():
    keys = [jd.stratified_keys(jax.random.key(seed), 16) for seed in range(8)]
    assert len(np.unique(jax.random.key_data(jnp.stack(keys)))) == 8 * 16 * 4


def test_a_model_that_seeds_itself_from_raw_words_gets_distinct_members():
    def model(key, params, row):
        words = jax.random.key_data(key)
        seeds = [*map(jax.random.key, words), jax.random.wrap_key_data(words[:2])]
        return row + jax.vmap(jax.random.uniform)(jnp.stack(seeds))

    members = jd.sample_members(KEY, model, None, np.zeros((1, 1), np.float32), members=128)
    for draws in np.asarray(members).reshape(128, 5).T:
        assert len(set(draws)) == 128
        assert stats.kstest(draws, "uniform").pvalue > 1e-3


def test_a_model_that_counts_up_in_its_keys_data_still_draws_fairly():
    keys = jd.stratified_keys(KEY, 32)
    data = jax.random.key_data(keys) + np.eye(4, dtype=np.uint32)[:, None]
    changed = jax.random.wrap_key_data(data, impl=jax.random.key_impl(keys)).ravel()
    draws = np.asarray(jax.vmap(lambda key: jax.random.uniform(key, (2000,)))(changed))
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-5
    for members in draws.reshape(4, 32, -1):
        assert np.abs(np.corrcoef(members) - np.eye(32)).max() < 0.12
