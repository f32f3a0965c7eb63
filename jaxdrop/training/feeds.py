"""The two ways in which data reaches the loop. Neither compiles anew for each number of rows."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdrop import mapped
from jaxdrop.engine.devices import constrain, place
from jaxdrop.engine.rows import CELLS, count_cells, room_for
from jaxdrop.engine.rowwise import one_ahead
from jaxdrop.engine.streams import chunks, known_rows, like
from jaxdrop.engine.xla import is_traced, kernel
from jaxdrop.nets.net import Params
from jaxdrop.training import loop
from jaxdrop.training.epoch import run_batches
from jaxdrop.training.loop import Job, Run
from jaxdrop.training.order import ONE_SORT, shuffled_on_host
from jaxdrop.training.step import Part, Recipe, TrainState, is_users

MOST_EPOCHS = 512  # in one call
_RESIDENT_ROWS = (128, 512, ONE_SORT)
_CHUNK_ROWS, _CHUNK_CELLS = 8192, 2 * CELLS


class Resident:
    """Small data stays on the device, and one call runs many epochs."""

    def __init__(self, job: Job, data: Any, validation: Any, slots: int | None) -> None:
        self.job = job
        self.data, self.validation = (
            pair and _as_part(pair, slots, job.recipe) for pair in (data, validation)
        )

    def score(self, params: Params) -> Array:
        return loop.score(self.job, params, self.validation)

    def advance(self, run: Run, epochs: int) -> tuple[Run, Array]:
        count = (epochs, epochs) if is_traced() else (np.int32(epochs), MOST_EPOCHS)
        return loop.run_epochs(self.job, run, self.data, self.validation, *count)


class Streamed:
    """Other data comes from the host in chunks, of which two are in memory at a time."""

    def __init__(self, job: Job, data: Any, validation: Any, pads: bool) -> None:
        self.job, self.data, self.validation = job, data, validation
        most = max(min(_CHUNK_ROWS, _CHUNK_CELLS // count_cells(like(data))), 1)
        self.size = job.recipe.batch_size * max(most // job.recipe.batch_size, 1)
        self.slots = self.size if pads else None

    def score(self, params: Params) -> Any:
        scored = ((loop.score(self.job, params, p), n) for p, n in self._in_order(self.validation))
        scores, counts = zip(*map(jax.device_get, one_ahead(scored)), strict=True)
        return np.average(scores, axis=0, weights=counts)

    def advance(self, run: Run, epochs: int) -> tuple[Run, np.ndarray]:
        """One epoch, however many are allowed."""
        state = run.state

        def updates() -> Iterator[tuple[Array, Array, int]]:
            nonlocal state
            for index, (part, rows) in enumerate(self._parts(run.state.epoch)):
                done = np.int32(index * self.size // self.job.recipe.batch_size)
                state, total, first = _run_chunk(self.job, state, part, done)
                yield total, first, rows

        totals, firsts, counts = zip(*map(jax.device_get, one_ahead(updates())), strict=True)
        loss = np.float64(sum(map(float, totals)) / sum(counts))
        scores = None if self.validation is None else self.score(state.params)
        run, record = loop.finish_epoch(self.job, run, state, loss, firsts[0], scores)
        return run, np.asarray(record)[None]

    def _in_order(self, data: Any) -> Iterator[tuple[Part, int]]:
        for pair in chunks(data, self.size):
            yield _as_part(pair, self.slots, self.job.recipe), len(pair[0])

    def _parts(self, epoch: Array) -> Iterator[tuple[Part, int]]:
        rows, recipe = known_rows(self.data), self.job.recipe
        if rows is None or rows <= recipe.batch_size:
            yield from self._in_order(self.data)
            return
        order = shuffled_on_host(self.job.key, epoch, rows)
        for start in range(0, rows, self.size):
            chosen = order[start : start + self.size]
            yield _as_part(self.data, self.slots, recipe, chosen), len(chosen)


def feed(job: Job, data: Any, validation: Any) -> Resident | Streamed:
    rows = max(known_rows(each) or math.inf for each in (data, validation) if each is not None)
    if is_traced():
        if rows == math.inf:
            raise ValueError("under jit, vmap or grad, the data must be arrays, not batches")
        return Resident(job, data, validation, None)
    pads = not is_users(job.recipe.loss)  # theirs may look at the whole batch, padding included
    for slots in _RESIDENT_ROWS:
        if rows <= slots and count_cells(like(data, slots)) <= _CHUNK_CELLS:
            return Resident(job, data, validation, slots if pads else None)
    return Streamed(job, data, validation, pads)


def _as_part(pair: Any, slots: int | None, recipe: Recipe, chosen: Any = None) -> Part:
    """The chosen rows, or all, padded to `slots` and ready for a kernel."""
    if is_traced():
        return Part(*map(jnp.asarray, pair))
    rows = len(pair[0] if chosen is None else chosen)
    x, y = (room_for(array, slots or rows) for array in pair)
    for array, room in zip(map(np.asarray, pair), (x, y), strict=True):
        if chosen is None:
            room[:rows] = array
        else:
            mapped.take(array, chosen, room[:rows])
    return place(Part(x, y, np.int32(rows) if slots else None), recipe.mesh)


@kernel
def _run_chunk(job: Job, state: TrainState, part: Part, done: Array) -> Any:
    results = run_batches(job.key, job.recipe, state, part, jnp.arange(len(part.x)), done)
    return constrain(results, job.recipe.mesh)
