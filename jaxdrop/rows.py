"""Streaming over rows, which bounds the memory that a prediction needs."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

CELLS = 2**21  # values in the largest intermediate array: small enough to stay in a CPU's cache


def count_rows(data: Any) -> int:
    return len(jax.tree.leaves(data)[0])


def even_chunk(rows: int, most: int) -> int:
    """The chunk size of at most `most` that covers the rows with the least overlap."""
    return math.ceil(rows / math.ceil(rows / max(most, 1)))


def map_rows(function: Callable[[Any], Any], data: Any, chunk: int, axis: int) -> Any:
    """Call `function` on chunks of rows, and join its results along `axis`."""
    rows = count_rows(data)
    if chunk >= rows:
        return function(data)

    def take(start: Array | int) -> Any:
        return jax.tree.map(lambda part: jax.lax.dynamic_slice_in_dim(part, start, chunk), data)

    def allocate(part: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((*part.shape[:axis], rows, *part.shape[axis + 1 :]), part.dtype)

    def fill(step: Array, joined: Any) -> Any:
        start = jnp.minimum(step * chunk, rows - chunk)  # the last chunk overlaps: no padding
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, start, axis),
            joined,
            function(take(start)),
        )

    function = jax.jit(function)  # so that finding its shapes does not trace it a second time
    empty = jax.tree.map(allocate, jax.eval_shape(function, take(0)))
    return jax.lax.fori_loop(0, math.ceil(rows / chunk), fill, empty)
