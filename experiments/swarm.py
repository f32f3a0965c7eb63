"""Does dropout help particle swarm optimisation, as the article suggests it might?

The article's 4-9-3 net on iris, beside back-propagation on the same log-loss.

    python experiments/swarm.py --out DIR    # about 1 minute on one core
"""

import functools
from dataclasses import dataclass
from typing import Any

import harness
import jax
import jax.numpy as jnp
import optax
import recipes
from jax.flatten_util import ravel_pytree

import jaxdrop as jd

INERTIA, PULL = 0.729, 1.49445  # Clerc and Kennedy's constriction constants


@dataclass(frozen=True)
class Config:
    seeds: int = 100
    steps: int = 500
    particles: int = 30
    bound: float = 10.0


def swarm(key: jax.Array, net: jd.Net, data: Any, config: Config) -> Any:
    start_key, step_key = jax.random.split(key)
    unflatten = ravel_pytree(jd.init(start_key, net, data.x))[1]
    starts = jax.random.split(start_key, config.particles)
    places = jax.vmap(lambda key: ravel_pytree(jd.init(key, net, data.x))[0])(starts)

    def step(state: tuple[jax.Array, ...], key: jax.Array) -> tuple[Any, jax.Array]:
        places, velocities, bests = state
        mask_key, pull_key = jax.random.split(key)
        masks = jd.sample_masks(mask_key, net, unflatten(places[0]), data.x)
        loss = jax.vmap(
            lambda flat: net.head.loss(jd.apply(net, unflatten(flat), data.x, masks), data.y).mean()
        )
        # Old bests are judged again under the new masks, or a lucky mask would rule for ever.
        now, before = loss(places), loss(bests)
        bests = jnp.where((now < before)[:, None], places, bests)
        leader = bests[jnp.minimum(now, before).argmin()]
        own, social = PULL * jax.random.uniform(pull_key, (2, *places.shape))
        velocities = INERTIA * velocities + own * (bests - places) + social * (leader - places)
        return (
            jnp.clip(places + velocities, -config.bound, config.bound),
            velocities,
            bests,
        ), leader

    _, leaders = jax.lax.scan(
        step, (places, 0 * places, places), jax.random.split(step_key, config.steps)
    )
    return unflatten(leaders[-1])


def back_propagation(key: jax.Array, net: jd.Net, data: Any, config: Config) -> Any:
    return recipes.fit(
        key, net, data, optimizer=optax.adam(0.03), epochs=config.steps, batch_size=120
    )[0]


def evaluate(
    method: Any, net: jd.Net, config: Config, key: jax.Array, train: Any, test: Any
) -> dict:
    mean, std = train.x.mean(0), train.x.std(0)
    train, test = (rows._replace(x=(rows.x - mean) / std) for rows in (train, test))
    params = method(key, net, train, config)
    fitted = {"training error %": recipes.error(recipes.predict(net, params, train.x), train.y)}
    return fitted | recipes.scores(recipes.predict(net, params, test.x), test.y)


def run(config: Config, results: harness.Results) -> None:
    data = recipes.iris_splits(config.seeds)
    for name, method in {"swarm": swarm, "back-propagation": back_propagation}.items():
        for kind, rate in {"no dropout": 0, "dropout": 0.5}.items():
            net = jd.mlp(9, 3, rate=rate, activation="tanh", inverted=False)
            over_splits = jax.jit(jax.vmap(functools.partial(evaluate, method, net, config)))
            results.add("method", f"{name}, {kind}", over_splits(recipes.keys(config.seeds), *data))

    with results.figure("methods", columns=2, size=(5, 2.2)) as axes:
        for ax, column in zip(axes, ("test error %", "test log-loss"), strict=True):
            results.dots(ax, "method", column)


if __name__ == "__main__":
    harness.main(run, Config(), quick=Config(seeds=5, steps=50))
