"""Where does dropout's uncertainty fail, and what can calibration mend?

Two clusters of 1-D data, repeated more and more, beside the Bayesian posterior of the same net from
Hamiltonian Monte Carlo (BlackJAX's NUTS). An interrupted run carries on from its finished parts.

    python experiments/limits.py --out DIR    # about 1 minute on one core
"""

from dataclasses import dataclass
from typing import Any

import blackjax
import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
import recipes
from jax.flatten_util import ravel_pytree

import jaxdrop as jd
from jaxdrop.data import Rows

NOISE = 0.1
GRID = np.linspace(-2.5, 2.5, 101)[:, None]
REGIONS = {
    "at the data": (np.abs(GRID) >= 1) & (np.abs(GRID) <= 2),
    "in the gap": np.abs(GRID) < 0.5,
}


@dataclass(frozen=True)
class Config:
    seeds: int = 3
    rows: int = 40
    copies: tuple[int, ...] = (1, 4, 16)
    width: int = 50
    rate: float = 0.1
    updates: int = 4000
    chains: int = 2
    draws: int = 250  # for each chain, after as many to warm up


def observe(rng: np.random.Generator, rows: int, low: float = 1, high: float = 2) -> Rows:
    x = rng.uniform(low, high, (rows, 1)) * rng.choice([-1, 1], (rows, 1))
    return Rows(x, np.sin(2 * x) + np.exp(-4 * x**2) + NOISE * rng.normal(size=x.shape))


@jax.jit(static_argnames="config")
def posterior(key: jax.Array, data: Rows, copies: int, config: Config) -> jax.Array:
    """Draws of the function on the grid: (chains, draws, points)."""
    net = jd.mlp(config.width, 1, rate=0, activation="tanh", head=jd.Gaussian(NOISE))
    shapes = jd.init(key, net, data.x)
    start, unflatten = ravel_pytree(shapes)
    # Each weight is standard normal times these, so the prior's functions vary on the data's scale.
    scales = ({"w": 2.0, "b": 2.0}, {"w": 1.5 * config.width**-0.5, "b": 1.0})

    def outputs(flat: jax.Array, x: Any) -> jax.Array:
        return jd.apply(net, jax.tree.map(jnp.multiply, unflatten(flat), scales), x)

    def log_density(flat: jax.Array) -> jax.Array:
        return -flat @ flat / 2 - copies * net.head.loss(outputs(flat, data.x), data.y).sum()

    def chain(key: jax.Array) -> jax.Array:
        first, second, third = jax.random.split(key, 3)
        warm_up = blackjax.window_adaptation(blackjax.nuts, log_density)
        (state, tuned), _ = warm_up.run(first, jax.random.normal(second, start.shape), config.draws)

        def step(state: Any, key: jax.Array) -> Any:
            state, _ = blackjax.nuts(log_density, **tuned).step(key, state)
            return state, outputs(state.position, GRID)[:, 0]

        return jax.lax.scan(step, state, jax.random.split(third, config.draws))[1]

    return jax.lax.map(chain, jax.random.split(key, config.chains))


def coverage(predict: Any, rng: np.random.Generator) -> dict[str, dict]:
    """Of 90% intervals, as they come and after each repair on held-out rows from the clusters."""
    held_out, found = observe(rng, 500), {}
    e = predict(held_out.x)
    scale = jd.calibration.fit_variance_scale(e.mean, e.variance, held_out.y)
    scores = jd.calibration.residual_scores(e.mean, e.variance, held_out.y)
    threshold = jd.calibration.conformal_threshold(scores, coverage=0.9)
    for region, (x, y) in {
        "at the data": observe(rng, 500),
        "in the gap": observe(rng, 500, 0, 0.5),
    }.items():
        e = predict(x)
        for repair, interval in {
            "none": jd.metrics.gaussian_interval(e.mean, e.variance, 0.9),
            "variance scaling": jd.metrics.gaussian_interval(e.mean, scale * e.variance, 0.9),
            "conformal": jd.calibration.conformal_intervals(e.mean, e.variance, threshold),
        }.items():
            found.setdefault(repair, {})[f"covered {region}, %"] = (
                100 * jd.metrics.interval_coverage(*interval, y)
            )
    return found


def measure(seed: int, copies: int, config: Config) -> dict:
    rng, (train_key, mask_key, chain_key) = (
        np.random.default_rng(seed),
        jax.random.split(jax.random.key(seed), 3),
    )
    data = observe(rng, config.rows)
    net = jd.mlp(config.width, 1, rate=config.rate, activation="tanh", head=jd.Gaussian(NOISE))
    options = {
        "optimizer": optax.adam(optax.cosine_decay_schedule(0.03, config.updates)),
        "batch_size": config.rows,
    }
    repeated = data.take(np.tile(np.arange(config.rows), copies))
    params, _ = recipes.fit(train_key, net, repeated, epochs=config.updates // copies, **options)

    def predict(x: Any) -> jd.Ensemble:
        return jd.sample_ensemble(mask_key, net, params, x, members=1024)

    e, draws = predict(GRID), posterior(chain_key, data, copies, config)
    halves = draws[:, : config.draws // 2 * 2].reshape(2 * config.chains, -1, len(GRID))
    return {
        "data": data,
        "dropout": (e.mean[:, 0], e.disagreement[:, 0]),
        "posterior": (draws.mean((0, 1)), draws.var((0, 1))),
        "R-hat": blackjax.diagnostics.potential_scale_reduction(halves).max(),
        "coverage": coverage(predict, rng),
    }


def run(config: Config, results: harness.Results) -> None:
    parts = {}
    for seed in range(config.seeds):
        for copies in config.copies:
            part = parts[seed, copies] = results.once(
                f"{seed}-{copies}", measure, seed, copies, config
            )
            for region, inside in REGIONS.items():
                for method in ("dropout", "posterior"):
                    spread = np.sqrt(part[method][1])[inside[:, 0]].mean()
                    results.add("copies of the data", copies, {f"{method} {region}": spread})
            results.add("copies of the data", copies, {"worst R-hat": part["R-hat"]})
        for repair, covered in parts[seed, config.copies[0]]["coverage"].items():
            results.add("repair", repair, covered)

    with results.figure("bands", columns=2) as axes:
        part = parts[0, config.copies[0]]
        for ax, method in zip(axes, ("dropout", "posterior"), strict=True):
            mean, variance = np.array(part[method])
            jd.plots.bands(
                GRID, mean, NOISE**2, variance + NOISE**2, 0.95, data=part["data"], ax=ax
            )
            ax.set(title=method, ylim=(-3, 4))


if __name__ == "__main__":
    harness.main(
        run, Config(), quick=Config(2, copies=(1,), width=5, updates=200, chains=1, draws=20)
    )
