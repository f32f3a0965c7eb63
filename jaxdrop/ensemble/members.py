"""Sampled members: their keys and their outputs.

Members come in blocks, and the spread between the blocks gives the error. By default the blocks are
the slices of one Latin hypercube. With `stratified="blocks"` each is a hypercube of its own, and
with `stratified=False` every member is independent.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, PRNGKeyArray, PyTree

from jaxdrop.checks import AnyArray
from jaxdrop.keys import plain_key, slice_keys, stratify
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.model import Model
from jaxdrop.runner.compiling import analyze
from jaxdrop.runner.rows import CELLS
from jaxdrop.runner.streams import count_rows
from jaxdrop.speed.sub_networks import sub_network

Stratified = bool | Literal["blocks"]

BLOCKS = 16
MAX_MEMBERS = 2**24  # Counts are exact in float32 up to here.


def block_sizes(members: int, stratified: Stratified) -> tuple[int, ...]:
    """Return how many members each block has. The sizes are so alike that padding costs little.

    >>> block_sizes(32, stratified=True), block_sizes(30, stratified="blocks")
    ((4, 4, 4, 4, 4, 4, 4, 4), (4, 4, 4, 4, 4, 4, 4, 2))
    """
    if stratified is not True:
        return _independent_sizes(members)
    if members in range(40, 161, 10):  # Slices of ten are exact at rates that are multiples of 0.1.
        return split_evenly(members, members // 10)
    # A slice of two members mirrors its masks at rate 0.5, which wastes a third of the gain.
    # From there on, the number of slices is the one that leaves the least padding.
    slices = members if members < 24 else min((8, 10, 12), key=lambda count: -members % count)
    return split_evenly(members, slices)


def split_evenly(members: int, blocks: int) -> tuple[int, ...]:
    return tuple(len(range(first, members, blocks)) for first in range(blocks))


def _independent_sizes(members: int) -> tuple[int, ...]:
    """Return about 16 sizes, even where possible. Saved estimators rely on these very sizes."""
    if members < 4:
        return (1,) * members
    pairs = members // 2
    # Blocks of 4 have a quarter less squared error than pairs, which is worth some fewer blocks.
    blocks = math.ceil(pairs / max(pairs // BLOCKS, 2 if members >= 28 else 1))
    sizes = 2 * (pairs // blocks + (np.arange(blocks) < pairs % blocks))
    sizes[-1] += members % 2
    return tuple(sizes.tolist())


def member_keys(
    key: PRNGKeyArray,
    block: AnyArray,
    index: AnyArray,
    sizes: AnyArray,
    stratified: Stratified,
    alone: AnyArray | None = None,
) -> Key[Array, "..."]:
    """Return the key of member `index` in block `block`, which broadcast.

    Where `alone` is True, each member of "blocks" is a hypercube of its own, and so independent.
    """
    if stratified is True:
        return slice_keys(plain_key(key), index * len(sizes) + block, sizes.sum(), len(sizes))
    fold_in = jnp.vectorize(jax.random.fold_in)
    bases = fold_in(plain_key(key), block)
    if not stratified:
        return fold_in(bases, index)
    keys = stratify(bases, index, jnp.asarray(sizes)[block])
    return keys if alone is None else jnp.where(alone, stratify(fold_in(bases, index), 0, 1), keys)


class Members(NamedTuple):
    """A function from keys to their members' outputs, and how many keys it should get at once."""

    outputs: Callable[[Key[Array, " members"]], Float[Array, "members rows ..."]]
    at_once: int


def members_on(model: Model, footprint: Footprint, x: PyTree) -> Members:
    """Return the members of a model on these rows. Each is one sub-network for all of them."""
    rows = count_rows(x)
    member, cells = sub_network(model, x, rows * footprint.width)
    # A member that is this large keeps the processor busy, and repays reading the weights.
    one_by_one = cells >= CELLS // (32 if rows >= 256 else 8)

    def outputs(keys: Key[Array, " members"]) -> Array:
        masks = jax.vmap(lambda key: model.member_masks(key, x))(keys)
        if one_by_one:
            return jax.lax.map(lambda each: member(each[1]), (keys, masks))
        return jax.vmap(member, axis_size=len(keys))(masks)

    return Members(outputs, int(CELLS // (4 * rows * footprint.outputs if one_by_one else cells)))


def as_stratified(stratified: object) -> Stratified:
    if stratified not in (True, False, "blocks"):
        raise ValueError(f'stratified must be True, False or "blocks", got {stratified!r}')
    return "blocks" if stratified == "blocks" else bool(stratified)


def example_key(key: PRNGKeyArray, stratified: Stratified) -> jax.ShapeDtypeStruct:
    """Return the type of a member's key."""
    return analyze(_member_key_type, key, stratified)


@contextlib.contextmanager
def explaining_keys(stratified: Stratified) -> Iterator[None]:
    """Name the way out if a model's draws, such as `jax.random.poisson`, refuse stratified keys."""
    try:
        yield
    except NotImplementedError as error:
        if stratified and "threefry" in str(error).lower():
            raise NotImplementedError(f"{error} Pass stratified=False for this model.") from error
        raise


def _member_key_type(key: PRNGKeyArray, stratified: Stratified) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), member_keys(key, 0, 0, np.ones(1, int), stratified).dtype)
