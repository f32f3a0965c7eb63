"""Other numbers of rows reuse compiled code and get right answers."""

import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close

import jaxdrop as jd
from jaxdrop.data.tables import read_table

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(4000, 5)).astype(np.float32), RNG.integers(3, size=4000)
NET = jd.mlp((6,), 3)
PARAMS = jd.init(KEY, NET, X)


def train(rows):
    data, options = (X[:rows], Y[:rows]), {"epochs": 2, "batch_size": 32, "l2": 1 / rows}
    return jd.train(KEY, NET, PARAMS, data, optimizer=optax.adam(0.01), validation=data, **options)


def masked(rows):
    return jd.activations(NET, PARAMS, X[:rows], jd.sample_masks(KEY, NET, PARAMS, X[:rows]))


CASES = {
    "sampled": (lambda n: jd.sample_ensemble(KEY, NET, PARAMS, X[:n], members=8), [31, 1, 7, 100]),
    "exact": (lambda n: jd.exact_ensemble(NET, PARAMS, X[:n], y=Y[:n]), [31, 2, 100]),
    "closed form": (lambda n: jd.moment_ensemble(NET, PARAMS, X[:n]), [31, 2, 100]),
    "masks": (masked, [31, 2, 1000]),
    "resident training": (train, [200, 131, 500]),
    "streamed training": (train, [1700, 1999, 3001]),
}


@pytest.mark.parametrize("name", CASES)
def test_other_row_counts_compile_nothing_and_equal_an_exact_fit(name, compiles):
    function, (first, *others) = CASES[name]
    function(first)
    results = []
    assert not compiles(lambda: results.extend(map(function, others)))
    # Under jit nothing is padded, so that call shows that compiles are being counted.
    assert compiles(lambda: results.append(jax.jit(lambda: function(others[-1]))()))
    assert_trees_close(*results[-2:], 2e-5)


def test_a_loss_that_looks_at_the_whole_batch_sees_no_padding():
    def share_of_first_class(outputs, y):
        return outputs[:, 0] * 0 + (y == 0).mean()

    data, options = (X[:37], Y[:37]), {"optimizer": optax.sgd(0.1), "epochs": 1, "batch_size": 32}
    _, history = jd.train(
        KEY, NET, PARAMS, data, loss=share_of_first_class, validation=data, **options
    )
    np.testing.assert_allclose([history.loss, history.validation_loss], np.mean(Y[:37] == 0), 1e-6)


@pytest.mark.slow
def test_a_repeated_command_compiles_nothing(tmp_path):
    model = jd.estimators.DropoutClassifier(8, rate=0.1, updates=10, members=2)
    table = tmp_path / "table.csv"
    table.write_text("a,b,kind\n" + "".join(f"{a},{b},{'xy'[int(a > 0)]}\n" for a, b in X[:20, :2]))
    schema, rows, _ = read_table(table, "kind")
    jd.save(tmp_path / "model", {"schema": schema, "estimator": model.fit(*rows)})
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}

    def misses():
        command = [sys.executable, "-m", "jaxdrop", "predict", "model", table, "--out", "out.csv"]
        explained = environment | {"JAX_EXPLAIN_CACHE_MISSES": "1"}
        run = subprocess.run(command, cwd=tmp_path, env=explained, capture_output=True, check=True)
        return run.stderr.count(b"COMPILATION CACHE MISS"), (tmp_path / "out.csv").read_text()

    (first, written), (second, again) = misses(), misses()
    assert (first > 0, second, again) == (True, 0, written)
