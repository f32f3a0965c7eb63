"""Does dropout make units more useful alone, less correlated and sparser, and the net sturdier?

python experiments/coadaptation.py --out DIR    # about 7 minutes on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import numpy as np
import recipes
from scipy import stats

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    rows: int = 20_000
    width: int = 256
    lengths: tuple[int, ...] = (25, 75, 150)
    seeds: int = 3
    removed: tuple[float, ...] = (0.0, 0.25, 0.5, 0.75, 0.9)


def describe_units(units: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    alive = units[:, units.std(0) > 0]
    ranks, members = stats.rankdata(alive, axis=0), np.eye(10)[labels]
    sizes = members.sum(0)[:, None]
    auroc = (members.T @ ranks / sizes - (sizes + 1) / 2) / (len(labels) - sizes)
    pairs = np.corrcoef(alive.T)[np.triu_indices(alive.shape[1], 1)]
    return {
        "a unit's AUROC for its best class": np.maximum(auroc, 1 - auroc).max(0).mean(),
        "mean absolute correlation": np.abs(pairs).mean(),
        "active %": 100 * np.mean(alive > 0),
        "dead %": 100 - 100 * alive.shape[1] / units.shape[1],
    }


def changed_images(x: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    rng, side = np.random.default_rng(seed), round(x.shape[1] ** 0.5)
    return {
        "clean": x,
        "pixel noise 0.3": np.clip(x + 0.3 * rng.normal(size=x.shape), 0, 1),
        "half the pixels lost": x * (rng.random(x.shape) < 0.5),
        "moved 2 pixels": np.roll(x.reshape(-1, side, side), 2, axis=2).reshape(x.shape),
    }


def error_without_units(key: jax.Array, weights: Any, test: Any, width: int, share: float) -> Any:
    """Each row loses its own random share of the hidden units, and the rest are scaled up."""
    net = jd.mlp((width, width), 10, rate=jax.numpy.array(share))
    logits = jd.apply(net, weights, test.x, jd.sample_masks(key, net, weights, test.x))
    return recipes.error(jax.nn.softmax(logits), test.y)


def run(config: Config, results: harness.Results) -> None:
    features = {}
    for seed in range(config.seeds):
        data = recipes.splits(config.dataset, config.rows, seed)
        key, mask_key = jax.random.split(jax.random.key(seed))
        x, y = jax.device_get(data.test)
        for name, rate in {"no dropout": 0, "dropout": 0.5}.items():
            net = recipes.lecture_net((config.width,) * 2, rate)
            params, epochs = recipes.fit_for_best_length(key, net, data, config.lengths)
            plain, weights = jd.mean_net(net, params)
            results.add("epochs chosen", name, {"epochs": epochs})
            for layer, units in enumerate(jd.activations(plain, weights, x)[1::2], start=1):
                results.add("units", f"layer {layer}, {name}", describe_units(np.asarray(units), y))
            for change, images in changed_images(x, seed).items():
                error = recipes.error(recipes.predict(plain, weights, images), y)
                results.add("test error % when the data change", change, {name: error})
            for share in config.removed:
                error = error_without_units(mask_key, weights, data.test, config.width, share)
                results.add("test error % by share of units removed", share, {name: error})
            features[name] = weights[0]["w"].T[:30]

    with results.figure("features", columns=3, size=(4, 3.5)) as axes:
        for ax, (name, weights) in zip(axes, features.items(), strict=False):
            harness.show_images(ax, weights, 6, f"first-layer weights, {name}", signed=True)
        labels = {"xlabel": "share of hidden units removed", "ylabel": "test error %"}
        results.curves(axes[2], "test error % by share of units removed", **labels)


if __name__ == "__main__":
    harness.main(run, Config(), quick=Config("digits", 900, width=64, lengths=(20,), seeds=2))
