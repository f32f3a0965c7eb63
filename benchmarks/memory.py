"""The time and peak memory of fresh processes: with more members, rows, outputs and calls."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from timing import once, peak_bytes, print_table, seconds

import jaxdrop as jd

ROWS = (500_000, 2_000_000)
KEPT = ("entropy", "mutual_information")
NET = jd.mlp((128, 128), 10)


def with_members(members: int) -> Any:
    key, net = jax.random.key(0), jd.mlp((800, 800), 10)
    x = jax.random.uniform(key, (2000, 784))
    return jd.sample_ensemble(key, net, jd.init(key, net, x), x, members=members)


def predict(path: Path, rows: int, batches: bool = False) -> Any:
    key, x = jax.random.key(0), np.load(path, mmap_mode="r")[:rows]
    params, rng = jd.init(key, NET, x), np.random.default_rng(0)
    made = (rng.random((1000, 100), np.float32) for _ in range(rows // 1000))
    return jd.sample_ensemble(key, NET, params, made if batches else x, members=16)


def train(path: Path) -> Any:
    key, x = jax.random.key(0), np.load(path, mmap_mode="r")
    data, options = (x, np.arange(len(x)) % 10), {"epochs": 1, "progress": False}
    return jd.train(key, NET, jd.init(key, NET, x), data, optimizer=optax.adam(1e-3), **options)


def language_model(rows: int, keep: tuple[str, ...] | None = None) -> Any:
    def fn(key: jax.Array, weights: jax.Array, row: jax.Array) -> jax.Array:
        return (row * jax.random.bernoulli(key, 0.9, row.shape)) @ weights

    rng = np.random.default_rng(0)
    weights, x = rng.random((16, 50_257), np.float32), rng.random((rows, 128, 16), np.float32)
    return jd.sample_ensemble(jax.random.key(0), fn, weights, x, members=32, keep=keep)


def new_functions(calls: int) -> None:
    """Each call has a new function with another rate in it, so each one compiles."""
    key, x = jax.random.key(0), np.ones((1, 3), np.float32)
    for rate in np.linspace(0.1, 0.9, calls).tolist():

        def fn(key: jax.Array, _: None, row: jax.Array, rate: float = rate) -> jax.Array:
            return row * jax.random.bernoulli(key, 1 - rate, row.shape)

        jd.sample_members(key, fn, None, x, members=2)


def write(path: Path) -> None:
    np.save(path, np.random.default_rng(0).random((ROWS[-1], 100), np.float32))


def measure(label: str, function: Callable, *arguments: Any) -> list[str]:
    spent = once(lambda: function(*arguments))
    return [label, seconds(spent), f"{peak_bytes() / 1e6:,.0f} MB"]


if __name__ == "__main__":
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder) / "x.npy"
        fresh.submit(write, path).result()  # A child would inherit this process's peak.
        jobs = [
            *((f"large net, 2,000 rows, {n:,} members", with_members, n) for n in (100, 2000)),
            *((f"predict {rows:,} mapped rows", predict, path, rows) for rows in ROWS),
            (f"predict {ROWS[-1]:,} rows from a generator", predict, path, ROWS[-1], True),
            (f"train an epoch on {ROWS[-1]:,} mapped rows", train, path),
            ("1 row of 128 tokens, 50,257 classes, 32 members", language_model, 1),
            *((f"{n} such rows, with keep=", language_model, n, KEPT) for n in (5, 20)),
            *((f"{n} calls, each with a new rate", new_functions, n) for n in (100, 400)),
        ]
        lines = (fresh.submit(measure, *job).result() for job in jobs)
        print_table(["", "time, compiling included", "peak memory"], lines)
