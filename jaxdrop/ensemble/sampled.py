"""The ensemble over sampled masks.

`sample_ensemble` checks its arguments, `plans` makes a task of them, and `entry` gives that to the
runner. The task is `blocks.sample` or `tolerance.sample_until`, for one chunk of rows.
"""

import dataclasses
import math
from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import check_count, check_key, check_positive
from jaxdrop.ensemble.entry import run_ensemble
from jaxdrop.ensemble.members import (
    MAX_MEMBERS,
    Stratified,
    as_stratified,
    block_sizes,
    example_key,
    explaining_keys,
    member_keys,
    members_on,
)
from jaxdrop.ensemble.plans import Request
from jaxdrop.ensemble.result import Ensemble, with_block_sizes
from jaxdrop.heads import Head
from jaxdrop.models.footprint import Footprint, prepare
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import Function, Model
from jaxdrop.nets.net import Net
from jaxdrop.runner import devices
from jaxdrop.runner import rows as runner
from jaxdrop.runner.streams import known_rows
from jaxdrop.speed.bfloat16 import with_bfloat16

_USUAL_MEMBERS, _MOST_WITH_TOLERANCE = 128, 16_384


def sample_ensemble(
    key: PRNGKeyArray,
    model: Net | Function,
    params: PyTree,
    x: PyTree,
    *,
    members: int | None = None,
    stratified: Stratified = True,
    tolerance: float | None = None,
    y: ArrayLike | None = None,
    where: ArrayLike | None = None,
    head: Head | None = None,
    keep: Collection[str] | None = None,
    keep_blocks: bool | None = None,
    bfloat16: bool = False,
    mesh: Mesh | None = None,
) -> Ensemble:
    """Average a model over sampled masks, which is known as MC dropout.

    Each member is one sub-network for all rows, so a row's result does not depend on the other
    rows. Memory does not grow with `members`.

    Args:
        key: Chooses the members.
        model: A net, or `fn(key, params, row)` that returns one row's outputs.
        params: The net's parameters, or any pytree that `fn` takes.
        x: The rows, or an iterable of batches of them. For `fn`, rows may also be a tuple or a
            dict of arrays, such as a tokenizer's output, and batches may differ in length.
        members: How many sub-networks: 128 by default, and at most 2^24. With `tolerance` it is
            the most that a row may use, which is 16,384 by default.
        stratified: Spread the masks evenly over all the members, which needs several times fewer
            of them for the same error and biases nothing. With "blocks" they are spread within
            about 16 independent blocks, and with False they are independent.
        tolerance: Start each row with 10 members, and stop it once its `stderr` is below this.
        y: Labels or targets, to get `log_likelihood`.
        where: False at padding, which adds nothing to `log_likelihood` or to the members used.
        head: What the outputs of `fn` mean, which is `Softmax()` by default.
        keep: The only fields to compute, such as ("entropy", "mutual_information"), for outputs
            that are too large to keep.
        keep_blocks: Whether to keep what `jackknife` needs. By default, if that is known to be
            under about 270 MB and a row has at most 2^18 outputs.
        bfloat16: Round the factors of wide products to bfloat16, as `train` can.
        mesh: Devices that divide the rows. An axis named "members" divides the members instead.

    Returns:
        The members' means, their uncertainty, and the standard error of sampling.

    >>> import jaxdrop as jd
    >>> key, x, net = jax.random.key(0), jnp.ones((5, 4)), jd.mlp((9,), 3)
    >>> sample_ensemble(key, net, jd.init(key, net, x), x).arithmetic.shape
    (5, 3)
    """
    check_key(key)
    if members is None:
        members = _USUAL_MEMBERS if tolerance is None else _MOST_WITH_TOLERANCE
    limit = None if tolerance is None else jnp.asarray(check_positive("tolerance", tolerance))
    wrapped, mesh = as_model(model, params, head), devices.as_mesh(mesh, members=True)
    wrapped = with_bfloat16(wrapped) if bfloat16 else wrapped
    x, stratified = as_inputs(wrapped, x, where), as_stratified(stratified)
    request = Request(
        key=key,
        members=check_count("members", members, maximum=MAX_MEMBERS),
        stratified=stratified,
        tolerance=limit,
        keep=_as_fields(keep, y),
        keep_blocks=keep_blocks,
        rows=known_rows(x),
        devices=devices.count_devices(mesh, devices.MEMBERS),
    )
    with explaining_keys(stratified):
        member_key = example_key(key, stratified)
        ensemble = run_ensemble(request.plan, wrapped, x, y, where, mesh, member_key)
    return with_block_sizes(ensemble, request.sizes, are_slices=stratified is True)


def sample_members(
    key: PRNGKeyArray,
    model: Net | Function,
    params: PyTree,
    x: PyTree,
    *,
    members: int = _USUAL_MEMBERS,
    stratified: Stratified = True,
    head: Head | None = None,
    mesh: Mesh | None = None,
) -> Float[Array, "members rows ..."]:
    """Evaluate the members that `sample_ensemble` averages, with the same arguments.

    Returns:
        Each member's outputs as the model gives them, which for classes are logits.
    """
    check_key(key)
    members = check_count("members", members, maximum=MAX_MEMBERS)
    wrapped, stratified = as_model(model, params, head), as_stratified(stratified)

    def plan(x: PyTree) -> runner.Task:
        model, footprint = prepare(wrapped, example_key(key, stratified), x)
        width = max(footprint.width, members * footprint.outputs // 4)
        settings = key, model, footprint, members, stratified
        return runner.Task(_member_outputs, settings, width, members * footprint.width / width)

    with explaining_keys(stratified):
        return runner.run(plan, as_inputs(wrapped, x), mesh=devices.as_mesh(mesh), axis=1)


def _as_fields(keep: Collection[str] | None, y: ArrayLike | None) -> tuple[str, ...] | None:
    known = [field.name for field in dataclasses.fields(Ensemble)]
    fields = None if keep is None else (keep,) if isinstance(keep, str) else tuple(keep)
    if fields is not None and not (fields and set(fields) <= set(known)):
        raise ValueError(f"keep must name one or more of {known}, got {keep!r}")
    if y is None and "log_likelihood" in (fields or ()):
        raise ValueError("keep names log_likelihood, which needs y")
    return fields


def _member_outputs(
    key: PRNGKeyArray,
    model: Model,
    footprint: Footprint,
    count: int,
    stratified: Stratified,
    x: PyTree,
) -> Array:
    members, sizes = members_on(model, footprint, x), np.array(block_sizes(count, stratified))
    steps = math.ceil(count / max(members.at_once, 1))
    numbers = np.resize(np.arange(count), (steps, math.ceil(count / steps)))
    block = np.repeat(np.arange(len(sizes)), sizes)[numbers]
    index = numbers - (sizes.cumsum() - sizes)[block]
    outputs = jax.lax.map(members.outputs, member_keys(key, block, index, sizes, stratified))
    wide = jnp.promote_types(outputs.dtype, jnp.float32)
    return jax.lax.collapse(outputs, 0, 2)[:count].astype(wide)
