"""Does the 2018 protocol of Gal and Ghahramani reproduce, and can one recipe of ours beat it?

Both choose their settings inside each split, on the last fifth of its training rows, and then
train on all of them. An interrupted run carries on from its finished parts.

    python experiments/uci.py --out DIR    # about 31 minutes on one core
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
import recipes
from sklearn.datasets import load_diabetes

import jaxdrop as jd
from jaxdrop.data import Rows

BATCH = 128
PROTEIN = "protein-tertiary-structure"  # the protocol gives it 5 splits, 100 units, half the epochs


class Published(NamedTuple):
    taus: tuple[float, ...]  # the protocol's grid of noise precisions
    log_likelihood: float
    stderr: float
    best: float  # of any method that we found, not always on these splits


PUBLISHED = {
    "bostonHousing": Published((0.1, 0.15, 0.2), -2.40, 0.04, -2.32),
    "concrete": Published((0.025, 0.05, 0.075), -2.93, 0.02, -2.82),
    "energy": Published((0.25, 0.5, 0.75), -1.21, 0.01, -1.01),
    "kin8nm": Published((150, 200, 250), 1.14, 0.01, 1.31),
    "naval-propulsion-plant": Published((30_000, 40_000, 50_000), 4.45, 0.0, 6.49),
    "power-plant": Published((0.05, 0.1, 0.15), -2.80, 0.01, -2.67),
    PROTEIN: Published((0.025, 0.05, 0.075), -2.87, 0.0, -2.47),
    "wine-quality-red": Published((2.5, 3.0, 3.5), -0.93, 0.01, -0.87),
    "yacht": Published((0.25, 0.5, 0.75), -1.25, 0.01, -0.47),
}


@dataclass(frozen=True)
class Config:
    seeds: int = 20  # one for each split
    protocol_sets: tuple[str, ...] = (
        "yacht",
        "bostonHousing",
        "energy",
        "concrete",
        "wine-quality-red",
    )
    protocol_epochs: int = 4000
    protocol_rates: tuple[float, ...] = (0.005, 0.01, 0.05, 0.1)
    sets: tuple[str, ...] = tuple(PUBLISHED)
    rates: tuple[float, ...] = (0.005, 0.04, 0.2)
    epochs: int = 120
    least_updates: int = 3000
    members: int = 1000


def standardize(train: Rows, test: Rows) -> tuple[Rows, Rows, float]:
    """Scale both by the training rows. Also returns the targets' standard deviation."""
    center, std = jd.data.center_and_scale(train.x)
    scaled = [
        Rows((x - center) / std, ((y - train.y.mean()) / train.y.std())[:, None])
        for x, y in (train, test)
    ]
    return *scaled, train.y.std()


def tune_and_test(method: Any, seed: int, train: Rows, test: Rows, settings: list) -> dict:
    """For each setting, `method` gives the log-likelihood of each of its variants, and the RMSE."""
    key, cut = jax.random.key(seed), int(0.8 * len(train.x))
    held_out, _ = method(
        key, *standardize(train.take(slice(cut)), train.take(slice(cut, None))), jnp.array(settings)
    )
    best, variant = np.unravel_index(np.nanargmax(held_out), held_out.shape)
    found, rmse = method(key, *standardize(train, test), jnp.array(settings)[best][None])
    return {"log-likelihood": found[0, variant], "RMSE": rmse[0], "rate": settings[best][0]}


def protocol(name: str, config: Config) -> Any:
    width, epochs = (
        (100, config.protocol_epochs // 2) if name == PROTEIN else (50, config.protocol_epochs)
    )

    def one(key: jax.Array, train: Rows, test: Rows, unit: float, setting: jax.Array) -> Any:
        rate, tau = setting
        net = jd.mlp(width, 1, rate=rate, input_rate=rate, head=jd.Gaussian(tau**-0.5 / unit))
        options = {"loss": optax.squared_error, "l2": 1e-4 * (1 - rate) / (2 * len(train.x) * tau)}
        train_key, mask_key = jax.random.split(key)
        params, _ = recipes.fit(
            train_key,
            net,
            train,
            optimizer=optax.adam(1e-3),
            epochs=epochs,
            batch_size=BATCH,
            **options,
        )
        e = jd.sample_ensemble(mask_key, net, params, test.x, y=test.y, members=config.members)
        return e.log_likelihood.mean()[None] - jnp.log(unit), unit * jnp.sqrt(
            jnp.mean((e.mean - test.y) ** 2)
        )

    return for_each_setting(one)


def ours(config: Config) -> Any:
    """2 x 100 ReLUs that learn their noise. The variants scale that noise's variance."""
    head = jd.Gaussian()

    def loss(outputs: jax.Array, y: jax.Array) -> jax.Array:
        # Weighted, or rows that fit badly are given up on (Seitzer et al. 2022).
        return head.loss(outputs, y) * jax.lax.stop_gradient(head.split(outputs)[1][:, 0])

    def one(key: jax.Array, train: Rows, test: Rows, unit: float, setting: jax.Array) -> Any:
        net, rows = jd.mlp((100, 100), 1, rate=setting[0], head=head), len(train.x)
        epochs = max(config.epochs, config.least_updates * BATCH // rows)
        optimizer = optax.chain(
            optax.clip_by_global_norm(1.0), optax.adam(recipes.decaying(5e-3, epochs, rows, BATCH))
        )
        train_key, mask_key = jax.random.split(key)
        params, _ = recipes.fit(
            train_key, net, train, optimizer=optimizer, loss=loss, epochs=epochs, batch_size=BATCH
        )
        mean, std = head.split(
            jd.sample_members(mask_key, net, params, test.x, members=config.members // 4)
        )
        scaled = jax.vmap(
            lambda scale: jd.metrics.mixture_log_likelihood(mean, scale * std**2, test.y)
        )
        return scaled(2 ** jnp.arange(-2, 4.1, 0.5)) - jnp.log(unit), unit * jnp.sqrt(
            jnp.mean((mean.mean(0) - test.y) ** 2)
        )

    return for_each_setting(one)


def for_each_setting(one: Any) -> Any:
    return jax.jit(lambda *data: jax.lax.map(lambda setting: one(*data[:-1], setting), data[-1]))


def load(name: str, config: Config) -> list[tuple[Rows, Rows]]:
    if name == "diabetes":  # embedded, for --quick
        return [
            jd.data.split(seed, load_diabetes(return_X_y=True), 44) for seed in range(config.seeds)
        ]
    return jd.data.load_uci(name, min(config.seeds, 5) if name == PROTEIN else config.seeds)


def run(config: Config, results: harness.Results) -> None:
    def evaluate(table: str, name: str, method: Any, settings: list) -> None:
        for seed, split in enumerate(load(name, config)):
            results.add(
                table,
                name,
                results.once(
                    f"{table}-{name}-{seed}", tune_and_test, method, seed, *split, settings
                ),
            )
        if name in PUBLISHED:
            _, value, stderr, best = PUBLISHED[name]
            beside = (
                {"its standard error": stderr} if table == "protocol" else {"best published": best}
            )
            results.add(table, name, {"published in 2018": value, **beside})

    for name in config.protocol_sets:
        taus = PUBLISHED[name].taus if name in PUBLISHED else (3e-4, 4e-4)
        evaluate(
            "protocol",
            name,
            protocol(name, config),
            list(itertools.product(config.protocol_rates, taus)),
        )
    for name in config.sets:
        evaluate("ours", name, ours(config), [(rate,) for rate in config.rates])

    with results.figure("gain", size=(7, 3.4)) as ax:
        for name, cells in results.tables["ours"].items():
            gain = np.subtract(cells["log-likelihood"], cells.get("published in 2018", 0))
            results.add("gain", name, {"our log-likelihood less 2018's": gain})
        results.dots(ax, "gain", "our log-likelihood less 2018's")
        ax.axvline(0, color="0.5", linewidth=1)


if __name__ == "__main__":
    sets = {"protocol_sets": ("diabetes",), "sets": ("diabetes",)}
    harness.main(
        run,
        Config(),
        quick=Config(2, protocol_epochs=50, epochs=20, least_updates=1, members=32, **sets),
    )
