"""Bring the rows to the training loop, in chunks whose size does not depend on their number."""

import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxdrop.checks import AnyArray
from jaxdrop.runner import streams
from jaxdrop.runner.compiling import compiled
from jaxdrop.runner.devices import place
from jaxdrop.runner.programs import is_traced
from jaxdrop.runner.rows import CELLS, aligned_zeros
from jaxdrop.runner.streams import Batches, count_rows, known_rows
from jaxdrop.training import loop, shuffle
from jaxdrop.training.batches import Chunk
from jaxdrop.training.loop import Run, Settings, Tally
from jaxdrop.training.step import Batch, RowLoss

MOST_EPOCHS = 512  # One call runs at most this many.
_SMALL_SIZES = (128, 512, shuffle.ONE_SORT)
_CHUNK_ROWS, _CHUNK_CELLS = 8192, 2 * CELLS


class Feed:
    """The data of a run.

    Small data is one chunk, which stays on the device for many epochs at a time. Of other data,
    two chunks are in memory at once.
    """

    def __init__(
        self, settings: Settings, data: Batch | Batches, validation: Batch | Batches | None
    ) -> None:
        self.settings, self.data, self.validation = settings, data, validation
        loss, mesh = settings.recipe.loss, settings.mesh
        # A user's loss may look at the whole batch, so it must see no padding.
        self.may_pad = not is_traced() and (loss is None or isinstance(loss, RowLoss))
        rows = max(known_rows(each) or math.inf for each in (data, validation) if each is not None)
        cells = sum(map(math.prod, streams.row_shapes(streams.first_batch(data))))
        most = min(_CHUNK_ROWS, _CHUNK_CELLS // cells)
        fitting = [int(rows)] if is_traced() else [s for s in _SMALL_SIZES if rows <= s <= most]
        self.size = (
            fitting[0] if fitting else settings.batch_size * max(most // settings.batch_size, 1)
        )
        self.resident = (*self._chunks(data), list(self._chunks(validation))) if fitting else None

        self.stages = loop.Stages.bind(lambda stage: _in_turn(compiled(stage, settings, mesh=mesh)))
        self.run_epochs = compiled(loop.run_epochs, settings, MOST_EPOCHS, mesh=mesh)

    def score(self, params: PyTree) -> Tally:
        """Return the mean net's scores on the validation data."""
        return loop.score(self.stages, params, self._chunks(self.validation))

    def advance(self, run: Run, epochs: int) -> tuple[Run, AnyArray]:
        """Run at least one epoch and at most `epochs`, and return their lines of the history."""
        if self.resident is None:
            chunks = self._chunks(self.data, self._order(run.state.epoch))
            run, record = loop.run_epoch(self.stages, run, chunks, self._chunks(self.validation))
            return run, np.asarray(record)[None]
        if is_traced():
            return compiled(_all_epochs, self.settings, epochs)(run, *self.resident)
        return self.run_epochs(run, *self.resident, np.int32(epochs))

    def _order(self, epoch: Array) -> np.ndarray | None:
        """Return the order of an array's rows. NumPy sorts far faster than XLA does on a CPU."""
        rows = known_rows(self.data)
        if rows is None or rows <= self.settings.batch_size:
            return None
        slots = 2 * 4 ** max(math.ceil(math.log(rows / 2, 4)), 6)
        ranks = compiled(shuffle.draw_ranks, self.settings.key, shuffle.count_sorts(rows), slots)
        return shuffle.shuffle(np.asarray(ranks(epoch))[:, :rows], rows)

    def _chunks(
        self, data: Batch | Batches | None, order: np.ndarray | None = None
    ) -> Iterator[Chunk]:
        if data is not None and is_traced():
            yield Chunk(jax.tree.map(jnp.asarray, data))
        elif isinstance(data, Batch) and order is not None:
            for start in range(0, len(order), self.size):
                yield self._gather(data, order[start : start + self.size])
        elif data is not None:
            for part in streams.chunks(data if isinstance(data, Batches) else [data], self.size):
                yield self._gather(part, np.arange(count_rows(part)))

    def _gather(self, data: Batch, chosen: np.ndarray) -> Chunk:
        def gather(array: np.ndarray) -> np.ndarray:
            slots = self.size if self.may_pad else len(chosen)
            array, room = np.asarray(array), aligned_zeros((slots, *array.shape[1:]), array.dtype)
            if array.flags.c_contiguous:  # Otherwise `take` would first copy all the rows.
                array.take(chosen, 0, room[: len(chosen)], mode="clip")
            else:
                room[: len(chosen)] = array[chosen]
            return room

        rows = np.int32(len(chosen)) if self.may_pad else None
        return place(Chunk(jax.tree.map(gather, data), rows), self.settings.mesh)


def _all_epochs(
    settings: Settings, epochs: int, run: Run, data: Chunk, validation: list[Chunk]
) -> tuple[Run, Array]:
    """Run a static number of epochs, which a gradient needs."""
    return loop.run_epochs(settings, epochs, run, data, validation, epochs)


def _in_turn(stage: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Wait for the last chunk's result before starting the next, or chunks would pile up."""
    return lambda *inputs: stage(*jax.block_until_ready(inputs))
