"""Does dropout beat L1, L2 and early stopping, and how does it combine with decay and max-norm?

Each method tries five settings and keeps the one with the least validation error. With a known
teacher net: does dropout pull a student's weights toward the right values?

    python experiments/regularizers.py --out DIR    # about 14 minutes on one core
"""

import math
from dataclasses import dataclass
from typing import Any

import harness
import jax
import jax.numpy as jnp
import optax
import recipes

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    rows: int = 5000
    hidden: tuple[int, ...] = (256, 256)
    epochs: int = 120
    seeds: int = 3
    teachers: int = 20
    teacher_epochs: int = 2000


def compare_methods(config: Config, seed: int, results: harness.Results, trial: Any) -> None:
    data = recipes.splits(config.dataset, config.rows, seed)

    def tune(method: str, base: dict, candidates: list[dict]) -> dict:
        tried = [(trial(jax.random.key(seed), data, **base | c), base | c) for c in candidates]
        (_, scores), best = min(tried, key=lambda pair: pair[0][0])
        results.add("method", method, scores)
        results.add("settings chosen", method, best)
        return best

    def each(name: str, *values: float) -> list[dict]:
        return [{name: value} for value in values]

    off = {"rate": 0.0, "input_rate": 0.0, "l1": 0.0, "l2": 0.0, "max_norm": 1e3}
    off |= {"epochs": config.epochs}
    steps = each("learning_rate", 0.02, 0.05, 0.1, 0.2, 0.3)
    decays = each("l2", 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)  # under SGD, L2 is weight decay
    norms = each("max_norm", 1.0, 1.5, 2.0, 3.0, 4.0)
    both = [(0.2, 0.2), (0.5, 0.2), (0.2, 0.4), (0.35, 0.4), (0.5, 0.4)]
    plain = tune("none", off, steps)
    # Each shorter run has a whole schedule of its own, as the other methods do.
    shares = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
    tune("early stopping", plain, each("epochs", *(math.ceil(s * config.epochs) for s in shares)))
    tune("L1", plain, each("l1", 1e-6, 3e-6, 1e-5, 3e-5, 1e-4))
    tune("L2", plain, decays)
    tune("max-norm", plain, norms)
    tune("hidden dropout", plain, each("rate", 0.1, 0.2, 0.35, 0.5, 0.65))
    tune("input dropout", plain, each("input_rate", 0.1, 0.2, 0.3, 0.4, 0.5))
    dropout = tune("both dropouts", plain, [{"rate": a, "input_rate": b} for a, b in both])
    tune("both, and L2", dropout, decays)
    tune("both, and max-norm", dropout, norms)


def trial_for(config: Config) -> Any:
    """Every setting but the length is traced, so trials share their compiled code."""

    @jax.jit(static_argnames="epochs")
    def trial(key: jax.Array, data: recipes.Splits, epochs: int, **options: Any) -> Any:
        net = recipes.lecture_net(config.hidden, options.pop("rate"), options.pop("input_rate"))
        step = recipes.decaying(options.pop("learning_rate"), epochs, config.rows)
        optimizer = optax.sgd(step, momentum=0.9)
        params, _ = recipes.fit(key, net, data.train, optimizer=optimizer, epochs=epochs, **options)
        on_validation = recipes.error(
            recipes.predict(net, params, data.validation.x), data.validation.y
        )
        scores = recipes.scores(recipes.predict(net, params, data.test.x), data.test.y)
        return on_validation, scores | recipes.tempered_loss(net, params, data)

    return trial


def learn_from_teacher(key: jax.Array, rate: float, l1: float, l2: float, epochs: int) -> dict:
    """A 20-32-5 student starts at random, and fits 500 noisy labels from a 20-4-5 teacher."""
    keys = jax.random.split(key, 4)
    plain, x = jd.mlp(4, 5, rate=0, activation="tanh"), jax.random.normal(keys[0], (5000, 20))
    first, second = jd.init(keys[1], plain, x)
    teacher = first, {**second, "w": 5 * second["w"]}
    y = jax.random.categorical(keys[2], jd.apply(plain, teacher, x))
    net = jd.mlp(32, 5, rate=rate, activation="tanh", inverted=False)
    options = {"epochs": epochs, "batch_size": 500, "l1": l1, "l2": l2}
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, epochs))
    student, _ = recipes.fit(keys[3], net, (x[:500], y[:500]), optimizer=optimizer, **options)

    def loss(rows: slice) -> jax.Array:
        return jd.metrics.nll(recipes.predict(net, student, x[rows]), y[rows])

    learned, true = (
        logits - logits.mean(1, keepdims=True)
        for logits in (jd.apply(net, student, x), jd.apply(plain, teacher, x))
    )
    return {
        "alignment": alignment(student, teacher),
        "logits' error / their size": jnp.linalg.norm(learned - true) / jnp.linalg.norm(true),
        "test log-loss": loss(slice(1000, None)),
        "validation": loss(slice(500, 1000)),
    }


def alignment(student: Any, teacher: Any) -> jax.Array:
    """The cosine between a student's unit and the nearest of the teacher's, averaged over units.

    Each unit counts by the size of its weights. Shrinking all the weights changes nothing.
    """
    ours, theirs, norm = student[0]["w"], teacher[0]["w"], jnp.linalg.norm
    products = jnp.abs(ours.T @ (theirs / norm(theirs, axis=0))).max(1)
    outgoing = norm(student[1]["w"], axis=1)
    return products @ outgoing / (norm(ours, axis=0) @ outgoing)


def compare_students(config: Config, results: harness.Results) -> None:
    sizes = (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
    students = {
        "none": [(0.0, 0.0, 0.0)],
        "L1": [(0.0, size, 0.0) for size in sizes],
        "L2": [(0.0, 0.0, size) for size in sizes],
        "dropout": [(rate, 0.0, 0.0) for rate in (0.3, 0.5, 0.65, 0.8, 0.9)],
    }
    learn = jax.jit(jax.vmap(learn_from_teacher, (0, None, None, None, None)), static_argnums=4)
    for name, settings in students.items():
        keys, epochs = recipes.keys(config.teachers), config.teacher_epochs
        tried = [(learn(keys, *setting, epochs), max(setting)) for setting in settings]
        found, strength = min(tried, key=lambda each: each[0].pop("validation").mean())
        results.add("student", name, {"strength": strength} | found)


def run(config: Config, results: harness.Results) -> None:
    trial = trial_for(config)
    for seed in range(config.seeds):
        compare_methods(config, seed, results, trial)
    results.add_change("method", "test error %", baseline="none")
    compare_students(config, results)

    with results.figure("methods", size=(6, 3.4)) as ax:
        results.dots(ax, "method", "test error %")


if __name__ == "__main__":
    quick = Config("digits", 300, (32, 32), epochs=10, seeds=2, teachers=2, teacher_epochs=100)
    harness.main(run, Config(), quick)
