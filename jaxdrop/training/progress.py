"""The host's side of a run: a progress bar, and the saving of checkpoints."""

import sys
import time

import jax
import numpy as np
from tqdm import tqdm

from jaxdrop.runner.devices import fetch, place
from jaxdrop.training.checkpoint import Checkpoint
from jaxdrop.training.feed import MOST_EPOCHS, Feed
from jaxdrop.training.loop import Run

_SECONDS = 0.2  # The progress bar moves about this often.


def is_watched() -> bool:
    """Return whether a progress bar would be seen: in a terminal, or in a notebook."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def run_with_progress(
    feed: Feed, run: Run, epochs: int, checkpoint: Checkpoint | None, progress: bool | None
) -> tuple[Run, np.ndarray]:
    """Advance a few epochs at a time, and between them report and save. Return the history too."""
    mesh, records, count = feed.settings.mesh, np.empty((0, 3), np.float32), 1
    if checkpoint is not None:
        run, records = checkpoint.resume(run, epochs) or (run, records)
    run = place(run, mesh)
    place(np.int32(len(records)), mesh)  # This fails unless all processes see the same file.
    # Processes that share a mesh must all make the same calls, whatever their clocks say.
    alone = mesh is None or not mesh.is_multi_process
    leads = mesh is None or jax.process_index() == mesh.devices.flat[0].process_index
    if progress is None:
        progress = leads and is_watched()
    with tqdm(
        initial=len(records), total=epochs, unit="epoch", leave=False, disable=not progress
    ) as bar:
        while len(records) < epochs and run.active:
            began, before = time.perf_counter(), int(run.state.epoch)
            run, new = feed.advance(run, min(count, epochs - len(records)))
            done = int(run.state.epoch) - before + int(run.diverged)
            records = np.concatenate([records, np.asarray(new)[:done]])
            pace = done / (time.perf_counter() - began)
            count = int(np.clip(pace * _SECONDS, 1, MOST_EPOCHS)) if alone else 1
            if checkpoint is not None and leads and not run.diverged:
                checkpoint.save(run, records, last=len(records) == epochs or not run.active)
            shown = zip(("loss", "validation"), records[-1], strict=False)
            bar.set_postfix({k: v for k, v in shown if not np.isnan(v)}, refresh=False)
            bar.update(done)
    return fetch(run, mesh), records
