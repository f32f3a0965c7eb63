"""Training, against PyTorch and against a jitted Flax step in a loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from baselines import FlaxNet, fashion, torch_mlp
from timing import print_race, race

import jaxdrop as jd

KEY = jax.random.key(0)


def with_torch(model: Any, optimizer: Any, data: Any, epochs: int, batch_size: int) -> Callable:
    x, y = torch.tensor(data.x), torch.tensor(data.y).long()

    def train() -> None:
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()

    return train


def with_flax(optimizer: optax.GradientTransformation, data: Any) -> Callable:
    model = FlaxNet()
    params = model.init(KEY, data.x[:1])
    state = params, optimizer.init(params), jax.random.key(1)

    @jax.jit(donate_argnums=0)
    def step(state: Any, x: jax.Array, y: jax.Array) -> Any:
        params, moments, key = state
        key, mask_key = jax.random.split(key)

        def loss(params: Any) -> jax.Array:
            logits = model.apply(params, x, rngs={"dropout": mask_key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        updates, moments = optimizer.update(jax.grad(loss)(params), moments, params)
        return optax.apply_updates(params, updates), moments, key

    def train() -> Any:
        nonlocal state
        for batch in np.random.default_rng(0).permutation(len(data.x)).reshape(-1, 100):
            state = step(state, data.x[batch], data.y[batch])
        return state

    return train


def with_jaxdrop(net: jd.Net, params: Any, data: Any, **options: Any) -> Callable:
    data = jax.tree.map(jnp.asarray, data)
    return lambda: jd.train(KEY, net, params, data, progress=False, **options)


def article() -> None:
    data, net = jd.data.load("iris").train, jd.mlp((9,), 3, activation="tanh")
    params = jd.init(KEY, net, data.x)
    model = torch_mlp(params, [0, 0.5], "Tanh")
    contenders = {
        "jaxdrop": with_jaxdrop(
            net, params, data, optimizer=optax.sgd(0.05), epochs=500, batch_size=1
        ),
        "PyTorch": with_torch(model, torch.optim.SGD(model.parameters(), 0.05), data, 500, 1),
    }
    print_race("4-9-3, 60,000 single-case updates", race(contenders))


def epoch() -> None:
    data, net, adam = fashion().train, jd.mlp((800, 800), 10), optax.adam(1e-3)
    params = jd.init(KEY, net, data.x)
    first, second = (torch_mlp(params, [0, 0.5, 0.5]) for _ in range(2))
    contenders = {
        "jaxdrop": with_jaxdrop(net, params, data, optimizer=adam, epochs=1),
        "Flax, a jitted step in a loop": with_flax(adam, data),
        "PyTorch": with_torch(first, torch.optim.Adam(first.parameters()), data, 1, 100),
        "PyTorch, fused Adam": with_torch(
            second, torch.optim.Adam(second.parameters(), fused=True), data, 1, 100
        ),
    }
    print_race("784-800-800-10, one epoch, batch 100, Adam", race(contenders))


if __name__ == "__main__":
    article()
    epoch()
