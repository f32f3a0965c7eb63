"""Every function of a net beside plain JAX, on narrow, wide, many-class and convolutional nets."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from baselines import means
from timing import against_plain, print_table

import jaxdrop as jd

KEY, MEMBERS = jax.random.key(0), 20
CONV = [jd.Conv(12), jd.Activation("relu"), jd.Dropout(0.25), jd.Conv(12), jd.Activation("relu")]
# The net, a row's shape, and the most rows, which are fewer where plain JAX would take minutes.
NETS = {
    "21-40-40-2, rate 0.05": (jd.mlp((40, 40), 2, rate=0.05), (21,), 100_000),
    "190-600-600-2, rate 0.8": (jd.mlp((600, 600), 2, rate=0.8), (190,), 10_000),
    "50-150-1000, rate 0.3": (jd.mlp(150, 1000, rate=0.3), (50,), 10_000),
    "conv, 14 × 14": (jd.Net([*CONV, jd.Flatten(), jd.Dropout(), jd.Dense(5)]), (14, 14, 3), 3000),
}


def forward(net: jd.Net, params: Any, x: Any, key: Any = None) -> tuple[list, list]:
    """Every layer's output, and the masks, drawn for each row as Flax does."""
    values, masks = [], []
    for index, (layer, weights) in enumerate(net.steps(params)):
        if isinstance(layer, jd.Conv):
            layout = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, weights["w"], (1, 1), "SAME", None, None, layout)
        elif isinstance(layer, jd.Dense):
            x = x @ weights["w"]
        elif not isinstance(layer, jd.Dropout):
            x = layer(None, x)
        elif key is not None:
            kept = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - layer.rate, x.shape)
            masks.append(kept / (1 - layer.rate))
            x = x * masks[-1]
        x = x + weights["b"] if weights else x
        values.append(x)
    return values, masks


def members(net: jd.Net, params: Any, x: Any, key: Any = KEY) -> jax.Array:
    keys = jax.random.split(key, MEMBERS)
    batch = MEMBERS if x.size < 10_000 else None
    return jax.lax.map(lambda key: forward(net, params, x, key)[0][-1], keys, batch_size=batch)


def ensemble(net: jd.Net, params: Any, x: Any) -> Any:
    return means(jax.nn.log_softmax(members(net, params, x)))


def trainer(net: jd.Net, x: Any, y: Any) -> Callable:
    """An epoch as a jitted step in a loop: inside a `scan`, a convolution's gradient is slow."""
    adam = optax.adam(1e-3)

    @jax.jit
    def step(state: Any, key: Any, index: int, x: Any, y: Any, chosen: Any) -> Any:
        def loss(params: Any) -> jax.Array:
            logits = forward(net, params, x[chosen], jax.random.fold_in(key, index))[0][-1]
            return optax.softmax_cross_entropy_with_integer_labels(logits, y[chosen]).mean()

        updates, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    def epoch(params: Any) -> Any:
        state, order = (params, jax.jit(adam.init)(params)), jax.random.permutation(KEY, len(x))
        for index, chosen in enumerate(jax.device_get(order).reshape(-1, min(len(x), 100))):
            state = step(state, KEY, index, x, y, chosen)
        return state

    return epoch


def cases(net: jd.Net, x: Any) -> Iterator[tuple[str, Callable, Callable]]:
    params, y, adam = jd.init(KEY, net, x), jnp.arange(len(x)) % 2, optax.adam(1e-3)
    model, few = (net, params, x), (net, params, x[:20_000])

    def plain(function: Callable, model: Any = model) -> Callable:
        return functools.partial(jax.jit(lambda *model: function(*model)), *model)

    yield "apply", lambda: jd.apply(*model), plain(lambda *m: forward(*m)[0][-1])
    yield "activations", lambda: jd.activations(*model), plain(lambda *m: forward(*m)[0])
    masks = functools.partial(jax.jit(lambda key: forward(*model, key)[1]), KEY)
    yield "sample_masks", lambda: jd.sample_masks(KEY, *model), masks
    yield (
        "sample_members",
        lambda: jd.sample_members(KEY, *few, members=MEMBERS),
        plain(members, few),
    )
    yield (
        "sample_ensemble",
        lambda: jd.sample_ensemble(KEY, *model, members=MEMBERS),
        plain(ensemble),
    )
    if len(params[-1]["b"]) <= 128:
        yield "moment_ensemble", lambda: jd.moment_ensemble(*model), plain(ensemble)
    yield (
        "train, an epoch",
        lambda: jd.train(KEY, net, params, (x, y), optimizer=adam, epochs=1, progress=False),
        functools.partial(trainer(net, x, y), params),
    )


def table(name: str) -> None:
    net, shape, most = NETS[name]
    counts, lines = (1, 100, most), {}
    for rows in counts:
        for function, *calls in cases(net, jax.random.normal(KEY, (rows, *shape))):
            lines.setdefault(function, [function]).append(against_plain(*calls))
    print_table([name, *(f"{rows:,} row{'s' * (rows > 1)}" for rows in counts)], lines.values())


if __name__ == "__main__":
    for name in NETS:
        table(name)
