"""The closed form's time, and its error beside that of 100 independent masks."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
from baselines import fashion, plain_ensemble, trained
from timing import print_race, print_table, race

import jaxdrop as jd

KEY = jax.random.key(0)


def errors(net: jd.Net, params: Any, x: Any) -> list[str]:
    """Mean total variation and mean absolute error of mutual information: ours, then sampled."""
    truth = jd.sample_ensemble(jax.random.key(99), net, params, x, members=8192)

    def error(e: jd.Ensemble) -> list[float]:
        variation = np.abs(e.arithmetic - truth.arithmetic).sum(-1).mean() / 2
        return [variation, np.abs(e.mutual_information - truth.mutual_information).mean()]

    keys = jax.random.split(KEY, 5)
    sampled = [
        error(jd.sample_ensemble(k, net, params, x, members=100, stratified=False)) for k in keys
    ]
    pairs = zip(error(jd.moment_ensemble(net, params, x)), np.mean(sampled, 0), strict=True)
    return [f"{value:.4f}" for pair in pairs for value in pair]


def nets() -> Iterator[list[str]]:
    for input_rate in (0.0, 0.2):
        net, params, x = trained(input_rate)
        yield [f"784-800-800-10, input rate {input_rate}", *errors(net, params, x[:500])]
    train, x = fashion().train.take(slice(20_000)), fashion().test.x[:500]
    # A hundred classes: each kind of clothing, in ten grades of brightness.
    grade = np.argsort(np.argsort(train.x.mean(1))) * 10 // len(train.x)
    for hidden, activation, y in [
        ((256, 256), "tanh", train.y),
        ((256, 256), "gelu", train.y),
        ((128, 128), "relu", train.y),
        ((32, 32), "relu", train.y),
        ((128,) * 5, "relu", train.y),
        ((256, 256), "relu", 10 * train.y + grade),
    ]:
        net = jd.mlp(hidden, int(y.max()) + 1, activation=activation)
        state, _ = jd.train(
            KEY, net, jd.init(KEY, net, x), (train.x, y), optimizer=optax.adam(1e-3), epochs=10
        )
        name = "-".join(map(str, (784, *hidden, y.max() + 1)))
        yield [f"{name}, {activation}", *errors(net, state.params, x)]


if __name__ == "__main__":
    net, params, x = trained()
    plain = plain_ensemble([0, 0.5, 0.5], 100, "map")
    contenders = {
        "moment_ensemble": lambda: jd.moment_ensemble(net, params, x),
        "plain JAX, 100 masks": lambda: plain(KEY, params, x),
    }
    print_race("784-800-800-10, 2,000 rows", race(contenders))
    header = ["probabilities: closed form", "100 masks", "information: closed form", "100 masks"]
    print_table(["mean error on 500 rows", *header], nets())
