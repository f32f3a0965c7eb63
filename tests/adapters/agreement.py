"""Checks that an adapted model behaves as it does in its own library."""

import jax
import numpy as np

import jaxdrop as jd

KEY = jax.random.key(0)
DRAWS = 2000  # A library's own loop draws this many members.
BLOCKS, BLOCK = 64, 32


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def mean_net(fn, params, x):
    return np.asarray(jax.jit(jax.vmap(lambda p, row: fn(None, p, row), (None, 0)))(params, x))


def assert_mean_net(fn, params, x, expected):
    np.testing.assert_allclose(mean_net(fn, params, x), expected, rtol=1e-4, atol=2e-5)


def assert_members(fn, params, x, theirs, gain=1.3):
    """The members have the mean and the spread of `theirs`, and stratifying them pays."""

    def block(key, params):
        member = jax.vmap(fn, (None, None, 0))
        return jax.vmap(member, (0, None, None))(jd.stratified_keys(key, BLOCK), params, x)

    blocks = jax.jit(jax.vmap(block, (0, None)))(jax.random.split(KEY, BLOCKS), params)
    blocks, theirs = np.asarray(blocks, float), np.asarray(theirs, float)
    ours = blocks.reshape(-1, *blocks.shape[2:])
    assert ours.shape[1:] == theirs.shape[1:]
    assert theirs.std(0).mean() > 1e-3
    centre = theirs.mean(0)
    for a, b in [(ours, theirs), ((ours - centre) ** 2, (theirs - centre) ** 2)]:
        error = np.sqrt(a.var(0) / len(a) + b.var(0) / len(b))
        assert np.all(np.abs(a.mean(0) - b.mean(0)) <= 5 * error + 1e-5)
    # The mean of a block of independent members would have the variance on the right.
    assert gain * blocks.mean(1).var(0, ddof=1).mean() < ours.var(0).mean() / BLOCK


def assert_masks_differ(fn, params, layers):
    """Units pass `layers` dropouts of rate 1/2. With one mask for all, half would survive."""
    outputs = jax.jit(fn)(jd.stratified_keys(KEY, 4)[1], params, np.ones(4096, np.float32))
    assert abs(np.mean(outputs != 0) - 0.5**layers) < 0.03


def assert_only_weights(params, count):
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


def assert_trainable(fn, params, row):
    """Every array in `params` has a gradient, so none is a constant in disguise."""
    gradients = jax.jit(jax.grad(lambda params: (fn(KEY, params, row) ** 2).sum()))(params)
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(gradients))
