"""The ensemble over sampled masks."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdrop.checks import check_count, check_positive
from jaxdrop.ensemble.blocks import Sampler, block_sizes, member_keys
from jaxdrop.ensemble.models import Model, as_model, as_targets
from jaxdrop.ensemble.result import Blocks, Ensemble, from_blocks
from jaxdrop.ensemble.tolerance import sample_until
from jaxdrop.nets.heads import Head
from jaxdrop.nets.net import Net
from jaxdrop.rows import count_rows, map_rows
from jaxdrop.xla import kernel

MEMBERS = 128
MEMBERS_WITH_TOLERANCE = 16_384


def sample_ensemble(
    key: PRNGKeyArray,
    model: Net | Callable[..., Array],
    params: Any,
    x: Any,
    *,
    members: int | None = None,
    stratified: bool = True,
    tolerance: float | None = None,
    y: Any = None,
    head: Head | None = None,
) -> Ensemble:
    """Average a model over sampled masks. Each member is one sub-network for all rows.

    Memory does not grow with `members`, and a row's result does not depend on the other rows.

    Args:
        key: Chooses the members.
        model: A net, or `fn(key, params, row)` that returns one row's logits on its last axis.
        params: The net's parameters, or any pytree that `fn` takes.
        x: The rows. For `fn`, any pytree of arrays with the rows on axis 0.
        members: How many sub-networks; 128 by default. With `tolerance` it is the most that a
            row may use; 16,384 by default.
        stratified: Spread the masks evenly, which needs several times fewer members for the
            same error and biases nothing. False draws them independently.
        tolerance: Stop each row once all its standard errors are below this.
        y: Labels or targets, to get `log_likelihood`.
        head: What the outputs of `fn` mean: `Softmax()` by default, `Gaussian(...)` to regress.

    >>> import jaxdrop as jd
    >>> key, x, net = jax.random.key(0), jnp.ones((5, 4)), jd.mlp((9,), 3)
    >>> sample_ensemble(key, net, jd.init(key, net, x), x).arithmetic.shape
    (5, 3)
    """
    if members is None:
        members = MEMBERS if tolerance is None else MEMBERS_WITH_TOLERANCE
    members = check_count("members", members)
    wrapped, x = as_model(model, params, x, head)
    y = as_targets(wrapped, x, y)
    if tolerance is None:
        return _sample(key, wrapped, x, y, members, stratified)
    check_positive("tolerance", tolerance)
    return sample_until(key, wrapped, x, y, tolerance, members, stratified)


def sample_members(
    key: PRNGKeyArray,
    model: Net | Callable[..., Array],
    params: Any,
    x: Any,
    *,
    members: int = MEMBERS,
    stratified: bool = True,
    head: Head | None = None,
) -> Float[Array, "members rows ... outputs"]:
    """The outputs (logits, for classes) of the members that `sample_ensemble` averages."""
    wrapped, x = as_model(model, params, x, head)
    return _sample_members(key, wrapped, x, check_count("members", members), stratified)


def sample_blocks(
    key: PRNGKeyArray,
    model: Model,
    x: Any,
    y: Array | None,
    sizes: Array | np.ndarray,
    sampler: Sampler,
) -> Ensemble:
    summary = map_rows(lambda rows: sampler(key, rows, sizes), (x, y), sampler.plan.chunk, axis=2)
    return from_blocks(Blocks(summary, jnp.asarray(sizes)), sizes.sum())


@kernel(static=["members", "stratified"])
def _sample(
    key: PRNGKeyArray, model: Model, x: Any, y: Array | None, members: int, stratified: bool
) -> Ensemble:
    sizes = block_sizes(members)
    sampler = Sampler(model.plan(x, count_rows(x)), model.head, int(sizes.max()), stratified)
    return sample_blocks(key, model, x, y, sizes, sampler)


@kernel(static=["members", "stratified"])
def _sample_members(
    key: PRNGKeyArray, model: Model, x: Any, members: int, stratified: bool
) -> Array:
    plan, sizes = model.plan(x, count_rows(x)), block_sizes(members)
    steps = math.ceil(members / max(plan.at_once, 1))
    padded = np.resize(np.arange(members), (steps, math.ceil(members / steps)))
    block = np.repeat(np.arange(len(sizes)), sizes)[padded]
    keys = member_keys(
        key, block, padded - (sizes.cumsum() - sizes)[block], sizes[block], stratified
    )

    def outputs(x: Any) -> Array:
        stacked = jnp.moveaxis(jax.lax.map(plan.prepare(x), keys), 1, -1)
        return jax.lax.collapse(stacked, 0, 2)[:members]

    return map_rows(outputs, x, plan.chunk, axis=1)
