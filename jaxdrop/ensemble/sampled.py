"""The ensemble over sampled masks."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdrop.checks import check_count, check_key, check_positive
from jaxdrop.engine.costs import chunk_size
from jaxdrop.engine.devices import as_mesh
from jaxdrop.engine.rows import count_rows, map_rows
from jaxdrop.engine.rowwise import in_chunks, rowwise
from jaxdrop.engine.streams import known_rows
from jaxdrop.ensemble.blocks import BLOCKS, Sampler, Sampling, block_sizes, member_keys
from jaxdrop.ensemble.models import Model, NetModel, as_model, as_targets, cost
from jaxdrop.ensemble.result import Blocks, Ensemble, from_blocks, join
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
    keep_blocks: bool | None = None,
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
        keep_blocks: Whether to keep what `jackknife` needs. By default, if that is known to be
            under about 270 MB.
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
    if keep_blocks is None:
        cells = 2 * BLOCKS * math.prod(wrapped.footprint(x).shape)
        keep_blocks = (known_rows(x) or math.inf) * cells <= _KEPT_CELLS
    limit, stages = None, 1
    if tolerance is not None:
        check_positive("tolerance", tolerance)
        limit, stages = jnp.asarray(tolerance), math.ceil(members / STAGE)
    sizes = tuple(block_sizes(members // stages).tolist())
    sampling = Sampling(sizes, max(sizes), stratified, mesh, keep_blocks, limit, stages)
    return sample_blocks(key, wrapped, x, y, sampling)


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


def sample_together(
    keys: Sequence[PRNGKeyArray], net: Net, each_params: Sequence[Any], x: Any, members: int
) -> Ensemble:
    """One ensemble, in NumPy arrays, of so many members from each of several parameters."""

    def together(x: Any) -> Ensemble:
        options: dict[str, Any] = {"members": members, "keep_blocks": True}
        pairs = zip(keys, each_params, strict=True)
        return join([sample_ensemble(key, net, params, x, **options) for key, params in pairs])

    spent = cost(NetModel(net, each_params[0]), x, members, copies=2 * BLOCKS)
    return in_chunks(together, [x], chunk_size(len(x), spent), [0])


def sample_blocks(
    key: PRNGKeyArray, model: Model, x: Any, y: Array | None, sampling: Sampling
) -> Ensemble:
    spent = cost(model, x, sampling.largest * len(sampling.sizes))
    ensemble, summary = _sample(x, y, key, model, sampling, cost=spent, mesh=sampling.mesh)
    return dataclasses.replace(ensemble, blocks=Blocks(summary, jax.device_put(sampling.counts)))


@rowwise(0, 0, out_axes=(0, 2))
def _sample(
    x: Any, y: Array | None, key: PRNGKeyArray, model: Model, sampling: Sampling
) -> tuple[Ensemble, Summary | None]:
    if sampling.tolerance is None:
        sampler = Sampler(model.plan(x, count_rows(x)), model.head, sampling)
        summary = map_rows(lambda rows: sampler(key, rows), (x, y), sampler.plan.chunk, axis=2)
        ensemble = from_blocks(summary, jnp.asarray(sampling.counts), sampling.counts.sum())
    else:
        ensemble, summary = sample_until(key, model, x, y, sampling)
    return ensemble, summary if sampling.keep_blocks else None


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
