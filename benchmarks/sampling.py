"""The sampled ensemble of a trained 784-800-800-10 net, against plain JAX and Baal."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from baselines import (
    ERROR_ROWS,
    members_to_match,
    plain_ensemble,
    squared_error,
    torch_mlp,
    trained,
)
from timing import print_race, race

import jaxdrop as jd

KEY = jax.random.key(0)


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

    def ours(key: jax.Array, members: int, x: jax.Array = x) -> jax.Array:
        return jd.sample_ensemble(key, net, params, x, members=members).arithmetic

    few = x[:ERROR_ROWS]
    truth = ours(jax.random.key(99), 8192, few)
    target = squared_error(lambda key: plain["plain JAX, lax.map"](key, params, few)[0], truth, 8)
    enough = members_to_match(target, functools.partial(ours, x=few), truth)
    contenders = {
        "jaxdrop": lambda: ours(KEY, 100),
        f"jaxdrop, {enough} members: plain JAX's error or less": lambda: ours(KEY, enough),
        **{name: functools.partial(function, KEY, params, x) for name, function in plain.items()},
        **baal_modes(params, rates, x),
    }
    jax.clear_caches()
    print_race(f"2,000 rows, 100 members, input rate {input_rate}", race(contenders, rounds=2))


if __name__ == "__main__":
    measure(0.0)
    measure(0.2)
