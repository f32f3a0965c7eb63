"""Turn a request to sample into the runner's task. The choices that bound memory are made here."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.ensemble.blocks import Sampling, sample
from jaxdrop.ensemble.members import BLOCKS, Stratified, block_sizes
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.ensemble.tolerance import plan_stages, sample_until
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.model import Model, NetModel
from jaxdrop.runner.rows import Task

_KEPT_CELLS = 2**26  # By default the blocks are kept up to this many values.
_LARGE_OUTPUTS = 2**18  # A row with more outputs is sampled one block at a time.


class Request(NamedTuple):
    """The checked arguments of `sample_ensemble`.

    Attributes:
        rows: How many rows there are, or None for a stream.
        devices: How many devices divide the members among them.
    """

    key: PRNGKeyArray
    members: int
    stratified: Stratified
    tolerance: Array | None
    keep: tuple[str, ...] | None
    keep_blocks: bool | None
    rows: int | None
    devices: int

    @property
    def sizes(self) -> tuple[int, ...]:
        """The members of each block: all of them, or with a tolerance those of the first stage."""
        if self.tolerance is None:
            return block_sizes(self.members, self.stratified)
        return tuple(plan_stages(self.members)[0].tolist())

    def plan(self, model: Model, footprint: Footprint) -> Task:
        keeps_blocks = self._keeps_blocks(footprint)
        sampling = Sampling(
            sizes=np.array(self.sizes, np.int32),
            largest=max(self.sizes),
            capacity=max(self.sizes),
            stratified=self.stratified,
            keep_blocks=keeps_blocks,
            block_by_block=_is_large(footprint) and not keeps_blocks and self.devices == 1,
            devices=self.devices,
        )
        if self.tolerance is None:
            task = sampling_task(self.key, model, footprint, sampling, self.members)
        else:
            task = self._task_in_stages(model, footprint, sampling)
        return task._replace(
            function=_only_fields, settings=(self.keep, task.function, *task.settings)
        )

    def _keeps_blocks(self, footprint: Footprint) -> bool:
        if self.keep_blocks is not None:
            return bool(self.keep_blocks)
        cells = (self.rows or math.inf) * 2 * len(self.sizes) * footprint.outputs
        return cells <= _KEPT_CELLS and not _is_large(footprint) and self.keep is None

    def _task_in_stages(self, model: Model, footprint: Footprint, sampling: Sampling) -> Task:
        stages = plan_stages(self.members).astype(np.int32)
        # Members run on a few rows at a time. Only a net's shared layers see the whole chunk.
        shared = footprint.width if isinstance(model, NetModel) else footprint.inputs
        settings = (
            self.key,
            model,
            footprint,
            sampling._replace(capacity=None),
            stages,
            self.tolerance,
        )
        width = max(shared, BLOCKS * footprint.outputs)
        return Task(sample_until, settings, width, skips_padding=True)


def sampling_task(
    key: PRNGKeyArray, model: Model, footprint: Footprint, sampling: Sampling, members: int
) -> Task:
    width = max(footprint.width, BLOCKS * footprint.outputs)
    repeats = members * footprint.width / width
    return Task(sample, (key, model, footprint, sampling), width, repeats)


def _is_large(footprint: Footprint) -> bool:
    return footprint.outputs > _LARGE_OUTPUTS


def _only_fields(
    fields: tuple[str, ...] | None, function: Callable[..., Ensemble], *arguments: PyTree
) -> Ensemble:
    """Return only these fields of the ensemble. XLA then skips the work for the others."""
    ensemble = function(*arguments)
    unwanted = () if fields is None else vars(ensemble).keys() - {*fields, "members", "blocks"}
    return ensemble.replace(**dict.fromkeys(unwanted))
