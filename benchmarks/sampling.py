"""The sampled ensemble of a trained 784-800-800-10 net, against plain JAX and Baal."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from baselines import (
    ERROR_ROWS,
    members_to_match,
    plain_ensemble,
    torch_mlp,
    trained,
)
from numpy.linalg import norm
from scipy import stats
from timing import print_race, print_table, race

import jaxdrop as jd

KEY = jax.random.key(0)
COUNTS = (8, 10, 16, 20, 32, 50, 128)


def baal_modes(params: Any, rates: list[float], x: jax.Array) -> dict[str, Callable]:
    import torch
    from baal.bayesian.caching_utils import MCCachingModule
    from baal.bayesian.dropout import patch_module
    from baal.modelwrapper import ModelWrapper, TrainingArgs

    rows = torch.tensor(np.asarray(x))

    def mode(cached: bool, replicated: bool) -> Callable:
        model = patch_module(torch_mlp(params, rates))
        model = MCCachingModule(model) if cached else model
        wrapper = ModelWrapper(model.eval(), TrainingArgs(replicate_in_memory=replicated))
        return lambda: wrapper.predict_on_batch(rows, iterations=100).softmax(1).mean(-1)

    return {
        "Baal, cached": mode(True, False),
        "Baal, looped": mode(False, False),
        "Baal, replicated": mode(False, True),
    }


def measure(input_rate: float) -> None:
    (net, params, x), rates = trained(input_rate), [input_rate, 0.5, 0.5]
    plain = {
        "plain JAX, lax.map": plain_ensemble(rates, 100, "map"),
        "plain JAX, vmap": plain_ensemble(rates, 100, "vmap"),
        "plain JAX, lax.map, masks shared by rows": plain_ensemble(rates, 100, "map", shared=True),
    }

    def ours(key: jax.Array, members: int, x: jax.Array = x, **options: bool) -> jax.Array:
        return jd.sample_ensemble(key, net, params, x, members=members, **options).arithmetic

    few = x[:ERROR_ROWS]
    truth = ours(jax.random.key(99), 8192, few)
    target = variance_of_members(net, params, few) / 100
    enough = members_to_match(target, functools.partial(ours, x=few), truth)
    contenders = {
        "jaxdrop": lambda: ours(KEY, 100),
        f"jaxdrop, {enough} members: plain JAX's error or less": lambda: ours(KEY, enough),
        "the same with bfloat16=True": lambda: ours(KEY, enough, bfloat16=True),
        **{name: functools.partial(function, KEY, params, x) for name, function in plain.items()},
        **baal_modes(params, rates, x),
    }
    jax.clear_caches()
    print_race(f"2,000 rows, 100 members, input rate {input_rate}", race(contenders, rounds=2))
    moved = ours(KEY, enough, bfloat16=True) - ours(KEY, enough)
    print(f"\nRMS change by bfloat16: {moved.std():.5f}; RMS sampling error: {target**0.5:.5f}")


def variance_of_members(net: jd.Net, params: Any, x: jax.Array) -> float:
    """Return the squared error of one independent member. That of n members is n times smaller."""
    logits = jd.sample_members(KEY, net, params, x, members=1000, stratified=False)
    return float(jax.nn.softmax(logits).var(0, ddof=1).mean())


def gains(rate: float) -> Iterator[list[str]]:
    """Yield how many times more independent members the same squared error takes."""
    net, params, x = trained(rate=rate)
    sample = functools.partial(jd.sample_ensemble, model=net, params=params, x=x[:ERROR_ROWS])
    truth = np.asarray(sample(jax.random.key(99), members=8000).arithmetic)
    variance, middle = variance_of_members(net, params, x[:ERROR_ROWS]), abs(truth - 0.5) < 0.45
    gain, overstated = [f"rate {rate}: gain"], [f"rate {rate}: stderr / error"]
    for members in COUNTS:
        runs = [sample(key, members=members) for key in jax.random.split(KEY, 24)]
        errors, stderr = np.array([(e.arithmetic - truth, e.stderr) for e in runs]).swapaxes(0, 1)
        squares = (errors**2).mean((1, 2))
        ratio = variance / members / squares.mean()
        gain.append(f"{ratio:.1f} ± {ratio * stats.sem(squares) / squares.mean():.1f}")
        overstated.append(f"{norm(stderr[:, middle]) / norm(errors[:, middle]):.1f}")
    yield from (gain, overstated)


if __name__ == "__main__":
    print_table(["members", *map(str, COUNTS)], [*gains(0.1), *gains(0.5)])
    measure(0.0)
    measure(0.2)
