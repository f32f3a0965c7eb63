"""Checkpoints: a run between two epochs, and enough to tell that it is the same run."""

import hashlib
import os
import time
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdrop import storage
from jaxdrop.runner.streams import Batches
from jaxdrop.training.identity import Identity, is_loader, is_same_run
from jaxdrop.training.loop import Run
from jaxdrop.training.step import Batch, TrainState

_SAVING_SHARE = 0.05  # Saving takes at most this share of the time.


class WatchedLoader(Batches):
    """A loader that notes what it gives: a digest of its rows, and one of their targets alone.

    Both are sums over the rows, so the order of the rows does not matter.
    """

    def __init__(self, loader: Batches) -> None:
        self.loader, self.first, self.source = loader, loader.first, loader.source
        self.repeatable = loader.repeatable
        self.contents: list[str] = []

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.loader) if self.contents else self._note()

    def read_contents(self) -> list[str]:
        for _ in self._note():
            pass
        return self.contents

    def _note(self) -> Iterator[Batch]:
        of_rows = of_targets = 0
        for batch in self.loader:
            of_rows, of_targets = of_rows + _sum_rows(batch), of_targets + _sum_rows(batch.y)
            yield batch
        self.contents = [hex(of_rows), hex(of_targets)]


def watched(data: PyTree) -> PyTree:
    """Return the same data. A loader now notes what it gives."""
    return WatchedLoader(data) if is_loader(data) else data


class Checkpoint:
    """The file in which one run is saved."""

    def __init__(
        self, path: str | os.PathLike, identity: Identity, loaders: list[WatchedLoader]
    ) -> None:
        self.path, self.identity, self.loaders, self.due = path, identity, loaders, 0.0

    def resume(self, fresh: Run, epochs: int) -> tuple[Run, np.ndarray] | None:
        """Return the saved run and its history, if there is a file."""
        if not os.path.exists(self.path):
            return None
        saved = storage.load(self.path)
        if not (isinstance(saved, dict) and is_same_run(saved, self.identity)):
            raise self._other_run()
        records, arrays = saved["records"], jax.tree.leaves(Run(**saved["run"]))
        if len(records) > epochs:
            raise ValueError(f"checkpoint {self.path} is past epochs={epochs}, at {len(records)}")
        run = jax.tree.unflatten(jax.tree.structure(fresh), arrays)
        contents = saved.get("loaders", [None] * len(self.loaders))
        known = all(list(map(self._check_loader, self.loaders, contents)))
        if not known and (len(records) == epochs or not run.active):
            raise ValueError(
                f"checkpoint {self.path} holds a finished run, but the loader's rows cannot be "
                "shown to be that run's. Delete the file to train anew, or take its weights from "
                "jd.load(path)['run']['state'].params"
            )
        return run, records

    def save(self, run: Run, records: np.ndarray, last: bool) -> None:
        began = time.perf_counter()
        if last or began >= self.due:
            states = {name: _storable(getattr(run, name)) for name in ("state", "best")}
            contents = [loader.contents for loader in self.loaders]
            saved = {"run": run._asdict() | states, "records": records, "loaders": contents}
            storage.save(self.path, saved | self.identity)
            self.due = began + (time.perf_counter() - began) / _SAVING_SHARE

    def _check_loader(self, loader: WatchedLoader, saved: list[str] | None) -> bool:
        """Return whether the loader gives the saved rows, and refuse it if it surely does not."""
        if not saved:
            return False
        first = loader.read_contents()
        if first == saved:
            return True
        # A loader that augments or subsamples differs from itself too, and that proves nothing.
        second = loader.read_contents() if loader.repeatable else first
        if any(one == two != old for one, two, old in zip(first, second, saved, strict=True)):
            raise self._other_run()
        return False

    def _other_run(self) -> ValueError:
        return ValueError(
            f"checkpoint {self.path} is not from this run: the key, model, starting weights, data, "
            "loss, optimizer or options differ. Delete it, or name another file"
        )


def _sum_rows(batch: PyTree) -> int:
    rows = zip(*jax.tree.leaves(batch), strict=True)
    digests = (hashlib.blake2b(b"".join(a.tobytes() for a in row), digest_size=16) for row in rows)
    return sum(int.from_bytes(digest.digest()) for digest in digests)


def _storable(state: TrainState | None) -> TrainState | None:
    """Other libraries' classes cannot be saved, and may not outlive an upgrade, so use tuples."""

    def plain(node: PyTree) -> PyTree:
        if type(node) is dict:
            return {name: plain(child) for name, child in node.items()}
        children = jax.tree.leaves(node, is_leaf=lambda child: child is not node)
        return node if jax.tree_util.all_leaves([node]) else tuple(map(plain, children))

    return state and TrainState(*map(plain, state))
