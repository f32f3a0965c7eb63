"""Training, against PyTorch and against a jitted Flax step in a loop."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import torch
from baselines import FlaxNet, fashion, torch_mlp
from timing import once, print_race, print_table, race

import jaxdrop as jd

KEY, ADAM, LARGE = jax.random.key(0), optax.adam(1e-3), jd.mlp((800, 800), 10)


def with_torch(model: Any, optimizer: Any, data: Any, epochs: int, batch_size: int) -> Callable:
    x, y = torch.tensor(data.x), torch.tensor(data.y).long()

    def train() -> None:
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()

    return train


class FlaxTrainer:
    """A jitted step in a loop. Each call is one more epoch."""

    def __init__(self, key: jax.Array, data: Any) -> None:
        params = FlaxNet().init(key, data.x[:1])
        self.state, self.data = (params, ADAM.init(params), jax.random.fold_in(key, 1)), data
        self.shuffler = np.random.default_rng(0)

    def __call__(self) -> Any:
        for batch in self.shuffler.permutation(len(self.data.x)).reshape(-1, 100):
            self.state = flax_step(self.state, *self.data.take(batch))
        return self.state

    @property
    def params(self) -> Any:
        return tuple({"w": p["kernel"], "b": p["bias"]} for p in self.state[0]["params"].values())


@jax.jit(donate_argnums=0)
def flax_step(state: Any, x: jax.Array, y: jax.Array) -> Any:
    params, moments, key = state
    key, mask_key = jax.random.split(key)

    def loss(params: Any) -> jax.Array:
        logits = FlaxNet().apply(params, x, rngs={"dropout": mask_key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    updates, moments = ADAM.update(jax.grad(loss)(params), moments, params)
    return optax.apply_updates(params, updates), moments, key


class Trainer:
    """The same with jaxdrop."""

    def __init__(self, key: jax.Array, data: Any, **options: Any) -> None:
        self.key, self.data, self.options = key, data, options
        self.state = jd.init(key, LARGE, data.x)

    def __call__(self) -> Any:
        options = {"optimizer": ADAM, "epochs": 1, "progress": False, **self.options}
        self.state, _ = jd.train(self.key, LARGE, self.state, self.data, **options)
        return self.state

    @property
    def params(self) -> Any:
        return self.state.params


TRAINERS = {
    "Flax, a jitted step in a loop": FlaxTrainer,
    "jaxdrop": Trainer,
    "bfloat16": functools.partial(Trainer, bfloat16=True),
    "shared_masks": functools.partial(Trainer, shared_masks=True),
    "both": functools.partial(Trainer, bfloat16=True, shared_masks=True),
}


def article() -> None:
    data, net = jd.data.load("iris").train, jd.mlp((9,), 3, activation="tanh")
    params = jd.init(KEY, net, data.x)
    model = torch_mlp(params, [0, 0.5], "Tanh")
    options = {"optimizer": optax.sgd(0.05), "epochs": 500, "batch_size": 1, "progress": False}
    contenders = {
        "jaxdrop": lambda: jd.train(KEY, net, params, data, **options),
        "PyTorch": with_torch(model, torch.optim.SGD(model.parameters(), 0.05), data, 500, 1),
    }
    print_race("4-9-3, 60,000 single-case updates", race(contenders))


def epoch() -> None:
    data = fashion().train
    model = torch_mlp(jd.init(KEY, LARGE, data.x), [0, 0.5, 0.5])
    fused = torch.optim.Adam(model.parameters(), fused=True)
    contenders = {name: make(KEY, data) for name, make in TRAINERS.items()}
    times = race({**contenders, "PyTorch, fused Adam": with_torch(model, fused, data, 1, 100)})
    print_race("784-800-800-10, one epoch, batch 100, Adam", times)
    # Three products for each weight, but the first layer needs no gradient by its inputs.
    work = 2 * len(data.x) * (2 * 784 * 800 + 3 * 800 * 810)
    print(f"\njaxdrop runs at {work / times['jaxdrop'].later / 1e9:.0f} GFLOP/s.")


def time_to_error(name: str, target: float, seeds: int = 3, most: int = 25) -> Iterator[list[str]]:
    """Contenders take turns by the epoch. Compiling, done above, and validation are not timed."""
    data, held_out = jd.data.split(0, jd.data.load(name).train, 10_000)
    epochs, spent = np.zeros((2, len(TRAINERS), seeds))
    for seed in range(seeds):
        running = dict(enumerate(make(jax.random.key(seed), data) for make in TRAINERS.values()))
        while running:
            for index, trainer in list(running.items()):
                spent[index, seed] += once(trainer)
                epochs[index, seed] += 1
                guesses = np.argmax(jd.apply(LARGE, trainer.params, held_out.x), axis=1)
                if np.mean(guesses != held_out.y) <= target:
                    del running[index]
                elif epochs[index, seed] == most:
                    raise RuntimeError(f"{list(TRAINERS)[index]} did not reach {target} on {name}")
    for label, *found in zip(TRAINERS, epochs, spent, strict=True):
        cells = [f"{each.mean():.1f} ± {each.std(ddof=1) / seeds**0.5:.1f}" for each in found]
        yield [label, *cells, f"{spent[0].mean() / found[1].mean():.2f}x"]


if __name__ == "__main__":
    article()
    epoch()
    for name, target in {"mnist": 0.024, "fashion-mnist": 0.125}.items():
        header = [f"{name} to {target:.1%} validation error", "epochs", "seconds", "against Flax"]
        print_table(header, time_to_error(name, target))
