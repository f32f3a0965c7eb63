"""Does dropout beat L1, L2 and early stopping, and how does it combine with decay and max-norm?

Each method tries five settings and keeps the one with the least validation error. With a known
teacher net: do penalties pull weights toward zero, and dropout toward the right values?

    python experiments/regularizers.py --out DIR    # about 6 minutes on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import jax.numpy as jnp
import optax
import recipes
from jax.flatten_util import ravel_pytree

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    rows: int = 5000
    hidden: tuple[int, ...] = (256, 256)
    epochs: int = 60
    seeds: int = 3
    teachers: int = 20
    teacher_epochs: int = 2000


def compare_methods(config: Config, seed: int, results: harness.Results, trial: Any) -> None:
    data = recipes.splits(config.dataset, config.rows, seed)

    def tune(method: str, base: dict, candidates: list[dict], stop: bool = False) -> dict:
        tried = [(trial(jax.random.key(seed), data, base | c, stop), base | c) for c in candidates]
        (_, scores), best = min(tried, key=lambda pair: pair[0][0])
        results.add("method", method, scores)
        results.add("settings chosen", method, best)
        return best

    def each(name: str, *values: float) -> list[dict]:
        return [{name: value} for value in values]

    off = {"rate": 0.0, "input_rate": 0.0, "l1": 0.0, "l2": 0.0, "max_norm": 1e3}
    steps = each("learning_rate", 0.02, 0.05, 0.1, 0.2, 0.3)
    decays = each("l2", 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)  # under SGD, L2 is weight decay
    norms = each("max_norm", 1.0, 1.5, 2.0, 3.0, 4.0)
    rates = [(0.2, 0.0), (0.5, 0.0), (0.2, 0.2), (0.5, 0.2), (0.3, 0.4)]
    plain = tune("none", off, steps)
    tune("early stopping", off, steps, stop=True)
    tune("L1", plain, each("l1", 1e-6, 3e-6, 1e-5, 3e-5, 1e-4))
    tune("L2", plain, decays)
    tune("max-norm", plain, norms)
    dropout = tune("dropout", plain, [{"rate": a, "input_rate": b} for a, b in rates])
    tune("dropout and L2", dropout, decays)
    tune("dropout and max-norm", dropout, norms)


def trial_for(config: Config) -> Any:
    """Every setting is traced, so all trials share two compiles."""

    @jax.jit(static_argnames="stop")
    def trial(key: jax.Array, data: recipes.Splits, setting: dict, stop: bool) -> Any:
        options = dict(setting)
        net = recipes.lecture_net(config.hidden, options.pop("rate"), options.pop("input_rate"))
        step = options.pop("learning_rate")
        if stop:
            options |= {"validation": data.validation, "patience": 10}
        else:
            step = recipes.decaying(step, config.epochs, config.rows)
        optimizer = optax.sgd(step, momentum=0.9)
        params, _ = recipes.fit(
            key, net, data.train, optimizer=optimizer, epochs=config.epochs, **options
        )
        on_validation = recipes.error(
            recipes.predict(net, params, data.validation.x), data.validation.y
        )
        return on_validation, recipes.scores(recipes.predict(net, params, data.test.x), data.test.y)

    return trial


def learn_from_teacher(key: jax.Array, rate: float, l1: float, l2: float, epochs: int) -> dict:
    """The student starts as its teacher, so their units correspond, and then fits noisy labels."""
    keys = jax.random.split(key, 4)
    plain, x = jd.mlp(16, 5, rate=0, activation="tanh"), jax.random.normal(keys[0], (5000, 20))
    first, second = jd.init(keys[1], plain, x)
    teacher = first, {**second, "w": 5 * second["w"]}
    y = jax.random.categorical(keys[2], jd.apply(plain, teacher, x))
    net = jd.mlp(16, 5, rate=rate, activation="tanh", inverted=False)
    start = first, {**second, "w": teacher[1]["w"] / (1 - rate)}
    options = {"epochs": epochs, "batch_size": 500, "l1": l1, "l2": l2}
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, epochs))
    state, _ = jd.train(keys[3], net, start, (x[:500], y[:500]), optimizer=optimizer, **options)
    student = jd.mean_net(net, state.params)[1]
    learned, true = (ravel_pytree([layer["w"] for layer in p])[0] for p in (student, teacher))
    norm = jnp.linalg.norm
    return {
        "length / teacher's": norm(learned) / norm(true),
        "cosine with teacher": learned @ true / norm(learned) / norm(true),
        "distance / teacher's length": norm(learned - true) / norm(true),
        "test log-loss": jd.metrics.nll(recipes.predict(plain, student, x[500:]), y[500:]),
    }


def run(config: Config, results: harness.Results) -> None:
    trial = trial_for(config)
    for seed in range(config.seeds):
        compare_methods(config, seed, results, trial)

    students = {"none": (0.0, 0.0, 0.0)}
    students |= {f"L1 {size}": (0.0, size, 0.0) for size in (3e-4, 1e-3, 3e-3)}
    students |= {f"L2 {size}": (0.0, 0.0, size) for size in (3e-4, 1e-3, 3e-3)}
    students |= {f"dropout {rate}": (rate, 0.0, 0.0) for rate in (0.1, 0.3, 0.5)}
    learn = jax.jit(jax.vmap(learn_from_teacher, (0, None, None, None, None)), static_argnums=4)
    for name, setting in students.items():
        results.add(
            "student", name, learn(recipes.keys(config.teachers), *setting, config.teacher_epochs)
        )

    with results.figure("methods", size=(6, 3.4)) as ax:
        results.dots(ax, "method", "test error %")


if __name__ == "__main__":
    quick = Config("digits", 300, (32, 32), epochs=10, seeds=2, teachers=2, teacher_epochs=100)
    harness.main(run, Config(), quick)
