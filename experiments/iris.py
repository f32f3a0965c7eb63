"""Does the article's demo get 29 of 30 irises right, and does it owe that to dropout?

4-9-3, tanh, one case at a time, its mask rule, weights halved at the end; over many splits.

    python experiments/iris.py --out DIR    # about 1 minute on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax
import recipes

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    seeds: int = 100
    epochs: int = 500
    learning_rate: float = 0.05


@dataclass(frozen=True)
class ArticleDropout(jd.Noise):
    """Drop each unit with probability 1/2. If that drops all or none, flip one at random."""

    def sample(self, key: jax.Array, weights: None, shape: tuple[int, ...]) -> jax.Array:
        first, second = jax.random.split(key)
        kept = jax.random.bernoulli(first, 0.5, shape)
        all_alike = (kept == kept[..., :1]).all(-1, keepdims=True)
        chosen = jax.random.randint(second, (*shape[:-1], 1), 0, shape[-1]) == jnp.arange(shape[-1])
        return 1.0 * (kept ^ (all_alike & chosen))

    def mean(self, weights: None) -> float:
        return 0.5

    def outcome(self, weights: None, kept: jax.Array) -> tuple[jax.Array, jax.Array]:
        count, units = kept.sum(), len(kept)
        from_flips = (1.0 * (count == 1) + (count == units - 1)) / units
        return 1.0 * kept, ((count > 0) & (count < units)) * (1 + from_flips) / 2**units


def squared_error(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.l2_loss(jax.nn.softmax(logits), jax.nn.one_hot(labels, 3)).sum(-1)


def article_rule(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The squared error, with only the diagonal of the softmax's Jacobian in its gradient."""
    fixed = jax.lax.stop_gradient(logits)
    probs = jax.nn.softmax(fixed)
    slope = probs * (1 - probs) * (probs - jax.nn.one_hot(labels, 3))
    return squared_error(fixed, labels) + (slope * (logits - fixed)).sum(-1)


def run(config: Config, results: harness.Results) -> None:
    data, optimizer = recipes.iris_splits(config.seeds), optax.sgd(config.learning_rate)
    for rule, loss in {"article's gradient": article_rule, "true gradient": squared_error}.items():
        for kind, noise in {"dropout": [ArticleDropout()], "no dropout": []}.items():
            net = jd.Net([jd.Dense(9), jd.Activation("tanh"), *noise, jd.Dense(3)])

            def correct(
                key: jax.Array, train: Any, test: Any, net: jd.Net = net, loss: Any = loss
            ) -> jax.Array:
                options = {"optimizer": optimizer, "epochs": config.epochs, "batch_size": 1}
                params, _ = recipes.fit(key, net, train, loss=loss, **options)
                return (jd.apply(*jd.mean_net(net, params), test.x).argmax(1) == test.y).sum()

            counts = jax.jit(jax.vmap(correct))(recipes.keys(config.seeds), *data)
            spread = {
                "median": np.median(counts),
                "worst": counts.min(),
                "29 or 30, %": 100 * (counts >= 29),
            }
            results.add("training", f"{kind}, {rule}", {"right of 30": counts, **spread})

    with results.figure("spread", size=(6.5, 3.6)) as ax:
        counts = {row: cells["right of 30"] for row, cells in results.tables["training"].items()}
        edges = np.arange(min(map(min, counts.values())) - 0.5, 31)
        ax.hist(list(counts.values()), edges, label=list(counts))
        ax.set(xlabel="test flowers right, of 30", ylabel="splits")
        ax.legend()


if __name__ == "__main__":
    harness.main(run, Config(), quick=Config(seeds=10, epochs=50))
