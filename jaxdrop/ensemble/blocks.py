"""Members come in independent blocks: stratified within, so that blocks give the error."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import is_concrete
from jaxdrop.engine.devices import all_members, own_members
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


class Sampler(NamedTuple):
    """Streams the members of all blocks, a few of each at a time, over one chunk of rows."""

    plan: Plan
    head: Head
    largest: int  # no block has more members
    stratified: bool
    shards: int  # how many devices divide the blocks among them

    def __call__(self, key: PRNGKeyArray, data: tuple[Any, Array | None], sizes: Any) -> Summary:
        """A summary of each block, on axis 1. Traced `sizes` let one compile serve them all."""
        numbers, biggest = np.arange(len(sizes)), sizes.max()
        if self.shards == 1:
            return self._sample(key, data, numbers, sizes, biggest)
        own = own_members((numbers, sizes), self.shards)
        summary = all_members(self._sample(key, data, *own, biggest), axis=1)
        return {name: part[:, : len(sizes)] for name, part in summary.items()}

    def _sample(self, key: Any, data: Any, numbers: Any, sizes: Any, biggest: Any) -> Summary:
        most = min(max(self.plan.at_once // len(sizes), 1), _MAX_GROUP, self.largest)
        # The largest group that wastes next to nothing on padding.
        group = max(g for g in range(1, most + 1) if -self.largest % g <= self.largest // 32)
        x, y = data
        evaluate = self.plan.prepare(x)

        @jax.jit
        def summarize_group(start: Array) -> tuple[Summary, Array]:
            index = start + jnp.arange(group)[:, None]
            size = jnp.maximum(sizes, 1)
            keys = member_keys(key, numbers, index % size, size, self.stratified)
            outputs = finite_vetoes(_explain_errors(evaluate, keys.ravel(), self.stratified))
            outputs = outputs.reshape(len(outputs), *keys.shape, *outputs.shape[2:])
            real = (index < sizes).astype(outputs.dtype)
            return pool(summarize(self.head, outputs, y), real, axis=1), real.sum(0)

        def add_group(step: Array, summary: Summary) -> Summary:
            new, count = summarize_group(step * group)
            return merge(summary, jnp.minimum(step * group, sizes).astype(count.dtype), new, count)

        if group == self.largest:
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
