"""Does dropout cut the errors of a conv net that overfits Fashion-MNIST?

python experiments/convnet.py --out DIR    # about 6 minutes on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import numpy as np
import optax
import recipes

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "fashion-mnist"
    rows: int = 6000
    channels: int = 16
    epochs: int = 30
    seeds: int = 3


# The noise after each pooling layer, and after the dense layer.
NOISES = {
    "no dropout": ([], []),
    "dense layer": ([], [jd.Dropout(0.5, inverted=False)]),
    "dense layer and channels": (
        [jd.ChannelDropout(0.1, inverted=False)],
        [jd.Dropout(0.5, inverted=False)],
    ),
    "every layer": ([jd.Dropout(0.25, inverted=False)], [jd.Dropout(0.5, inverted=False)]),
}


def conv_net(channels: int, early: list, late: list) -> jd.Net:
    relu = jd.Activation("relu")
    blocks = [
        [jd.Conv(c, padding="same"), jd.MaxPool(), relu, *early] for c in (channels, 2 * channels)
    ]
    return jd.Net([*blocks[0], *blocks[1], jd.Flatten(), jd.Dense(128), relu, *late, jd.Dense(10)])


@jax.jit(static_argnames="epochs")
def train(key: jax.Array, net: jd.Net, data: recipes.Splits, epochs: int) -> Any:
    optimizer = optax.adam(recipes.decaying(3e-3, epochs, len(data.train.x)))
    validation = data.validation.take(slice(2000))
    return recipes.fit(
        key, net, data.train, optimizer=optimizer, epochs=epochs, validation=validation
    )


def run(config: Config, results: harness.Results) -> None:
    curves: dict[str, list] = {name: [] for name in NOISES}
    for seed in range(config.seeds):
        flat = recipes.splits(config.dataset, config.rows, seed)
        data = recipes.Splits(*map(recipes.as_images, flat))
        for name, noises in NOISES.items():
            net = conv_net(config.channels, *noises)
            params, history = train(jax.random.key(seed), net, data, config.epochs)
            on_train, on_test = (
                recipes.predict(net, params, rows.x) for rows in (data.train, data.test)
            )
            fitted = {"training error %": recipes.error(on_train, data.train.y)}
            results.add("dropout on", name, fitted | recipes.scores(on_test, data.test.y))
            curves[name].append(history.validation_loss)

    with results.figure("validation", size=(6, 3.8)) as ax:
        jd.plots.learning_curves(
            {k: np.array(c) for k, c in curves.items()}, label="validation log-loss", ax=ax
        )


if __name__ == "__main__":
    harness.main(run, Config(), quick=Config("digits", 500, channels=4, epochs=5, seeds=2))
