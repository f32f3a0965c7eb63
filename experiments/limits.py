"""Where does dropout's uncertainty fail, and what can calibration or joined nets mend?

Two clusters of 1-D data, repeated more and more, beside the Bayesian posterior of the same net from
Hamiltonian Monte Carlo (BlackJAX's NUTS). An interrupted run carries on from its finished parts.

    python experiments/limits.py --out DIR    # about 4 minutes on one core
"""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import blackjax
import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
import recipes
from jax.flatten_util import ravel_pytree
from scipy import stats

import jaxdrop as jd
from jaxdrop.data import Rows

NOISE = 0.1
GRID = np.linspace(-2.5, 2.5, 101)[:, None]
REGIONS = {
    "at the data": (np.abs(GRID) >= 1) & (np.abs(GRID) <= 2),
    "in the gap": np.abs(GRID) < 0.5,
}


class Training(NamedTuple):
    """A `spread` above 0 is the deviation of the first layer's weights and biases at the start."""

    rate: float
    learning_rate: float
    spread: float


# Large steps and strong noise bring all nets to one function. Gentle ones leave their differences.
TRAININGS = {"usual": Training(0.1, 0.03, 0.0), "gentle": Training(0.02, 0.003, 4.0)}


@dataclass(frozen=True)
class Config:
    seeds: int = 3
    rows: int = 40
    copies: tuple[int, ...] = (1, 4, 16)
    width: int = 50
    rate: float = 0.1
    updates: int = 4000
    nets: int = 8
    trial_functions: int = 8
    activations: tuple[str, ...] = ("tanh", "relu", "sin")
    chains: int = 2
    draws: int = 250  # for each chain, after as many to warm up


def hidden_bump(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x) + np.exp(-4 * x**2)


def random_waves(seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Another smooth function, on which recipes are chosen."""
    frequencies, phases = np.random.default_rng(seed).uniform(0, [[4], [2 * np.pi]], (2, 4))
    return lambda x: np.sin(x * frequencies + phases).sum(1, keepdims=True) / 2


def observe(
    rng: np.random.Generator, rows: int, low: float = 1, high: float = 2, truth: Any = hidden_bump
) -> Rows:
    x = rng.uniform(low, high, (rows, 1)) * rng.choice([-1, 1], (rows, 1))
    return Rows(x, truth(x) + NOISE * rng.normal(size=x.shape))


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


@jax.jit(static_argnames="config")
def train_nets(key: jax.Array, net: jd.Net, data: Rows, training: Training, config: Config) -> Any:
    _, learning_rate, spread = training

    def train(key: jax.Array) -> Any:
        first, second, third = jax.random.split(key, 3)
        usual, last = jd.init(first, net, data.x)
        wide = {"w": spread * usual["w"], "b": spread * jax.random.normal(second, (config.width,))}
        start = jax.tree.map(lambda a, b: jnp.where(spread > 0, a, b), wide, usual), last
        optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, config.updates))
        options = {"optimizer": optimizer, "epochs": config.updates, "batch_size": config.rows}
        return jd.train(third, net, start, data, **options)[0].params

    return jax.vmap(train)(jax.random.split(key, config.nets))


def judge(predict: Any, rng: np.random.Generator, truth: Any) -> dict[str, float]:
    """The coverage of 90% intervals and the log-loss, from a mean and a variance for each row."""
    found = {}
    for region, bounds in {"at the data": (1, 2), "in the gap": (0, 0.5)}.items():
        x, y = observe(rng, 500, *bounds, truth)
        mean, variance = predict(x)
        interval = jd.metrics.gaussian_interval(mean, variance, 0.9)
        found[f"covered {region}, %"] = 100 * jd.metrics.interval_coverage(*interval, y)
        found[f"log-loss {region}"] = -stats.norm.logpdf(y, mean, variance**0.5).mean()
    return found


def try_recipes(seed: int, truth: Any, config: Config) -> dict[str, dict]:
    """Judge one net and several joined ones, for each activation and kind of training."""
    key, data = jax.random.key(seed), observe(np.random.default_rng(seed), config.rows, truth=truth)
    found = {}
    for activation, (kind, training) in itertools.product(config.activations, TRAININGS.items()):
        rate, head = jnp.array(training.rate), jd.Gaussian(NOISE)
        net = jd.mlp(config.width, 1, rate=rate, activation=activation, head=head)
        stacked = train_nets(key, net, data, training, config)
        nets = [jax.tree.map(operator.itemgetter(n), stacked) for n in range(config.nets)]
        for count in (1, config.nets):

            def predict(x: Any, net: jd.Net = net, nets: list = nets[:count]) -> Any:
                e = jd.join([jd.moment_ensemble(net, params, x) for params in nets])
                return e.mean, e.variance

            name = f"{activation}, {kind}, {count}"
            found[name] = judge(predict, np.random.default_rng([seed, 1]), truth)
    return found


def compare_recipes(config: Config, results: harness.Results, parts: dict) -> None:
    """The gap has no rows to validate on, so the last column comes from other functions."""
    for seed in range(config.seeds):
        for name, found in try_recipes(seed, hidden_bump, config).items():
            results.add("recipe and nets", name, found)

        def of_posterior(x: Any, seed: int = seed) -> Any:
            moments = parts[seed, config.copies[0]]["posterior"]
            mean, variance = (np.interp(x, GRID[:, 0], each) for each in moments)
            return mean, variance + NOISE**2

        found = judge(of_posterior, np.random.default_rng([seed, 1]), hidden_bump)
        results.add("recipe and nets", "posterior", found)
    for seed in range(100, 100 + config.trial_functions):
        for name, found in try_recipes(seed, random_waves(seed), config).items():
            loss = found["log-loss in the gap"]
            results.add("recipe and nets", name, {"in other functions' gaps": loss})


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

    compare_recipes(config, results, parts)

    with results.figure("bands", columns=2) as axes:
        part = parts[0, config.copies[0]]
        for ax, method in zip(axes, ("dropout", "posterior"), strict=True):
            mean, variance = np.array(part[method])
            jd.plots.bands(
                GRID, mean, NOISE**2, variance + NOISE**2, 0.95, data=part["data"], ax=ax
            )
            ax.set(title=method, ylim=(-3, 4))


if __name__ == "__main__":
    few = {"nets": 2, "trial_functions": 1, "activations": ("tanh",), "chains": 1, "draws": 20}
    harness.main(run, Config(), quick=Config(2, copies=(1,), width=5, updates=200, **few))
