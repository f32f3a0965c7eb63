"""Which rates are best, and where do learned rates settle?

And is a bigger net with dropout better than a small one without, and how much longer does it train?

    python experiments/rates.py --out DIR    # about 6 minutes on one core
"""

from dataclasses import dataclass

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
    epochs: int = 60
    seeds: int = 3
    width: int = 256
    rates: tuple[float, ...] = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8)
    input_rates: tuple[float, ...] = (0.0, 0.2, 0.4, 0.6)
    widths: tuple[int, ...] = (32, 128, 512)
    learned_rows: tuple[int, ...] = (500, 5000, 50_000)


def sweep_rates(
    key: jax.Array, data: recipes.Splits, config: Config, results: harness.Results
) -> None:
    for rate in config.rates:
        for input_rate in config.input_rates:
            # Arrays are traced, so the whole grid compiles once.
            net = recipes.lecture_net((config.width,) * 2, jnp.array(rate), jnp.array(input_rate))
            params = recipes.fit_with_adam(key, net, data.train, config.epochs)
            for name, (x, y) in {"validation": data.validation, "test": data.test}.items():
                error = recipes.error(recipes.predict(net, params, x), y)
                results.add(f"{name} error % by hidden rate", rate, {f"inputs {input_rate}": error})


@jax.jit(static_argnames="epochs")
def train_until_best(key: jax.Array, net: jd.Net, data: recipes.Splits, epochs: int) -> dict:
    """A steady learning rate, so that no schedule decides when the net is at its best."""
    options = {"validation": data.validation.take(slice(2000)), "patience": 20}
    params, history = recipes.fit(
        key, net, data.train, optimizer=optax.adam(1e-3), epochs=epochs, **options
    )
    best = 1 + jnp.nanargmin(history.validation_loss)
    return recipes.scores(recipes.predict(net, params, data.test.x), data.test.y) | {
        "best epoch": best
    }


def learn_rates(seed: int, rows: int, config: Config, results: harness.Results) -> None:
    train, _, test = recipes.splits(config.dataset, rows, seed)
    block = [jd.ConcreteDropout(), jd.Dense(config.width), jd.Activation("relu")]
    net = jd.Net([*block, *block, jd.ConcreteDropout(), jd.Dense(10)])
    epochs = config.epochs * config.rows * 2 // rows  # as many updates at every size
    params = recipes.fit_with_adam(jax.random.key(seed), net, train, epochs)
    rates = [jax.nn.sigmoid(weights["logit"]) for weights in params[::2]]
    named = dict(zip(("input rate", "first hidden", "second hidden"), rates, strict=True))
    results.add(
        "training rows", rows, named | recipes.scores(recipes.predict(net, params, test.x), test.y)
    )


def run(config: Config, results: harness.Results) -> None:
    for seed in range(config.seeds):
        key, data = jax.random.key(seed), recipes.splits(config.dataset, config.rows, seed)
        sweep_rates(key, data, config, results)
        for width in config.widths:
            for kind, rates in {"no dropout": (0, 0), "dropout": (0.5, 0.2)}.items():
                net = recipes.lecture_net((width, width), *rates)
                results.add(
                    "net",
                    f"2 x {width}, {kind}",
                    train_until_best(key, net, data, 5 * config.epochs),
                )
        for rows in config.learned_rows:
            learn_rates(seed, rows, config, results)

    with results.figure("rates", size=(6, 3.8)) as ax:
        results.curves(
            ax,
            "validation error % by hidden rate",
            xlabel="hidden rate",
            ylabel="validation error %",
        )


if __name__ == "__main__":
    grids = {
        "rates": (0.0, 0.5),
        "input_rates": (0.0, 0.2),
        "widths": (32,),
        "learned_rows": (500,),
    }
    harness.main(run, Config(), quick=Config("digits", 500, epochs=10, seeds=2, width=32, **grids))
