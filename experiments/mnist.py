"""Can a net with no convolution or augmentation match the dropout paper's 1.06% on MNIST?

A few recipes get a short run on validation data. The best is then trained on all 60,000 rows, and
only those runs see the test set. An interrupted run carries on from its finished parts.

    python experiments/mnist.py --out DIR    # about 32 minutes on one core
"""

import time
from dataclasses import dataclass
from typing import Any

import harness
import jax
import optax
import recipes
import tyro

import jaxdrop as jd
from jaxdrop.data import Rows


@dataclass(frozen=True)
class Recipe:
    centred: bool  # centre the pixels on 0.5 first, so that the background gets noise too
    input_rate: float
    rate: float
    smoothing: float


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    hidden: tuple[int, ...] = (1000, 500, 250)
    batch_size: int = 250
    trial_epochs: int = 20
    epochs: int = 100
    seeds: int = 3
    candidates: tyro.conf.Suppress[tuple[Recipe, ...]] = (
        Recipe(False, 0.3, 0.3, 0.1),
        Recipe(True, 0.3, 0.15, 0.0),
        Recipe(True, 0.3, 0.15, 0.1),
        Recipe(True, 0.4, 0.15, 0.1),
    )


def build(recipe: Recipe, hidden: tuple[int, ...]) -> jd.Net:
    layers: list[jd.Layer] = [jd.GaussianDropout(recipe.input_rate)]
    if recipe.centred:
        layers = [jd.Activation(lambda x: x - 0.5), *layers, jd.Activation(lambda x: x + 0.5)]
    for width in hidden:
        layers += [jd.Dense(width), jd.Activation("relu"), jd.GaussianDropout(recipe.rate)]
    return jd.Net([*layers, jd.Dense(10)])


def attempt(
    seed: int, recipe: Recipe, train: Rows, held_out: Rows, epochs: int, config: Config
) -> dict:
    def loss(logits: jax.Array, y: jax.Array) -> Any:
        return optax.softmax_cross_entropy(
            logits, optax.smooth_labels(jax.nn.one_hot(y, 10), recipe.smoothing)
        )

    start, net = time.perf_counter(), build(recipe, config.hidden)
    steps = epochs * len(train.x) // config.batch_size
    optimizer = optax.adamw(
        optax.warmup_cosine_decay_schedule(0, 2e-3, steps // 20, steps), weight_decay=0.05
    )
    options = {
        "optimizer": optimizer,
        "loss": loss,
        "epochs": epochs,
        "batch_size": config.batch_size,
    }
    params, _ = recipes.fit(jax.random.key(seed), net, train, **options)
    error = float(recipes.error(recipes.predict(net, params, held_out.x), held_out.y))
    return {"error %": error, "minutes": (time.perf_counter() - start) / 60}


def run(config: Config, results: harness.Results) -> None:
    data = jd.data.load(config.dataset)
    tuning = jd.data.split(0, data.train, len(data.train.x) // 6)
    errors = {}
    for index, recipe in enumerate(config.candidates):
        errors[recipe] = results.once(
            f"trial-{index}", attempt, 0, recipe, *tuning, config.trial_epochs, config
        )["error %"]
        results.add("candidate", describe(recipe), {"validation error %": errors[recipe]})
    best = min(errors, key=errors.get)
    for seed in range(config.seeds):
        found = results.once(
            f"seed-{seed}", attempt, seed, best, data.train, data.test, config.epochs, config
        )
        results.add(
            "recipe",
            describe(best),
            {"test error %": found["error %"], "minutes a seed": found["minutes"]},
        )

    with results.figure("error", size=(8, 1.8)) as ax:
        results.dots(ax, "recipe", "test error %")
        for value, style in {1.06: "--", 0.95: ":"}.items():
            ax.axvline(value, color="0.4", linestyle=style, label=f"the paper's {value}")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))


def describe(recipe: Recipe) -> str:
    pixels = "centred" if recipe.centred else "raw"
    return (
        f"{pixels} pixels {recipe.input_rate}, hidden {recipe.rate}, smoothing {recipe.smoothing}"
    )


if __name__ == "__main__":
    quick = Config(
        "digits", (32,), 50, trial_epochs=3, epochs=10, seeds=2, candidates=Config.candidates[:2]
    )
    harness.main(run, Config(), quick)
