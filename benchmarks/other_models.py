"""Flax models at rate 0.1 through `adapt`, and a small net, against a jitted loop over keys."""

import functools
from collections.abc import Iterator

import flax.linen as nn
import jax
import numpy as np
from baselines import means, plain_ensemble
from timing import print_table, race, seconds

import jaxdrop as jd

KEY, MEMBERS, RATE = jax.random.key(0), 20, 0.1
RNG = np.random.default_rng(0)


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for channels in (32, 64, 64):
            x = nn.max_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
            x = nn.Dropout(RATE, deterministic=not train)(x)
        return nn.Dense(10)(x.reshape(len(x), -1))


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool) -> jax.Array:
        x, drop = nn.Embed(1000, 128)(tokens), nn.Dropout(RATE, deterministic=not train)
        for _ in range(2):
            attention = nn.MultiHeadAttention(4, dropout_rate=RATE, deterministic=not train)
            x = nn.LayerNorm()(x + drop(attention(x)))
            x = nn.LayerNorm()(x + drop(nn.Dense(128)(nn.gelu(nn.Dense(512)(x)))))
        return nn.Dense(9)(x)


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for _ in range(2):
            x = nn.Dropout(RATE, deterministic=not train)(nn.RNN(nn.GRUCell(128))(x))
        return nn.Dense(5)(x[:, -1])


MODELS = {
    "convolutions on 32 × 32 images": (ConvNet(), np.float32(RNG.random((500, 32, 32, 3)))),
    "a transformer that tags 64 tokens": (Tagger(), RNG.integers(1000, size=(200, 64))),
    "two GRUs over 50 steps": (Recurrent(), np.float32(RNG.random((500, 50, 16)))),
}


@functools.partial(jax.jit, static_argnums=0)
def looped(module: nn.Module, variables: dict, x: jax.Array) -> tuple[jax.Array, ...]:
    def member(key: jax.Array) -> jax.Array:
        return jax.nn.log_softmax(module.apply(variables, x, train=True, rngs={"dropout": key}))

    together = MEMBERS if len(x) == 1 else None
    return means(jax.lax.map(member, jax.random.split(KEY, MEMBERS), batch_size=together))


def line(name: str, model: tuple, x: np.ndarray, plain: functools.partial) -> list[str]:
    sample = functools.partial(jd.sample_ensemble, KEY, *model, x, members=MEMBERS)
    ours, theirs = race({"ours": sample, "plain": plain}).values()
    later = f"{seconds(ours.later)} / {seconds(theirs.later)}"
    return [name, f"{len(x):,}", later, f"{ours.first:.1f} s / {theirs.first:.1f} s"]


def lines() -> Iterator[list[str]]:
    net, x = jd.mlp((40, 40), 2, rate=RATE), np.float32(RNG.random((100, 21)))
    params, plain = jd.init(KEY, net, x), plain_ensemble([0, RATE, RATE], MEMBERS, "vmap")
    yield line("a 21-40-40-2 net", (net, params), x, functools.partial(plain, KEY, params, x))
    for name, (module, x) in MODELS.items():
        variables = jax.jit(module.init, static_argnums=2)(KEY, x[:1], False)
        for rows in (x[:1], x):
            plain = functools.partial(looped, module, variables, rows)
            yield line(name, jd.adapt(module, variables), rows, plain)


if __name__ == "__main__":
    print_table(["jaxdrop / plain JAX", "rows", "later calls", "first call"], lines())
