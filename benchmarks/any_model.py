"""Unmodified Flax and Equinox MLPs, against `lax.map` over split keys."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from baselines import ERROR_ROWS, FlaxNet, members_to_match, squared_error, trained
from timing import print_race, race

import jaxdrop as jd

KEY = jax.random.key(0)


def flax_model(params: Any) -> tuple[Callable, Callable, Any]:
    """The model as a function of one row, as a function of a batch, and its weights."""
    weights = {f"Dense_{i}": {"kernel": p["w"], "bias": p["b"]} for i, p in enumerate(params)}

    def fn(key: jax.Array, weights: Any, x: jax.Array) -> jax.Array:
        return FlaxNet().apply({"params": weights}, x, rngs={"dropout": key})

    return fn, fn, weights


def equinox_model(params: Any) -> tuple[Callable, Callable, Any]:
    layers: list[Any] = []
    for p in params:
        linear = eqx.nn.Linear(*p["w"].shape, key=KEY)
        linear = eqx.tree_at(lambda layer: (layer.weight, layer.bias), linear, (p["w"].T, p["b"]))
        layers += [linear, eqx.nn.Lambda(jax.nn.relu), eqx.nn.Dropout(0.5)]

    def fn(key: jax.Array, model: Any, row: jax.Array) -> jax.Array:
        return model(row, key=key)

    def batched(key: jax.Array, model: Any, x: jax.Array) -> jax.Array:
        return jax.vmap(lambda key, row: fn(key, model, row))(jax.random.split(key, len(x)), x)

    return fn, batched, eqx.nn.Sequential(layers[:-2])


def measure(name: str, build: Callable) -> None:
    net, params, x = trained()
    fn, batched, weights = build(params)
    few = x[:ERROR_ROWS]
    truth = jd.sample_ensemble(jax.random.key(99), net, params, few, members=8192).arithmetic

    @eqx.filter_jit
    def looped(key: jax.Array, weights: Any, x: jax.Array, split: Callable, n: int) -> jax.Array:
        return jax.lax.map(
            lambda key: jax.nn.softmax(batched(key, weights, x)), split(key, n)
        ).mean(0)

    def ours(key: jax.Array, members: int, x: jax.Array = few) -> jax.Array:
        return jd.sample_ensemble(key, fn, weights, x, members=members).arithmetic

    plain = functools.partial(looped, weights=weights, x=few, split=jax.random.split, n=100)
    swapped = functools.partial(plain, split=jd.stratified_keys)
    target = squared_error(plain, truth, seeds=8)
    gains = {
        "sample_ensemble": target / squared_error(functools.partial(ours, members=100), truth),
        "stratified_keys": target / squared_error(swapped, truth, seeds=8),
    }
    enough = members_to_match(target, ours, truth)
    contenders = {
        f"sample_ensemble, {enough} members: the same error or less": lambda: ours(KEY, enough, x),
        "lax.map over 100 split keys": lambda: plain(KEY, x=x),
        "lax.map over 100 stratified keys": lambda: swapped(KEY, x=x),
    }
    jax.clear_caches()
    print_race(f"{name}, 2,000 rows", race(contenders, rounds=2))
    print(
        "\nLess squared error at 100 members:", *(f"{k} {gain:.1f}x" for k, gain in gains.items())
    )


if __name__ == "__main__":
    measure("Flax", flax_model)
    measure("Equinox", equinox_model)
