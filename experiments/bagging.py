"""Do sub-networks that share their weights beat separately trained nets, at equal compute?

Every method makes the same number of updates in all. And how often does training meet any one
architecture?

    python experiments/bagging.py --out DIR    # about 4 minutes on one core
"""

from dataclasses import dataclass

import harness
import jax
import numpy as np
import recipes

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    rows: int = 5000
    hidden: tuple[int, ...] = (256, 256)
    epochs: int = 100
    seeds: int = 5
    nets: tuple[int, ...] = (4, 10)
    cases: int = 60_000
    units: tuple[int, ...] = (9, 16, 24, 32, 512)


def separate(
    key: jax.Array, data: recipes.Splits, config: Config, count: int, bagged: bool
) -> jax.Array:
    net, probs = recipes.lecture_net(config.hidden, rate=0), []
    for row_key, train_key in jax.random.split(key, (count, 2)):
        rows = data.train.take(
            jax.random.choice(row_key, config.rows, (config.rows,), replace=bagged)
        )
        params = recipes.fit_with_adam(train_key, net, rows, config.epochs // count)
        probs.append(recipes.predict(net, params, data.test.x))
    return jd.mixture(probs)


def count_architectures(key: jax.Array, units: int, cases: int) -> dict:
    (masks,) = jd.sample_masks(key, jd.Net([jd.Dropout()]), (), np.ones((cases, units)))
    _, visits = np.unique(np.packbits(np.asarray(masks) > 0, axis=1), axis=0, return_counts=True)
    return {
        "architectures met": len(visits),
        "expected": -(2.0**units) * np.expm1(cases * np.log1p(-(2.0**-units))),
        "most visits to one": visits.max(),
    }


def run(config: Config, results: harness.Results) -> None:
    for seed in range(config.seeds):
        data = recipes.splits(config.dataset, config.rows, seed)
        key, mask_key = jax.random.split(jax.random.key(seed))
        probs = {"1 net": separate(key, data, config, 1, bagged=False)}
        for count in config.nets:
            probs[f"{count} nets"] = separate(key, data, config, count, bagged=False)
            probs[f"{count} bagged nets"] = separate(key, data, config, count, bagged=True)
        for name, input_rate in {"hidden dropout": 0, "hidden and input dropout": 0.2}.items():
            net = recipes.lecture_net(config.hidden, 0.5, input_rate)
            params = recipes.fit_with_adam(key, net, data.train, config.epochs)
            probs[f"{name}, mean net"] = recipes.predict(net, params, data.test.x)
            probs[f"{name}, 128 members"] = jd.sample_ensemble(
                mask_key, net, params, data.test.x
            ).arithmetic
        for name, each in probs.items():
            results.add("method", name, recipes.scores(each, data.test.y))
        for units in config.units:
            results.add("hidden units", units, count_architectures(mask_key, units, config.cases))

    with results.figure("methods", size=(7, 3.4)) as ax:
        results.dots(ax, "method", "test error %")


if __name__ == "__main__":
    quick = Config("digits", 500, (32, 32), 12, seeds=2, nets=(3,), cases=1000, units=(9, 32))
    harness.main(run, Config(), quick)
