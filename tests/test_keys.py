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
