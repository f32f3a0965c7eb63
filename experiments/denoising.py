"""What does input dropout do for an autoencoder's reconstructions and features?

The features' worth is the error of a linear classifier that gets few labels.

    python experiments/denoising.py --out DIR    # about 2 minutes on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import jax.numpy as jnp
import optax
import recipes

import jaxdrop as jd


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    rows: int = 20_000
    width: int = 256
    epochs: int = 25
    seeds: int = 3
    rates: tuple[float, ...] = (0.0, 0.25, 0.5, 0.75)
    labels: int = 1000


def autoencoder(rate: float, width: int, pixels: int) -> jd.Net:
    noise = jd.Dropout(jnp.asarray(rate), inverted=False)
    return jd.Net([noise, jd.Dense(width), jd.Activation("sigmoid"), jd.Dense(pixels)])


@jax.jit(static_argnames="epochs")
def learn_to_copy(key: jax.Array, net: jd.Net, x: jax.Array, epochs: int) -> Any:
    optimizer = optax.adam(recipes.decaying(0.01, epochs, len(x)))
    return recipes.fit(
        key,
        net,
        (x, x),
        optimizer=optimizer,
        epochs=epochs,
        loss=optax.sigmoid_binary_cross_entropy,
    )[0]


@jax.jit
def linear_error(key: jax.Array, data: recipes.Splits) -> jax.Array:
    """The test error of a linear classifier, with its L2 penalty chosen on validation rows."""
    net, center = jd.Net([jd.Dense(10)]), data.train.x.mean(0)
    options = {"optimizer": optax.adam(0.03), "epochs": 200, "batch_size": len(data.train.x)}

    def errors(l2: jax.Array) -> list[jax.Array]:
        params, _ = recipes.fit(key, net, (data.train.x - center, data.train.y), l2=l2, **options)
        return [recipes.error(recipes.predict(net, params, x - center), y) for x, y in data[1:]]

    validation, test = jax.lax.map(errors, jnp.array([1e-5, 1e-4, 1e-3, 1e-2]))
    return test[validation.argmin()]


def run(config: Config, results: harness.Results) -> None:
    pictures = {}
    for seed in range(config.seeds):
        data = recipes.splits(config.dataset, config.rows, seed)
        few = data._replace(train=data.train.take(slice(config.labels)))
        key, mask_key = jax.random.split(jax.random.key(seed))
        x = data.test.x
        half = jax.random.bernoulli(mask_key, 0.5, x.shape)
        results.add(
            "input rate", "raw pixels", {"classifier's test error %": linear_error(key, few)}
        )
        for rate in config.rates:
            net = autoencoder(rate, config.width, x.shape[1])
            params = learn_to_copy(key, net, data.train.x, config.epochs)
            # Scaled so that each net gets inputs as strong, on average, as those it learned from.
            clean, mended = (
                jax.nn.sigmoid(jd.apply(net, params, images)) for images in (x, 2 * x * half)
            )
            encoded = [rows._replace(x=jd.activations(net, params, rows.x)[2]) for rows in few]
            measures = {
                "classifier's test error %": linear_error(key, recipes.Splits(*encoded)),
                "pixel RMSE, clean": jnp.sqrt(jnp.mean((clean - x) ** 2)),
                "pixel RMSE, half lost": jnp.sqrt(jnp.mean((mended - x) ** 2)),
            }
            results.add("input rate", rate, measures)
            pictures[rate] = (
                jnp.concatenate([x[:6], (x * half)[:6], mended[:6]]),
                params[0]["w"].T[:18],
            )

    with results.figure("denoising", 2, len(pictures), size=(3, 1.85)) as axes:
        for (top, bottom), (rate, (images, weights)) in zip(axes.T, pictures.items(), strict=True):
            harness.show_images(top, images, 6, f"rate {rate}: true, given, rebuilt")
            harness.show_images(bottom, weights, 6, "features", signed=True)


if __name__ == "__main__":
    harness.main(
        run, Config(), quick=Config("digits", 900, 32, seeds=2, rates=(0.0, 0.5), labels=100)
    )
