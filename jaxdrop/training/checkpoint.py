"""Checkpoints: a run between two epochs, and enough to tell that it is the same run."""

import hashlib
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop import storage
from jaxdrop.keys import plain_key
from jaxdrop.nets import forward
from jaxdrop.training.epoch import TrainState
from jaxdrop.training.loop import Job, Run

_SAVING_SHARE = 0.05  # of the time, at most


class Checkpoint:
    def __init__(self, path: str | os.PathLike, job: Job, start: TrainState) -> None:
        self.path, self.due = path, 0.0
        self.identity: dict[str, Any] = {
            "digest": _digest(job, start),
            "probe": np.asarray(_probe(job, start)),
        }

    def resume(self, run: Run, records: np.ndarray, epochs: int) -> tuple[Run, np.ndarray]:
        """The saved run and records if there are any, or else these."""
        if not os.path.exists(self.path):
            return run, records
        saved = storage.load(self.path)
        if not (
            isinstance(saved, dict)
            and saved.get("digest") == self.identity["digest"]
            and np.allclose(saved["probe"], self.identity["probe"], rtol=1e-3, atol=0)
        ):
            raise ValueError(
                f"checkpoint {self.path} is not from this run: the key, net, starting weights, "
                "data or options differ. Delete it, or name another file"
            )
        if len(saved["records"]) > epochs:
            raise ValueError(
                f"checkpoint {self.path} is past epochs={epochs}, at {len(saved['records'])}"
            )
        return Run(**saved["run"]), saved["records"]

    def save(self, run: Run, records: np.ndarray, last: bool) -> None:
        began = time.perf_counter()
        if last or began >= self.due:
            storage.save(self.path, {"run": run._asdict(), "records": records, **self.identity})
            self.due = began + (time.perf_counter() - began) / _SAVING_SHARE


def _digest(job: Job, start: TrainState) -> str:
    recipe, digest = job.recipe, hashlib.sha256()
    layers = [
        (type(layer).__name__, vars(layer)) for layer in (*recipe.net.layers, recipe.net.head)
    ]
    settings = recipe.l1, recipe.l2, recipe.max_norm, recipe.batch_size, job.patience
    everything = jax.random.key_data(plain_key(job.key)), layers, settings, job.data, job.validation
    for leaf in jax.tree.leaves(
        (everything, start.params, start.epoch), is_leaf=lambda leaf: leaf is None
    ):
        if not callable(leaf):
            digest.update(np.ascontiguousarray("" if leaf is None else leaf).view(np.uint8).data)
    return digest.hexdigest()


@jax.jit
def _probe(job: Job, start: TrainState) -> Any:
    """Functions cannot be hashed, so the loss and the optimiser are known by what they return."""
    recipe, (x, y) = job.recipe, job.data

    def loss(params: Any) -> jax.Array:
        return recipe.mean_loss(forward.run(recipe.net.steps(params), x[:16]), y[:16])

    def update(state: Any, step: jax.Array) -> tuple[Any, Any]:
        grads = jax.tree.map(lambda leaf: jnp.cos(leaf + step), start.params)
        updates, state = recipe.update(grads, state, start.params, loss(start.params), loss)
        return state, sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(updates))

    return jnp.append(
        jax.lax.scan(update, start.optimizer_state, jnp.arange(3))[1], loss(start.params)
    )
