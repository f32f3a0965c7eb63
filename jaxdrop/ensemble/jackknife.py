"""The Monte Carlo error of a statistic, from the spread between blocks of members."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxdrop.checks import AnyArray
from jaxdrop.ensemble.summary import Summary, pool
from jaxdrop.information import safe_sqrt


class Estimate(NamedTuple):
    """A statistic, its Monte Carlo standard error, and its value without the bias of sampling."""

    value: AnyArray
    stderr: AnyArray
    debiased: AnyArray


def jackknife(value: AnyArray, changes: Sequence[AnyArray], sizes: Sequence[int]) -> Estimate:
    """Apply the jackknife for blocks of unequal size (Busing et al. 1999), in NumPy or in JAX.

    With w_b the share of block b, and d_b the change in the statistic when it is left out,

        stderr² = Σ_b (1 - w_b)² / w_b · d_b² / (B - 1)        bias = Σ_b (1 - w_b) d_b
    """
    shares = [size / sum(sizes) for size in sizes]
    pairs = [(share, change) for share, change in zip(shares, changes, strict=True) if share]
    squares = sum((1 - share) ** 2 / share * change**2 for share, change in pairs)
    bias = sum((1 - share) * change for share, change in pairs)
    return Estimate(value, (squares / (len(pairs) - 1 or np.nan)) ** 0.5, value - bias)


def standard_error(between_blocks: AnyArray, sizes: AnyArray) -> Array:
    """Return the jackknife's error of the mean, from the variance of the blocks' means."""
    degrees = (sizes > 0).sum() - 1
    return jnp.where(degrees > 0, safe_sqrt(between_blocks / jnp.maximum(degrees, 1)), jnp.nan)


def leave_out(
    blocks: Summary, sizes: Int[Array, " blocks"], gone: Bool[Array, " blocks"]
) -> tuple[Summary, Array]:
    """Return the pool of the blocks that are not `gone`, and their sizes. They are on axis -2."""
    # Pooling measures from the first block, so another takes the place of each one that goes.
    order = jnp.where(gone, gone.argmin(), jnp.arange(len(sizes)))
    others = jax.tree.map(lambda part: part[..., order, :], blocks)
    sizes = jnp.where(gone, 0, sizes)
    return pool(others, sizes, axis=-2), sizes
