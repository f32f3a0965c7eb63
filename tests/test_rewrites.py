"""Each rewrite for speed equals the plain function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import KEY, problem

import jaxdrop as jd
from jaxdrop import cpu

RNG = np.random.default_rng(0)


def convolve(x, w):
    return jax.lax.conv(x, w, (2, 1), "SAME")


def product(axes):
    return lambda x, w: jnp.einsum(axes, x.astype(jnp.bfloat16), w.astype(jnp.bfloat16))


@pytest.mark.skipif(not cpu.is_backend(), reason="these rewrites are for CPUs")
@pytest.mark.parametrize(
    ("function", "shapes", "rtol"),
    [
        (lambda x: jax.lax.map(lambda row: row.sum(0) * row.max(0), x), [(2, 5, 3)], 1e-6),
        (convolve, [(2, 3, 7, 6), (4, 3, 3, 2)], 1e-5),
        (jax.grad(lambda w, x: jnp.sin(convolve(x, w)).sum()), [(4, 3, 3, 2), (2, 3, 7, 6)], 1e-5),
        (product("abi,io->abo"), [(2, 3, 64), (64, 70)], 1e-2),
        (product("aib,oi->abo"), [(2, 64, 3), (70, 64)], 1e-2),
        (product("oij,jbi->ob"), [(70, 8, 9), (9, 2, 8)], 1e-2),
    ],
)
def test_faster_operations_compute_the_same(function, shapes, rtol):
    arrays = [np.float32(RNG.normal(size=shape)) for shape in shapes]

    def plain(arrays):
        return function(*arrays).astype(float)

    fast = cpu.with_fast_operations(plain)
    assert str(jax.make_jaxpr(fast)(arrays)) != str(jax.make_jaxpr(plain)(arrays))
    np.testing.assert_allclose(jax.jit(fast)(arrays), jax.jit(plain)(arrays), rtol, atol=10 * rtol)


def by_hand(key, params, row):
    for layer in params[:-1]:
        row = jax.nn.relu(layer["w"].T @ row + layer["b"])
        row *= 2 * jax.random.bernoulli(key := jax.random.fold_in(key, 0), 0.5, row.shape)
    return row @ params[-1]["w"] + params[-1]["b"]


@pytest.mark.parametrize("model", [jd.mlp((128, 128), 3), by_hand], ids=["net", "function"])
def test_bfloat16_moves_the_ensemble_far_less_than_its_standard_error(model):
    params, x = problem(jd.mlp((128, 128), 3), (20, 64))
    plain, rounded = (
        jd.sample_ensemble(KEY, model, params, x, members=8, bfloat16=b) for b in (False, True)
    )
    assert 1e-5 < np.abs(rounded.arithmetic - plain.arithmetic).max() < 0.1 * plain.stderr.mean()
