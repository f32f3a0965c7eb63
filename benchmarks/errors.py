"""How often sampling errors exceed three `stderr`, against exact ensembles of narrow nets."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import make_friedman1
from timing import print_table

import jaxdrop as jd

KEY, SEEDS, ROWS = jax.random.key(0), 200, 100
RATES = (0.002, 0.02, 0.1, 0.5)
DESIGNS = [{"members": 8}, {"members": 32}, {"members": 128}, {"tolerance": 0.03}]


def trained(head: jd.Head, outputs: int, train: tuple, rate: float) -> tuple[jd.Net, Any]:
    # The first layer has no dropout, so that all 2^20 sub-networks can be evaluated.
    traced = jnp.float32(rate)
    net = jd.mlp((64, 10, 10), outputs, rate=(0, traced, traced), head=head)
    options = {"optimizer": optax.adam(3e-3), "epochs": 40, "progress": False}
    return net, jd.train(KEY, net, jd.init(KEY, net, train[0]), train, **options)[0].params


def measure(head: jd.Head, outputs: int, train: tuple, x: np.ndarray) -> Iterator[list[str]]:
    models = [trained(head, outputs, train, rate) for rate in RATES]
    answers = [jd.exact_ensemble(*model, x) for model in models]
    for options in DESIGNS:

        @jax.jit
        def sample(model: tuple, options: dict = options) -> jd.Ensemble:
            keys = jax.random.split(KEY, SEEDS)
            return jax.lax.map(lambda key: jd.sample_ensemble(key, *model, x, **options), keys)

        for rate, model, exact in zip(RATES, models, answers, strict=True):
            e, exact = jax.device_get((sample(model), exact))
            errors = e.arithmetic - exact.arithmetic
            of_information = np.abs(e.mutual_information - exact.mutual_information)
            middle = (np.abs(exact.arithmetic - 0.5) < 0.45) | (not head.has_labels)
            bias = errors.mean(0) / options.get("tolerance", np.nan)
            yield [
                f"{options}, rate {rate}",
                f"{np.mean(np.abs(errors) > 3 * e.stderr + 1e-6):.2%}",
                f"{np.mean(of_information > 3 * e.mutual_information_stderr + 1e-6):.2%}",
                f"{np.linalg.norm(e.stderr[:, middle]) / np.linalg.norm(errors[:, middle]):.1f}",
                f"{np.mean(bias**2) ** 0.5:.2f}, {np.abs(bias).max():.2f}"
                * ("tolerance" in options),
            ]


if __name__ == "__main__":
    columns = ["means", "information", "overstated by", "bias / tolerance: RMS, worst"]
    images = jd.data.load("fashion-mnist")
    lines = measure(jd.Softmax(), 10, images.train.take(slice(5000)), images.test.x[:ROWS])
    print_table(["Fashion-MNIST: beyond 3 stderr", *columns], lines)
    x, y = make_friedman1(5000 + ROWS, noise=1, random_state=0)
    lines = measure(jd.Gaussian(0.2), 1, (x[ROWS:], (y[ROWS:] - y.mean()) / y.std()), x[:ROWS])
    print_table(["Friedman's regression: beyond 3 stderr", *columns], lines)
