"""Training from the host: a progress bar, a history of the right length, an error on divergence."""

import os
import sys
import time
from typing import Any

import numpy as np
import optax
from jaxtyping import PRNGKeyArray
from tqdm import tqdm

from jaxdrop.checks import check_count, is_concrete
from jaxdrop.nets.net import Net, Params
from jaxdrop.training import loop
from jaxdrop.training.checkpoint import Checkpoint
from jaxdrop.training.epoch import Data, Loss, TrainState
from jaxdrop.training.loop import History
from jaxdrop.xla import kernel

_SLOTS = 512  # the most epochs between two updates of the progress bar
_SECONDS = 0.2  # and the time that they should take

_advance = kernel(static=["slots"])(loop.advance)


class DivergenceError(FloatingPointError):
    """Training blew up. `state` is the last sound one, and `history` ends with the bad epoch."""

    def __init__(self, message: str, state: TrainState, history: History) -> None:
        super().__init__(message)
        self.state, self.history = state, history

    def __reduce__(self) -> tuple[Any, ...]:  # so that it can come back from a worker process
        return type(self), (*self.args, self.state, self.history)


def train(
    key: PRNGKeyArray,
    net: Net,
    params: Params | TrainState,
    data: Data,
    *,
    optimizer: optax.GradientTransformation,
    epochs: int,
    batch_size: int = 100,
    loss: Loss | None = None,
    validation: Data | None = None,
    l1: float = 0.0,
    l2: float = 0.0,
    max_norm: float | None = None,
    patience: int | None = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool | None = None,
) -> tuple[TrainState, History]:
    """Train a net, with a fresh mask for every case.

    Args:
        key: Decides the order of the rows and the masks.
        net: The net.
        params: Its parameters, or the state that an earlier call returned. With the same key,
            2 epochs and 2 more give the same weights as 4.
        data: The pair (x, y).
        optimizer: Any optax optimiser. Pass the same object again to reuse the compiled loop.
        epochs: How many passes over the data.
        batch_size: Rows for each update. The last batch of an epoch takes whatever is left.
        loss: `loss(outputs, y)` for a batch, one value a row or their mean. By default, the
            negative log-likelihood under the net's head.
        validation: A pair (x, y) on which the mean net is measured after each epoch.
        l1: Adds l1 * sum |w| to the mean loss.
        l2: Adds l2 * sum w^2 to the mean loss.
        max_norm: After each update, limits the length of each unit's incoming weights.
        patience: Stop after this many epochs without a lower validation loss, and return the
            state that had the lowest.
        checkpoint: A file to save the run in between epochs. If it exists, the same call carries
            on from it, and ends with the weights of a run that was never interrupted.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.

    Raises:
        DivergenceError: The loss or the weights blew up.
    """
    epochs = check_count("epochs", epochs)
    job, state = loop.prepare(
        key,
        net,
        params,
        data,
        optimizer=optimizer,
        batch_size=batch_size,
        loss=loss,
        validation=validation,
        l1=l1,
        l2=l2,
        max_norm=max_norm,
        patience=patience,
    )
    if not is_concrete((job, state)):
        raise ValueError("train runs on the host; under jit, vmap or grad, use fit")
    run, records, count = loop.start(job, state), np.empty((0, 3), np.float32), 1
    saver = None if checkpoint is None else Checkpoint(checkpoint, job, state)
    if saver is not None:
        run, records = saver.resume(run, records, epochs)
    with _progress_bar(len(records), epochs, progress) as bar:
        while len(records) < epochs and run.active:
            began, before = time.perf_counter(), int(run.state.epoch)
            run, new = _advance(job, run, min(count, epochs - len(records)), _SLOTS)
            done = int(run.state.epoch) - before + int(run.diverged)
            records = np.concatenate([records, np.asarray(new)[:done]])
            count = int(np.clip(count * _SECONDS / (time.perf_counter() - began), 1, _SLOTS))
            if saver is not None and not run.diverged:
                saver.save(run, records, last=len(records) == epochs or not run.active)
            shown = zip(("loss", "validation"), records[-1], strict=False)
            bar.set_postfix({k: v for k, v in shown if not np.isnan(v)}, refresh=False)
            bar.update(done)
    history = loop.as_history(job, records, run.diverged)
    if run.diverged:
        raise DivergenceError(
            f"training diverged in epoch {int(run.state.epoch) + 1}, with loss "
            f"{records[-1, 0]:.3g}; lower the learning rate, or scale the data",
            run.result,
            history,
        )
    return run.result, history


def _progress_bar(done: int, epochs: int, progress: bool | None) -> Any:
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(initial=done, total=epochs, unit="epoch", leave=False, disable=not progress)
