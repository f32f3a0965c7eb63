"""Users' code is known by what it computes now: no answer is stale, and nothing piles up."""

import gc
import weakref
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY

import jaxdrop as jd

X, Y = np.ones((2, 2), np.float32), np.zeros(2, int)
LINEAR, PARAMS = jd.Net([jd.Dense(2)]), ({"w": 0 * X, "b": 0 * X[0]},)
OUTSIDE = SimpleNamespace(number=None, array=np.zeros(2, np.float32), std=[1.0], device=None)


def noisy(value):
    return lambda key, params, row: value(params) * row + 0 * jax.random.normal(key)


def mean_of(fn, params=None):
    return jd.sample_ensemble(KEY, fn, params, X, members=2, head=jd.PointForecast()).mean


def step(**options):
    options = {"optimizer": optax.sgd(1.0), "epochs": 1} | options
    return -jd.train(KEY, LINEAR, PARAMS, (X, Y), **options)[0].params[0]["b"]


@dataclass(frozen=True)
class Reads(jd.Layer):
    def __call__(self, weights, x):
        return x * OUTSIDE.number


@jax.custom_vjp
def scaled_gradient(x):
    return x


scaled_gradient.defvjp(lambda x: (x, None), lambda _, slope: (slope * OUTSIDE.number,))


def total(z, y):
    return z.sum(1)


# Each is defined once, and gives the number that is outside at the time of the call.
CASES = {
    "a number": (mean_of, noisy(lambda _: OUTSIDE.number)),
    "an array that is changed in place": (mean_of, noisy(lambda _: OUTSIDE.array)),
    "an array in an inner jit": (mean_of, noisy(lambda _: jax.jit(lambda: 1 * OUTSIDE.device)())),
    "a plain object as params": (mean_of, noisy(lambda params: params.device), OUTSIDE),
    "a layer": (jd.apply, jd.Net([Reads()]), (), X),
    "an activation": (jd.apply, jd.Net([jd.Activation(lambda x: x * OUTSIDE.number)]), (), X),
    "a list": (
        lambda net: jd.predict(net, PARAMS, X).std,
        jd.Net(LINEAR.layers, jd.Gaussian(OUTSIDE.std)),
    ),
    "a loss": (lambda loss: step(loss=loss), lambda z, y: z.sum(1) * OUTSIDE.number),
    "a gradient rule": (lambda loss: step(loss=loss), lambda z, y: scaled_gradient(z).sum(1)),
    "a schedule": (lambda o: step(optimizer=o, loss=total), optax.sgd(lambda _: OUTSIDE.number)),
    "a sweep": (jd.sweep, lambda one: one * OUTSIDE.array, [1.0]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_changed_value_gives_the_new_answer(name):
    function, *arguments = CASES[name]
    for number in (0.1, 0.1000001):
        OUTSIDE.number = OUTSIDE.array[:] = OUTSIDE.std[0] = number
        OUTSIDE.device = jnp.full(2, number)
        np.testing.assert_allclose(function(*arguments), number, rtol=3e-7)


def test_a_callback_is_the_new_one():
    for seen in ([], []):
        jd.predict(
            lambda _, __, row, seen=seen: (jax.debug.callback(seen.append, 1), row)[1], None, X
        )
        jax.effects_barrier()
        assert seen


def test_new_weights_lambdas_and_equal_optimizers_share_a_compile(compiles):
    def call(value):
        weights = jnp.asarray(np.float32([value, value]))
        optimizer = optax.MultiSteps(optax.adam(optax.linear_schedule(0.123, 0, 9)), 2)
        return mean_of(noisy(lambda _: weights**3)), step(
            optimizer=optimizer, loss=lambda z, y: z[:, 0]
        )

    assert compiles(lambda: call(1.0))
    assert not compiles(lambda: call(2.0))


def test_closed_over_weights_are_not_kept():
    weights = jnp.ones(2)
    watched = weakref.ref(weights)
    mean_of(noisy(lambda _, weights=weights: weights**5))
    del weights
    gc.collect()
    assert watched() is None


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads Linux's memory maps")
def test_memory_maps_stay_bounded():
    def maps_after(numbers):
        for number in numbers:
            jd.apply(jd.Net([jd.Dropout(number / 1000, inverted=False)]), (), X)
            jd.sweep(lambda one, number=number: jnp.sin(one * number), [1.0])
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    warm = maps_after(range(100))
    assert maps_after(range(100, 300)) < warm + 100
