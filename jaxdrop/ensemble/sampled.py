"""The ensemble over sampled masks."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdrop.checks import check_count, check_key, check_positive
from jaxdrop.engine.devices import MEMBERS, as_mesh, count_shards
from jaxdrop.engine.rows import count_rows, map_rows
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.engine.streams import known_rows
from jaxdrop.ensemble.blocks import BLOCKS, Sampler, block_sizes, member_keys
from jaxdrop.ensemble.models import Model, as_model, as_targets, cost
from jaxdrop.ensemble.result import Blocks, Ensemble, from_blocks
from jaxdrop.ensemble.summary import Summary
from jaxdrop.ensemble.tolerance import STAGE, sample_until
from jaxdrop.nets.heads import Head
from jaxdrop.nets.net import Net

_USUAL, _MOST_WITH_TOLERANCE = 128, 16_384  # members
_KEPT_CELLS = 2**26  # the blocks are kept by default up to about this many values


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
    blocks: bool | None = None,
    mesh: Mesh | None = None,
) -> Ensemble:
    """Average a model over sampled masks. Each member is one sub-network for all rows.

    Memory does not grow with `members`, and a row's result does not depend on the other rows.

    Args:
        key: Chooses the members.
        model: A net, or `fn(key, params, row)` that returns one row's logits on its last axis.
        params: The net's parameters, or any pytree that `fn` takes.
        x: The rows, or an iterable of batches of them. For `fn`, rows may also be a tuple or a
            dict of arrays.
        members: How many sub-networks; 128 by default. With `tolerance` it is the most that a
            row may use; 16,384 by default.
        stratified: Spread the masks evenly, which needs several times fewer members for the
            same error and biases nothing. False draws them independently.
        tolerance: Stop each row once all its standard errors are below this.
        y: Labels or targets, to get `log_likelihood`.
        head: What the outputs of `fn` mean: `Softmax()` by default, `Gaussian(...)` to regress.
        blocks: Whether to keep what `jackknife` needs. By default, if that is under about 270 MB.
        mesh: Devices that divide the rows. An axis named "members" divides the members instead.

    >>> import jaxdrop as jd
    >>> key, x, net = jax.random.key(0), jnp.ones((5, 4)), jd.mlp((9,), 3)
    >>> sample_ensemble(key, net, jd.init(key, net, x), x).arithmetic.shape
    (5, 3)
    """
    check_key(key)
    if members is None:
        members = _USUAL if tolerance is None else _MOST_WITH_TOLERANCE
    members, mesh = check_count("members", members), as_mesh(mesh, members=True)
    wrapped, x = as_model(model, params, x, head)
    y = as_targets(wrapped, x, y)
    if blocks is None:
        cells = 2 * BLOCKS * math.prod(wrapped.footprint(x).shape)
        blocks = (known_rows(x) or math.inf) * cells <= _KEPT_CELLS
    limit = None
    if tolerance is not None:
        check_positive("tolerance", tolerance)
        stages = math.ceil(members / STAGE)
        limit, members = (jnp.asarray(tolerance), stages), members // stages
    sizes = tuple(block_sizes(members).tolist())
    return sample_blocks(key, wrapped, x, y, sizes, max(sizes), stratified, limit, blocks, mesh)


def sample_members(
    key: PRNGKeyArray,
    model: Net | Callable[..., Array],
    params: Any,
    x: Any,
    *,
    members: int = _USUAL,
    stratified: bool = True,
    head: Head | None = None,
    mesh: Mesh | None = None,
) -> Float[Array, "members rows ... outputs"]:
    """The outputs (logits, for classes) of the members that `sample_ensemble` averages."""
    check_key(key)
    wrapped, x = as_model(model, params, x, head)
    members = check_count("members", members)
    spent = cost(wrapped, x, members, copies=members)
    return _sample_members(x, key, wrapped, members, stratified, cost=spent, mesh=as_mesh(mesh))


def sample_blocks(
    key: PRNGKeyArray,
    model: Model,
    x: Any,
    y: Array | None,
    sizes: tuple[int, ...] | np.ndarray,
    largest: int,
    stratified: bool,
    limit: tuple[Array, int] | None = None,
    keep: bool = True,
    mesh: Mesh | None = None,
) -> Ensemble:
    """Sample blocks of these `sizes`; with a `limit`, again and again until its tolerance is met.

    A tuple of sizes is compiled in. With an array, one compile serves all up to `largest`.
    """
    settings = largest, stratified, count_shards(mesh, MEMBERS)
    spent = cost(model, x, largest * len(sizes))
    ensemble, summary = _sample(
        x, y, key, model, sizes, settings, limit, keep, cost=spent, mesh=mesh
    )
    return dataclasses.replace(ensemble, blocks=Blocks(summary, jax.device_put(np.int32(sizes))))


@rowwise(0, 0, out_axes=(0, 2))
def _sample(
    x: Any,
    y: Array | None,
    key: PRNGKeyArray,
    model: Model,
    sizes: Any,
    settings: tuple[int, bool, int],
    limit: tuple[Array, int] | None,
    keep: bool,
) -> tuple[Ensemble, Summary | None]:
    sizes = np.int32(sizes) if isinstance(sizes, tuple) else sizes
    if limit is None:
        sampler = Sampler(model.plan(x, count_rows(x)), model.head, *settings)
        summary = map_rows(lambda rows: sampler(key, rows, sizes), (x, y), sampler.plan.chunk, 2)
        ensemble = from_blocks(summary, jnp.asarray(sizes), sizes.sum())
    else:
        ensemble, summary = sample_until(key, model, x, y, sizes, settings, *limit)
    return ensemble, summary if keep else None


@rowwise(0, out_axes=1)
def _sample_members(
    x: Any, key: PRNGKeyArray, model: Model, members: int, stratified: bool
) -> Array:
    plan, sizes = model.plan(x, count_rows(x)), block_sizes(members)
    steps = math.ceil(members / max(plan.at_once, 1))
    padded = np.resize(np.arange(members), (steps, math.ceil(members / steps)))
    block = np.repeat(np.arange(len(sizes)), sizes)[padded]
    keys = member_keys(
        key, block, padded - (sizes.cumsum() - sizes)[block], sizes[block], stratified
    )

    def outputs(x: Any) -> Array:
        evaluate = plan.prepare(x)
        stacked = jax.lax.map(lambda keys: jnp.moveaxis(evaluate(keys), 0, -1), keys)
        return jax.lax.collapse(stacked, 0, 2)[:members]

    return map_rows(outputs, x, plan.chunk, axis=1)
