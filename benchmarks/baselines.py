"""What a skilled user would write without jaxdrop, and the trained nets that benchmarks share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxdrop as jd

ERROR_ROWS = 250  # errors are measured on these, with many seeds; times on all 2,000


def plain_ensemble(
    rates: Sequence[float], members: int, loop: str, shared: bool = False
) -> Callable:
    """MC dropout for a ReLU net, with a rate before each dense layer. It returns both means and
    the mean entropy. As in Flax, every row draws its own masks, unless they are `shared`."""

    def member(key: jax.Array, params: Any, x: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(params))
        for index, (layer, rate) in enumerate(zip(params, rates, strict=True)):
            x = jax.nn.relu(x) if index else x
            if rate:
                kept = jax.random.bernoulli(
                    keys[index], 1 - rate, x.shape[1:] if shared else x.shape
                )
                x = jnp.where(kept, x / (1 - rate), 0)
            x = x @ layer["w"] + layer["b"]
        return jax.nn.log_softmax(x)

    @jax.jit
    def ensemble(key: jax.Array, params: Any, x: jax.Array) -> tuple[jax.Array, ...]:
        one, keys = functools.partial(member, params=params, x=x), jax.random.split(key, members)
        return means(jax.vmap(one)(keys) if loop == "vmap" else jax.lax.map(one, keys))

    return ensemble


def means(logs: jax.Array) -> tuple[jax.Array, ...]:
    """The mean probabilities, log-probabilities and entropy of members on axis 0."""
    probs = jnp.exp(logs)
    return probs.mean(0), logs.mean(0), -(probs * logs).sum(-1).mean(0)


class FlaxNet(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.Dropout(0.5, deterministic=False)(nn.relu(nn.Dense(800)(x)))
        return nn.Dense(10)(x)


def torch_mlp(params: Any, rates: Sequence[float], activation: str = "ReLU") -> Any:
    """The same net in PyTorch, with the same weights."""
    import torch

    layers = []
    for index, (weights, rate) in enumerate(zip(params, rates, strict=True)):
        linear = torch.nn.Linear(*weights["w"].shape)
        linear.weight.data = torch.tensor(np.asarray(weights["w"]).T.copy())
        linear.bias.data = torch.tensor(np.asarray(weights["b"]))
        layers += [getattr(torch.nn, activation)()] if index else []
        layers += [torch.nn.Dropout(rate), linear] if rate else [linear]
    return torch.nn.Sequential(*layers)


fashion = functools.cache(lambda: jd.data.load("fashion-mnist"))


@functools.cache
def trained(input_rate: float = 0.0, rate: float = 0.5) -> tuple[jd.Net, Any, jax.Array]:
    """784-800-800-10 after 5 epochs of Fashion-MNIST, and 2,000 test rows."""
    net, data = jd.mlp((800, 800), 10, rate=rate, input_rate=input_rate), fashion()
    params = jd.init(jax.random.key(0), net, data.train.x)
    state, _ = jd.train(
        jax.random.key(1), net, params, data.train, optimizer=optax.adam(1e-3), epochs=5
    )
    return net, state.params, jnp.asarray(data.test.x[:2000])


def members_to_match(target: float, estimate: Callable[..., Any], truth: jax.Array) -> int:
    """The fewest members with which `estimate(key, members)` has no more than this error."""
    counts = [*range(16, 24), *range(24, 64, 4), 64, 100]
    return next(n for n in counts if squared_error(lambda k, n=n: estimate(k, n), truth) <= target)


def squared_error(estimate: Callable[[jax.Array], Any], truth: jax.Array, seeds: int = 24) -> float:
    """The mean squared error of `estimate(key)` over several keys."""
    keys = jax.random.split(jax.random.key(7), seeds)
    return float(np.mean([jnp.mean((estimate(key) - truth) ** 2) for key in keys]))
