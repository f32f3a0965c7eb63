"""Members come in independent blocks: stratified within, so that blocks give the error."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import is_concrete
from jaxdrop.engine.devices import MEMBERS, all_members, count_shards, own_members
from jaxdrop.ensemble.models import Plan
from jaxdrop.ensemble.summary import Summary, finite_vetoes, merge, pool, summarize
from jaxdrop.keys import plain_key, stratify
from jaxdrop.nets.heads import Head

BLOCKS = 16
_MAX_GROUP = 8


def block_sizes(members: int) -> np.ndarray:
    """About 16 sizes, even where possible, and near enough to equal that padding costs little.

    >>> block_sizes(100).tolist()
    [6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 6, 4]
    """
    if members < 4:
        return np.ones(members, np.int32)
    pairs = members // 2
    # Blocks of 4 have a quarter less squared error than pairs, which is worth some fewer blocks.
    blocks = math.ceil(pairs / max(pairs // BLOCKS, 2 if members >= 28 else 1))
    sizes = 2 * (pairs // blocks + (np.arange(blocks) < pairs % blocks))
    sizes[-1] += members % 2
    return sizes.astype(np.int32)


def member_keys(key: PRNGKeyArray, block: Any, index: Any, size: Any, stratified: Any) -> Any:
    """The key of member `index` in block number `block` of `size` members; these broadcast."""
    fold_in = jnp.vectorize(jax.random.fold_in)
    bases = fold_in(plain_key(key), block)
    return stratify(bases, index, size) if stratified else fold_in(bases, index)


class Sampling(NamedTuple):
    """Which members to draw, and where."""

    sizes: Any  # of the blocks. A tuple is compiled in; with an array, one compile serves all
    largest: int  # no block has more members
    stratified: bool
    mesh: Mesh | None = None
    keep_blocks: bool = True
    tolerance: Array | None = None
    stages: int = 1  # how often the blocks may be drawn, to meet the tolerance

    @property
    def counts(self) -> Any:
        return np.array(self.sizes, np.int32) if isinstance(self.sizes, tuple) else self.sizes


class Sampler(NamedTuple):
    """Streams the members of all blocks, a few of each at a time, over one chunk of rows."""

    plan: Plan
    head: Head
    sampling: Sampling

    def __call__(self, key: PRNGKeyArray, data: tuple[Any, Array | None]) -> Summary:
        """A summary of each block, on axis 1."""
        sizes, shards = self.sampling.counts, count_shards(self.sampling.mesh, MEMBERS)
        numbers, biggest = np.arange(len(sizes)), sizes.max()
        if shards == 1:
            return self._sample(key, data, numbers, sizes, biggest)
        own_numbers, own_sizes = own_members((numbers, sizes), shards)
        summary = all_members(self._sample(key, data, own_numbers, own_sizes, biggest), axis=1)
        return {name: part[:, : len(sizes)] for name, part in summary.items()}

    def _sample(self, key: Any, data: Any, numbers: Any, sizes: Any, biggest: Any) -> Summary:
        largest, stratified = self.sampling.largest, self.sampling.stratified
        most = min(max(self.plan.at_once // len(sizes), 1), _MAX_GROUP, largest)
        # The largest group that wastes next to nothing on padding.
        group = max(g for g in range(1, most + 1) if -largest % g <= largest // 32)
        x, y = data
        evaluate = self.plan.prepare(x)

        @jax.jit
        def summarize_group(start: Array) -> tuple[Summary, Array]:
            index = start + jnp.arange(group)[:, None]
            size = jnp.maximum(sizes, 1)
            keys = member_keys(key, numbers, index % size, size, stratified)
            outputs = finite_vetoes(_explain_errors(evaluate, keys.ravel(), stratified))
            outputs = outputs.reshape(len(outputs), *keys.shape, *outputs.shape[2:])
            real = (index < sizes).astype(outputs.dtype)
            return pool(summarize(self.head, outputs, y), real, axis=1), real.sum(0)

        def add_group(step: Array, summary: Summary) -> Summary:
            new, count = summarize_group(step * group)
            return merge(summary, jnp.minimum(step * group, sizes).astype(count.dtype), new, count)

        if group == largest:
            return summarize_group(0)[0]
        empty = jax.tree.map(jnp.zeros_like, summarize_group.eval_shape(0)[0])
        steps = (biggest + group - 1) // group
        return jax.lax.fori_loop(0, int(steps) if is_concrete(steps) else steps, add_group, empty)


def _explain_errors(evaluate: Any, keys: PRNGKeyArray, stratified: bool) -> Array:
    try:
        return evaluate(keys)
    except NotImplementedError as error:
        if not stratified:
            raise
        raise NotImplementedError(f"{error} Pass stratified=False for this model.") from error
