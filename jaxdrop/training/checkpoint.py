"""Checkpoints: a run between two epochs, and enough to tell that it is the same run."""

import hashlib
import operator
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop import storage
from jaxdrop.engine.streams import Batches, chunks, like
from jaxdrop.engine.xla import kernel
from jaxdrop.keys import plain_key
from jaxdrop.nets import forward
from jaxdrop.training.loop import Job, Run
from jaxdrop.training.step import Recipe, TrainState

_SAVING_SHARE = 0.05  # of the time, at most


class Checkpoint:
    def __init__(
        self, path: str | os.PathLike, job: Job, start: TrainState, data: Any, validation: Any
    ) -> None:
        self.path, self.due = path, 0.0
        # A loader's first rows can differ from run to run.
        sample = (
            [np.ones(a.shape, a.dtype) for a in like(data)] if isinstance(data, Batches) else data
        )
        self.identity: dict[str, Any] = {
            "digest": _digest(job, start, data, validation),
            "probe": np.asarray(_probe(job.recipe, start, *(np.asarray(a)[:16] for a in sample))),
        }

    def resume(self, epochs: int) -> tuple[Run, np.ndarray] | None:
        """The saved run and its records, if there is a file."""
        if not os.path.exists(self.path):
            return None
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


def _digest(job: Job, start: TrainState, *data: Any) -> str:
    recipe, digest = job.recipe, hashlib.sha256()

    def add(tree: Any) -> None:
        for leaf in jax.tree.leaves(tree, is_leaf=lambda leaf: leaf is None):
            if not callable(leaf):
                digest.update(
                    np.ascontiguousarray("" if leaf is None else leaf).view(np.uint8).data
                )

    add([(type(part).__name__, vars(part)) for part in (*recipe.net.layers, recipe.net.head)])
    add((recipe.l1, recipe.l2, recipe.max_norm, job.patience))
    add((recipe.batch_size, recipe.shared_masks, recipe.bfloat16))
    add((jax.random.key_data(plain_key(job.key)), start.params, start.epoch))
    for each in data:
        if isinstance(each, Batches) and not isinstance(each.source, list):
            # A loader may shuffle or augment, so only its length and shapes count.
            add((operator.length_hint(each.source), [part.shape for part in like(each)]))
        else:
            for chunk in [None] if each is None else chunks(each, 4096):
                add(chunk)
    return digest.hexdigest()


@kernel
def _probe(recipe: Recipe, start: TrainState, x: Any, y: Any) -> Any:
    """Functions cannot be hashed, so the loss and the optimiser are known by what they return."""

    def loss(params: Any) -> jax.Array:
        return recipe.losses(forward.mean_outputs(x, recipe.net, params), y).mean()

    def update(state: Any, step: jax.Array) -> tuple[Any, Any]:
        grads = jax.tree.map(lambda leaf: jnp.cos(leaf + step), start.params)
        updates, state = recipe.optimizer.update(
            grads, state, start.params, loss(start.params), loss
        )
        return state, sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(updates))

    return jnp.append(
        jax.lax.scan(update, start.optimizer_state, jnp.arange(3))[1], loss(start.params)
    )
