"""How do the mean net, dropout's ensembles and five separate nets cope when the data shift?

MNIST is rotated, and Fashion-MNIST is the novel input. An interrupted run carries on from its
finished parts.

    python experiments/shift.py --out DIR    # about 3 minutes on one core
"""

import time
from dataclasses import dataclass
from typing import Any

import harness
import jax
import numpy as np
import recipes
from scipy import ndimage

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    novel: str = "fashion-mnist"  # or "noise"
    rows: int = 50_000
    width: int = 512
    epochs: int = 6
    seeds: int = 3
    test_rows: int = 5000
    angles: tuple[int, ...] = (0, 15, 30, 45, 60, 90)


def predictors(seed: int, train: Any, config: Config) -> dict[str, Any]:
    """Each maps rows to probabilities and, if it has members, their mutual information."""
    mask_key, key, *others = jax.random.split(jax.random.key(seed), 7)
    net, plain = (
        jd.mlp((config.width,) * 2, 10, rate=r, input_rate=i) for r, i in ((0.5, 0.2), (0, 0))
    )
    params = recipes.fit_with_adam(key, net, train, config.epochs)
    five = [recipes.fit_with_adam(key, plain, train, config.epochs) for key in others]

    def of_ensemble(e: jd.Ensemble) -> Any:
        return e.arithmetic, e.mutual_information

    def of_five(x: Any) -> Any:
        probs = np.stack([recipes.predict(plain, each, x) for each in five])
        return jd.mixture(probs), jd.metrics.mutual_information(probs)

    return {
        "mean net": lambda x: (recipes.predict(net, params, x), None),
        "128 members": lambda x: of_ensemble(jd.sample_ensemble(mask_key, net, params, x)),
        "closed form": lambda x: of_ensemble(jd.moment_ensemble(net, params, x)),
        "5 nets": of_five,
    }


def measure(seed: int, config: Config) -> list[tuple[str, Any, dict]]:
    train, _, test = recipes.splits(config.dataset, config.rows, seed)
    test = jax.device_get(test.take(slice(config.test_rows)))
    if config.novel == "noise":
        novel = np.random.default_rng(seed).random(test.x.shape)
    else:
        novel = jd.data.load(config.novel).test.x[: config.test_rows]
    images = recipes.as_images(test).x
    turned = {
        a: ndimage.rotate(images, a, (1, 2), reshape=False, order=1).reshape(test.x.shape)
        for a in config.angles
    }
    records = []
    for name, predict in predictors(seed, train, config).items():
        on_novel, start = jax.block_until_ready(predict(novel)), time.perf_counter()
        on_test = jax.block_until_ready(predict(test.x))
        found = {"ms for 1,000 rows": 1e6 * (time.perf_counter() - start) / len(test.x)}
        found |= recipes.scores(on_test[0], test.y) | {"ECE": jd.metrics.ece(on_test[0], test.y)}
        found["AUROC, entropy"] = jd.metrics.auroc(
            jd.metrics.entropy(on_test[0]), jd.metrics.entropy(on_novel[0])
        )
        if on_test[1] is not None:
            found["AUROC, mutual information"] = jd.metrics.auroc(on_test[1], on_novel[1])
        records.append(("method", name, found))
        for angle, x in turned.items():
            probs = predict(x)[0]
            records.append(("error %", angle, {name: recipes.error(probs, test.y)}))
            records.append(("calibration error", angle, {name: jd.metrics.ece(probs, test.y)}))
    return records


def run(config: Config, results: harness.Results) -> None:
    for seed in range(config.seeds):
        for record in results.once(f"seed-{seed}", measure, seed, config):
            results.add(*record)
    with results.figure("rotation", columns=2) as axes:
        for ax, table in zip(axes, ("error %", "calibration error"), strict=True):
            results.curves(ax, table, xlabel="rotation, degrees", ylabel=table)


if __name__ == "__main__":
    harness.main(run, Config(), quick=Config("digits", "noise", 900, 32, seeds=2, angles=(0, 45)))
