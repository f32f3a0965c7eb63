"""The time and peak memory of fresh processes: with more members, and with more rows on a disk."""

import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from timing import once, print_table, seconds

import jaxdrop as jd

ROWS = (500_000, 1_000_000, 2_000_000)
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


def measure(label: str, function: Callable, *arguments: Any) -> list[str]:
    spent = once(lambda: function(*arguments))
    # Unlike `getrusage`, Linux's own count does not inherit the parent's peak.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return [label, seconds(spent), f"{int(peak) * 1024 / 1e6:,.0f} MB"]


if __name__ == "__main__":
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder) / "x.npy"
        np.save(path, np.random.default_rng(0).random((ROWS[-1], 100), np.float32))
        jobs = [
            *((f"large net, 2,000 rows, {n:,} members", with_members, n) for n in (100, 2000)),
            *((f"predict {rows:,} mapped rows", predict, path, rows) for rows in ROWS),
            (f"predict {ROWS[-1]:,} rows from a generator", predict, path, ROWS[-1], True),
            (f"train an epoch on {ROWS[-1]:,} mapped rows", train, path),
        ]
        lines = (fresh.submit(measure, *job).result() for job in jobs)
        print_table(["", "time, compiling included", "peak memory"], lines)
