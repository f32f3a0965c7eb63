"""Train an estimator's nets side by side, and report the progress."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

import jax
import numpy as np
from tqdm import tqdm

from jaxdrop.estimators import recipe
from jaxdrop.estimators.inputs import Examples
from jaxdrop.estimators.rows import draw
from jaxdrop.estimators.scaling import Scaling
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net, init
from jaxdrop.runner.rows import CELLS
from jaxdrop.training.progress import is_watched
from jaxdrop.training.step import RowLoss
from jaxdrop.training.train import train

_PATIENCE = 3  # The bar appears after this many seconds.
_BAR = "Fitting {percentage:3.0f}%|{bar}| {elapsed}"


@dataclasses.dataclass
class Trainer:
    """Scaled targets with their rows, and the threads that train nets on them."""

    examples: Examples
    scaling: Scaling
    loss: RowLoss | None
    learning_rate: float
    pool: ThreadPoolExecutor
    bar: tqdm
    stopped: bool = False

    def expect(self, updates: int) -> None:
        """Tell the progress bar that so many updates are still to come."""
        self.bar.total = self.bar.n + updates * recipe.BATCH_SIZE

    def train(self, seed: int, net: Net, updates: int, rows: np.ndarray) -> Params:
        """Return the parameters of a new net that has learned from these rows."""
        init_key, train_key = jax.random.split(jax.random.key(seed))
        drawn = rows[draw(self.examples.weights[rows], updates * recipe.BATCH_SIZE)]
        state, _ = train(
            train_key,
            net,
            init(init_key, net, self.scaling.apply(self.examples.x[:1])),
            self._batches(np.random.default_rng(seed).permutation(drawn)),
            optimizer=recipe.optimizer(self.learning_rate, updates),
            loss=self.loss,
            epochs=1,
            batch_size=recipe.BATCH_SIZE,
            progress=False,
        )
        return state.params

    def _batches(self, drawn: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows are scaled as they are needed, so a sparse or a large table is never copied."""
        size = int(np.clip(CELLS // self.examples.x.shape[1], recipe.BATCH_SIZE, 8192))
        for chosen in np.split(drawn, range(size, len(drawn), size)):
            if self.stopped:
                raise CancelledError
            yield self.scaling.apply(self.examples.x[chosen]), self.examples.y[chosen]
            self.bar.update(len(chosen))


@contextlib.contextmanager
def training(
    examples: Examples,
    scaling: Scaling,
    loss: RowLoss | None,
    learning_rate: float,
    progress: bool | None,
) -> Iterator[Trainer]:
    """Give a trainer its threads and its bar. An error or Ctrl-C stops all its nets at once."""
    shown = is_watched() if progress is None else progress
    bar = tqdm(total=1, delay=_PATIENCE, leave=False, disable=not shown, bar_format=_BAR)
    # One small net cannot keep a core busy, as it also waits for Python and for its batches.
    with bar, ThreadPoolExecutor(min(2 * (os.cpu_count() or 1), 8)) as pool:
        trainer = Trainer(examples, scaling, loss, learning_rate, pool, bar)
        try:
            yield trainer
        finally:
            trainer.stopped = True
            pool.shutdown(cancel_futures=True)
