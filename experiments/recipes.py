"""The few steps that several experiments take: split the data, train from scratch, score."""

import functools
import math
from typing import Any, NamedTuple

import jax
import optax

import jaxdrop as jd
from jaxdrop.data import Rows

BATCH = 100

_load = functools.cache(jd.data.load)


class Splits(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows


def splits(dataset: str, rows: int, seed: int) -> Splits:
    """A random `rows` of the training set, a sixth of it to validate on, and the test set."""
    data = _load(dataset)
    rest, validation = jd.data.split(seed, data.train, len(data.train.x) // 6)
    return jax.device_put(Splits(rest.take(slice(rows)), validation, data.test))


def lecture_net(hidden: tuple[int, ...], rate: Any = 0.5, input_rate: Any = 0.0) -> jd.Net:
    """Ten classes, ReLUs, and masks of 0 and 1."""
    return jd.mlp(hidden, 10, rate=rate, input_rate=input_rate, inverted=False)


def fit(key: jax.Array, net: jd.Net, data: Rows, **options: Any) -> tuple[Any, jd.History]:
    """Draw parameters and train them. Pure, so it goes under `jit` and `vmap`."""
    first, second = jax.random.split(key)
    state, history = jd.train(second, net, jd.init(first, net, data[0]), data, **options)
    return state.params, history


def decaying(learning_rate: Any, epochs: int, rows: int, batch_size: int = BATCH) -> optax.Schedule:
    return optax.cosine_decay_schedule(learning_rate, epochs * math.ceil(rows / batch_size))


@jax.jit(static_argnames="epochs")
def fit_with_adam(key: jax.Array, net: jd.Net, data: Rows, epochs: int) -> Any:
    """The usual recipe: Adam from 0.003 down a cosine, in batches of 100."""
    return fit(
        key, net, data, optimizer=optax.adam(decaying(3e-3, epochs, len(data[0]))), epochs=epochs
    )[0]


def fit_for_best_length(
    key: jax.Array, net: jd.Net, data: Splits, lengths: tuple[int, ...]
) -> tuple[Any, int]:
    """Train for each number of epochs, and keep the net of least validation error.

    Dropout needs longer than a plain net does, so no one length is fair to both. Each length gets
    a whole schedule, because a net that is stopped in the middle of one has not settled.
    """
    trained = [(fit_with_adam(key, net, data.train, epochs), epochs) for epochs in lengths]
    x, y = data.validation
    return min(trained, key=lambda each: error(predict(net, each[0], x), y))


def tempered_loss(net: jd.Net, params: Any, data: Splits) -> dict[str, jax.Array]:
    """The test log-loss at the validation rows' temperature, which forgives mere overconfidence."""
    held, test = (jd.apply(net, params, rows.x) for rows in (data.validation, data.test))
    temperature = jd.calibration.fit_temperature(held, data.validation.y)
    probs = jd.calibration.apply_temperature(test, temperature)
    return {"with a temperature": jd.metrics.nll(probs, data.test.y)}


def predict(net: jd.Net, params: Any, x: Any) -> jax.Array:
    """The mean net's probabilities."""
    return jax.nn.softmax(jd.apply(net, params, x))


def error(probs: Any, labels: Any) -> jax.Array:
    """In per cent."""
    return 100 * (1 - jd.metrics.accuracy(probs, labels))


def scores(probs: Any, labels: Any) -> dict[str, jax.Array]:
    return {"test error %": error(probs, labels), "test log-loss": jd.metrics.nll(probs, labels)}


def iris_splits(count: int) -> tuple[Rows, Rows]:
    """The training and test rows of many 120/30 splits, stacked for `vmap`."""
    pairs = [jd.data.load("iris", seed)[:2] for seed in range(count)]
    return jax.tree.map(lambda *parts: jax.numpy.stack(parts), *pairs)


def keys(seeds: int) -> jax.Array:
    return jax.vmap(jax.random.key)(jax.numpy.arange(seeds))


def as_images(rows: Rows) -> Rows:
    side = math.isqrt(rows.x.shape[1])
    return rows._replace(x=rows.x.reshape(-1, side, side, 1))
