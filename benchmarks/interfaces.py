"""What the other benchmarks leave: the import, commands, estimators' methods, sweeps and files."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from plain_nets import MEMBERS, forward, members
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPRegressor
from timing import against_plain, once, print_table, race, seconds

import jaxdrop as jd

KEY = jax.random.key(0)
X, Y = make_friedman1(100_000, random_state=0)
IMPORT = "import time, jax, optax; t = time.time(); import jaxdrop; print(time.time() - t)"


def commands(folder: Path) -> Iterator[list[str]]:
    for rows in (1, 100, 1000, 100_000):
        table, header = np.column_stack([X, Y])[:rows], ",".join("abcdefghijy")
        np.savetxt(folder / f"{rows}.csv", table, "%.5f", ",", header=header, comments="")
    predictions = (f"predict model {rows}.csv --out out.csv" for rows in (1, 100, 100_000))
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    for line in ("compare", "fit 1000.csv --target y --out model", *predictions):
        command = [sys.executable, "-m", "jaxdrop", *line.split()]
        run = functools.partial(
            subprocess.run, command, cwd=folder, env=environment, check=True, capture_output=True
        )
        yield [f"jaxdrop {line}", seconds(once(run)), seconds(once(run))]


def methods() -> Iterator[list[str]]:
    x, y, options = X[:500], Y[:500], {"rate": 0.1, "updates": 200}
    regressor = jd.estimators.DropoutRegressor(**options).fit(x, y)
    classifier = jd.estimators.DropoutClassifier(**options).fit(x, y > 14)
    single = MLPRegressor(
        hidden_layer_sizes=(128, 128), max_iter=5, n_iter_no_change=1, tol=1e9
    ).fit(x, y)
    named = {
        "regressor": (regressor, "predict predict_interval predict_uncertainty"),
        "classifier": (classifier, "predict_proba predict_set predict_uncertainty"),
        "one pass of scikit-learn's MLP": (single, "predict"),
    }
    for kind, (model, names) in named.items():
        for name in names.split():
            calls = {n: functools.partial(getattr(model, name), X[:n]) for n in (1, 100, 100_000)}
            times = race(calls, rounds=1).values()
            yield [f"{kind}: {name}", *(f"{seconds(t.later)} ({t.first:.1f})" for t in times)]


def others(folder: Path) -> Iterator[list[str]]:
    net, x, y = jd.mlp((300, 300), 2), jnp.float32(X[:900]), jnp.int32(Y[:900] > 14)
    params, rates = jd.init(KEY, net, x), jnp.linspace(0.1, 0.6, 6)

    @jax.jit
    def init(key: jax.Array) -> list[jax.Array]:
        keys = jax.random.split(key, len(params))
        return [jax.random.normal(k, p["w"].shape) / 17 for k, p in zip(keys, params, strict=True)]

    def run(rate: jax.Array) -> jax.Array:
        options = {"optimizer": optax.adam(1e-3), "epochs": 2}
        return jd.train(KEY, jd.mlp((300, 300), 2, rate=rate), params, (x, y), **options)[1].loss

    @jax.jit
    def gap(params: list, x: jax.Array) -> jax.Array:
        """No error bars, and so no verdict."""
        geometric = jax.nn.softmax(members(net, params, x).mean(0))
        return jnp.std(geometric - jax.nn.softmax(forward(net, params, x)[0][-1]))

    def store() -> object:
        np.savez(folder / "plain.npz", *jax.tree.leaves(params))
        with np.load(folder / "plain.npz") as archive:
            return list(map(jnp.asarray, archive.values()))

    jax.clear_caches()
    brief = {"members": MEMBERS, "convergence": False}
    for name, ours, plain in [
        ("init", lambda: jd.init(KEY, net, x), lambda: init(KEY)),
        ("mean_net", lambda: jd.mean_net(net, params), lambda: [p["w"] / 2 for p in params]),
        ("stratified_keys", lambda: jd.stratified_keys(KEY, 99), lambda: jax.random.split(KEY, 99)),
        (
            "sweep, compiling included",
            lambda: jd.sweep(run, rates),
            lambda: jax.jit(jax.vmap(run))(rates),
        ),
        (
            "compare, against one gap",
            lambda: jd.analysis.compare(KEY, net, params, x, y, **brief),
            lambda: gap(params, x),
        ),
        ("save and load", lambda: jd.save(folder / "m", params) or jd.load(folder / "m"), store),
    ]:
        yield [name, against_plain(ours, plain)]


if __name__ == "__main__":
    extra = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(3)]
    print(f"\nimport jaxdrop takes {np.median(extra):.2f} s more than jax and optax.")
    with tempfile.TemporaryDirectory() as folder:
        print_table(["10-300-300-2, 900 rows", "jaxdrop / plain"], others(Path(folder)))
        print_table(["later calls (first, s)", "1 row", "100 rows", "100,000 rows"], methods())
        print_table(["", "first run", "repeated"], commands(Path(folder)))
