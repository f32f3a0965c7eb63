"""The sampled ensemble of one chunk of rows, as a pure function."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxdrop.checks import AnyArray, Shape
from jaxdrop.cpu import materialize
from jaxdrop.ensemble import errors
from jaxdrop.ensemble import summary as summaries
from jaxdrop.ensemble.members import Stratified, member_keys, members_on
from jaxdrop.ensemble.result import Blocks, Ensemble, from_summary
from jaxdrop.ensemble.summary import Summary
from jaxdrop.heads import Head
from jaxdrop.heads.targets import Targets
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.model import Model
from jaxdrop.runner.devices import divide_members
from jaxdrop.runner.streams import count_rows

_MOST_AT_ONCE = 8  # More members of each block at once are no faster.


class Sampling(NamedTuple):
    """Which members to draw, and how.

    Attributes:
        sizes: How many members each block has.
        largest: The largest size. If it is an array, one compile serves any sizes.
        capacity: No block has more members than this. With None they are taken one at a time.
        stratified: As in `sample_ensemble`.
        keep_blocks: Whether the result holds each block's summary.
        block_by_block: Whether the outputs are too large to hold those of all blocks at once.
        devices: How many devices divide the blocks among them.
        alone: As in `member_keys`. It is traced, so one compile serves both kinds of member.
    """

    sizes: Int[AnyArray, " blocks"]
    largest: int | AnyArray
    capacity: int | None
    stratified: Stratified
    keep_blocks: bool = True
    block_by_block: bool = False
    devices: int = 1
    alone: AnyArray | None = None

    def find_unseen(
        self, key: PRNGKeyArray, model: Model, x: PyTree, probe: Callable[[], Array]
    ) -> errors.Unseen:
        """Return what the errors must allow for. Probes take the keys of a sliced hypercube."""
        if self.stratified is not True:
            return errors.Unseen(errors.least_reach(model, x, None))
        probes = not model.head.has_labels and errors.can_be_probed(key, model, x)
        least_reach = errors.least_reach(model, x, self.sizes.sum())
        return errors.Unseen(least_reach, probe() if probes else None)


def sample(
    key: PRNGKeyArray,
    model: Model,
    footprint: Footprint,
    sampling: Sampling,
    x: PyTree,
    targets: Targets | None,
) -> Ensemble:
    """Return the ensemble of all the blocks' members."""
    sizes, shape = sampling.sizes, (count_rows(x), *footprint.shape)
    numbers, places = jnp.arange(len(sizes)), model.head.places(shape)
    summarize_blocks = block_summarizer(key, model, footprint, sampling, x, targets)

    def one_block(number: Array) -> tuple[Summary, Array]:
        block = summarize_blocks(number[None], sizes[number][None])
        return jax.tree.map(lambda part: part[..., 0, :], block).as_groups(), sizes[number]

    unseen = sampling.find_unseen(key, model, x, lambda: errors.probe(key, model, x))
    if sampling.block_by_block:
        blocks, total = None, summaries.accumulate(one_block, len(sizes))
    else:
        blocks = divide_members(summarize_blocks, sampling.devices, -2, numbers, sizes)
        total = summaries.pool(blocks.as_groups(), sizes, axis=-2)
    kept = summaries.rows_first(blocks, places) if sampling.keep_blocks else None
    ensemble = with_errors(model.head, total, blocks, sizes, places, unseen)
    return ensemble.replace(blocks=Blocks(kept))


def with_errors(
    head: Head,
    total: Summary,
    blocks: Summary | None,
    sizes: AnyArray,
    places: Shape,
    unseen: errors.Unseen,
) -> Ensemble:
    """Return the ensemble of `total`, which pools the `blocks`, with its standard errors."""
    total = materialize(total)  # Every field reads it, and XLA would pool again for each.
    reach = errors.find_reach(head, total, unseen)
    found = errors.sampling_errors(head, total, blocks, sizes, reach)
    ensemble = from_summary(head, total, places, sizes.sum())
    return ensemble.replace(**summaries.rows_first(found._asdict(), places))


def block_summarizer(
    key: PRNGKeyArray,
    model: Model,
    footprint: Footprint,
    sampling: Sampling,
    x: PyTree,
    targets: Targets | None,
) -> Callable[[Array, Array], Summary]:
    """Return a function from blocks' numbers and sizes to a summary of each block, on axis -2."""
    head, members = model.head, members_on(model, footprint, x)
    observed = summaries.arrange_targets(head, targets, (count_rows(x), *footprint.shape))

    def summarize_blocks(numbers: Array, sizes: Array) -> Summary:
        group = _group_size(sampling.capacity or 1, members.at_once // len(sizes))

        def summarize_group(step: Array) -> tuple[Summary, Array]:
            # The last group of a block repeats members, and the repeats get no weight.
            index, size = step * group + jnp.arange(group)[:, None], jnp.maximum(sizes, 1)
            design = sampling.sizes, sampling.stratified, sampling.alone
            keys = member_keys(key, numbers, index % size, *design)
            outputs = members.outputs(keys.ravel())
            outputs = jax.vmap(lambda o: summaries.arrange_outputs(head, o), out_axes=1)(outputs)
            # Members and places share one axis here, because axes of length 1 derail XLA's sums.
            repeated = jax.tree.map(lambda part: jnp.tile(part, keys.size), observed)
            each = summaries.summarize(head, materialize(jax.lax.collapse(outputs, 1)), repeated)
            each = jax.tree.map(lambda part: part.reshape(*part.shape[:-1], *keys.shape, -1), each)
            real = index < sizes
            return summaries.pool(each, real, axis=-3), real.sum(0)

        steps = 1 if group == sampling.capacity else -(-sampling.largest // group)
        return summaries.accumulate(summarize_group, steps)

    return summarize_blocks


def _group_size(capacity: int, most: int) -> int:
    """Return how many members of each block to take at once, wasting next to nothing on repeats."""
    sizes = range(1, max(min(most, capacity, _MOST_AT_ONCE), 1) + 1)
    return max(size for size in sizes if -capacity % size <= capacity // 32)
