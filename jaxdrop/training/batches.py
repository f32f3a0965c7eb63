"""Loops over the batches in a chunk of rows that is on the device."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int

from jaxdrop.checks import AnyArray
from jaxdrop.heads.targets import with_ndim
from jaxdrop.runner.devices import constrain
from jaxdrop.runner.streams import count_rows
from jaxdrop.training.step import Batch

Carry = TypeVar("Carry")


class Chunk(NamedTuple):
    """Rows on the device.

    Attributes:
        data: The rows, which may be followed by padding.
        rows: How many of them are real. With None all are, and their number is compiled in.
        order: The order in which to visit them. None stands for their own.
    """

    data: Batch
    rows: AnyArray | None = None
    order: Int[Array, " slots"] | None = None


def count_batches(chunk: Chunk, size: int) -> int:
    """Return how many batches the chunk has room for."""
    return math.ceil(count_rows(chunk.data) / size)


def fold_batches(
    visit: Callable[[Array, Batch, Carry], Carry],
    carry: Carry,
    chunk: Chunk,
    size: int,
    mesh: Mesh | None,
) -> Carry:
    """Call `carry = visit(number, batch, carry)` on each batch. The last takes what is left."""
    slots = count_rows(chunk.data)
    size = min(size, slots)

    def visit_batch(number: Array, carry: Carry, length: int = size) -> Carry:
        places = jnp.arange(length)
        left = length if chunk.rows is None else jnp.minimum(chunk.rows - number * size, length)
        # Where the number of rows is traced, a short batch repeats its rows as padding.
        chosen = number * size + places % left
        chosen = chosen if chunk.order is None else chunk.order[chosen]
        batch = jax.tree.map(lambda a: a.at[chosen].get(mode="promise_in_bounds"), chunk.data)
        if chunk.rows is not None:
            real, where = places < left, batch.where
            batch = batch._replace(
                where=real if where is None else where & with_ndim(real, where.ndim)
            )
        return visit(number, constrain(batch, mesh, axis=0), carry)

    whole, left = divmod(slots, size) if chunk.rows is None else (-(-chunk.rows // size), 0)
    carry = jax.lax.fori_loop(0, whole, visit_batch, carry)
    return visit_batch(jnp.asarray(whole), carry, left) if left else carry
