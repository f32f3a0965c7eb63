"""How few labels reach 5% error on MNIST, if dropout's disagreement chooses them?

Each run starts from two labels a class, and trains from scratch in every round. An interrupted
run carries on from its finished parts.

    python experiments/active_learning.py --out DIR    # about 13 minutes on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import numpy as np
import recipes

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    seeds: int = 3
    labels: int = 330
    batch: int = 10
    random_labels: int = 970
    random_batch: int = 50
    candidates: int = 5000  # drawn afresh from the pool in each round
    members: int = 64
    cases: int = 2000  # the labelled rows are repeated to this many, so no round compiles anew
    epochs: int = 8
    padding: str = "valid"


def conv_net(padding: str) -> jd.Net:
    relu = jd.Activation("relu")
    first, second = ([jd.Conv(c, 5, padding=padding), jd.MaxPool(), relu] for c in (16, 32))
    dense = [jd.Dropout(0.5), jd.Dense(128), relu, jd.Dropout(0.5), jd.Dense(10)]
    return jd.Net([*first, *second, jd.Flatten(), *dense])


def choose(key: jax.Array, strategy: str, params: Any, x: np.ndarray, config: Config) -> Any:
    if strategy == "random":
        return np.arange(config.random_batch)
    mask_key, batch_key = jax.random.split(key)
    probs = jax.nn.softmax(
        jd.sample_members(mask_key, conv_net(config.padding), params, x, members=config.members)
    )
    if strategy == "BALD":
        return jd.acquisition.bald(probs, config.batch).indices
    return jd.acquisition.batch_bald(batch_key, probs, config.batch).indices


def learn(seed: int, strategy: str, config: Config) -> list[tuple[int, float]]:
    """The test error after each round, which nothing in the loop looks at."""
    pool, test = map(recipes.as_images, jd.data.load(config.dataset)[:2])
    net, rng, curve = conv_net(config.padding), np.random.default_rng(seed), []
    labelled = np.concatenate(
        [rng.choice(np.flatnonzero(pool.y == c), 2, replace=False) for c in range(10)]
    )
    while len(labelled) <= (config.random_labels if strategy == "random" else config.labels):
        train_key, choice_key = jax.random.split(
            jax.random.fold_in(jax.random.key(seed), len(labelled))
        )
        rows = pool.take(np.resize(rng.permutation(labelled), config.cases))
        params = recipes.fit_with_adam(train_key, net, rows, config.epochs)
        curve.append((len(labelled), recipes.error(recipes.predict(net, params, test.x), test.y)))
        offered = rng.choice(
            np.setdiff1d(np.arange(len(pool.y)), labelled), config.candidates, replace=False
        )
        labelled = np.append(
            labelled, offered[choose(choice_key, strategy, params, pool.x[offered], config)]
        )
    return curve


def run(config: Config, results: harness.Results) -> None:
    for strategy in ("BatchBALD", "BALD", "random"):
        for seed in range(config.seeds):
            curve = results.once(f"{strategy}-{seed}", learn, seed, strategy, config)
            for labels, error in curve:
                results.add("labels", labels, {strategy: error})
            # NaN if a run never gets there, so that the mean cannot hide it.
            needed = {
                f"labels for {goal}% error": next((n for n, e in curve if e <= goal), np.nan)
                for goal in (10, 5)
            }
            results.add("choice", strategy, needed)

    with results.figure("error", size=(6.5, 3.8)) as ax:
        ax.axhline(5, color="0.5", linewidth=1)
        results.curves(ax, "labels", xlabel="labels", ylabel="test error %", ylim=(0, 25))


if __name__ == "__main__":
    quick = Config(
        "digits",
        2,
        labels=30,
        random_labels=70,
        candidates=200,
        members=16,
        cases=200,
        epochs=3,
        padding="same",
    )
    harness.main(run, Config(), quick)
