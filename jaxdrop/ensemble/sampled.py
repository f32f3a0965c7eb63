"""The ensemble over sampled masks."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import check_count, check_key, check_positive
from jaxdrop.ensemble.blocks import Sampling, sample
from jaxdrop.ensemble.entry import run_ensemble
from jaxdrop.ensemble.members import BLOCKS, MAX_MEMBERS, block_sizes, member_keys, members_on
from jaxdrop.ensemble.result import Blocks, Ensemble
from jaxdrop.ensemble.tolerance import STAGE, sample_until
from jaxdrop.heads import Head
from jaxdrop.models.footprint import Footprint, prepare
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import Function, Model
from jaxdrop.nets.net import Net
from jaxdrop.runner import devices
from jaxdrop.runner import rows as runner
from jaxdrop.runner.compiling import analyze
from jaxdrop.runner.streams import known_rows

_USUAL_MEMBERS, _MOST_WITH_TOLERANCE = 128, 16_384
_KEPT_CELLS = 2**26  # By default the blocks are kept up to this many values.
_LARGE_OUTPUTS = 2**18  # A row with more outputs is sampled one block at a time.


def sample_ensemble(
    key: PRNGKeyArray,
    model: Net | Function,
    params: PyTree,
    x: PyTree,
    *,
    members: int | None = None,
    stratified: bool = True,
    tolerance: float | None = None,
    y: ArrayLike | None = None,
    where: ArrayLike | None = None,
    head: Head | None = None,
    keep: Collection[str] | None = None,
    keep_blocks: bool | None = None,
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
        stratified: Spread the masks evenly, which needs several times fewer members for the
            same error and biases nothing. False draws them independently.
        tolerance: Stop each row once all its standard errors are below this.
        y: Labels or targets, to get `log_likelihood`.
        where: False where `y` is padding, whatever it holds there.
        head: What the outputs of `fn` mean, which is `Softmax()` by default.
        keep: The only fields to compute, such as ("entropy", "mutual_information"), for outputs
            that are too large to keep.
        keep_blocks: Whether to keep what `jackknife` needs. By default, if that is known to be
            under about 270 MB and a row has at most 2^18 outputs.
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
    members = check_count("members", members, maximum=MAX_MEMBERS)
    limit = None if tolerance is None else jnp.asarray(check_positive("tolerance", tolerance))
    stages = 1 if tolerance is None else math.ceil(members / STAGE)
    sizes, fields = block_sizes(members // stages), _as_fields(keep)
    wrapped, mesh = as_model(model, params, head), devices.as_mesh(mesh, members=True)
    x = as_inputs(wrapped, x, where)

    def plan(model: Model, footprint: Footprint) -> runner.Task:
        large = footprint.outputs > _LARGE_OUTPUTS
        cells = (known_rows(x) or math.inf) * 2 * BLOCKS * footprint.outputs
        affordable = cells <= _KEPT_CELLS and not large and fields is None
        keeps = affordable if keep_blocks is None else bool(keep_blocks)
        sharing = devices.count_devices(mesh, devices.MEMBERS)
        by_block = large and not keeps and sharing == 1
        sampling = Sampling(
            np.array(sizes, np.int32), max(sizes), max(sizes), stratified, keeps, by_block, sharing
        )
        task = sampling_task(key, model, footprint, sampling, members // stages)
        if limit is not None:
            task = task._replace(function=sample_until, settings=(*task.settings, limit, stages))
        return task._replace(function=_keep, settings=(fields, task.function, *task.settings))

    with explaining_keys(stratified):
        ensemble = run_ensemble(plan, wrapped, x, y, where, mesh, example_key(key, stratified))
    return with_block_sizes(ensemble, sizes)


def sample_members(
    key: PRNGKeyArray,
    model: Net | Function,
    params: PyTree,
    x: PyTree,
    *,
    members: int = _USUAL_MEMBERS,
    stratified: bool = True,
    head: Head | None = None,
    mesh: Mesh | None = None,
) -> Float[Array, "members rows ..."]:
    """Evaluate the members that `sample_ensemble` averages, with the same arguments.

    Returns:
        Each member's outputs as the model gives them, which for classes are logits.
    """
    check_key(key)
    members = check_count("members", members, maximum=MAX_MEMBERS)
    wrapped = as_model(model, params, head)

    def plan(x: PyTree) -> runner.Task:
        model, footprint = prepare(wrapped, example_key(key, stratified), x)
        width = max(footprint.width, members * footprint.outputs // 4)
        settings = key, model, footprint, members, stratified
        return runner.Task(_member_outputs, settings, width, members * footprint.width / width)

    with explaining_keys(stratified):
        return runner.run(plan, as_inputs(wrapped, x), mesh=devices.as_mesh(mesh), axis=1)


def sampling_task(
    key: PRNGKeyArray, model: Model, footprint: Footprint, sampling: Sampling, members: int
) -> runner.Task:
    width = max(footprint.width, BLOCKS * footprint.outputs)
    repeats = members * footprint.width / width
    return runner.Task(sample, (key, model, footprint, sampling), width, repeats)


def with_block_sizes(ensemble: Ensemble, sizes: tuple[int, ...]) -> Ensemble:
    return dataclasses.replace(ensemble, blocks=Blocks(ensemble.blocks.summary, sizes))  # type: ignore[union-attr]


def example_key(key: PRNGKeyArray, stratified: bool) -> jax.ShapeDtypeStruct:
    """Return the type of a member's key."""
    return analyze(_member_key_type, key, stratified)


@contextlib.contextmanager
def explaining_keys(stratified: bool) -> Iterator[None]:
    """Name the way out if a model's draws, such as `jax.random.poisson`, refuse stratified keys."""
    try:
        yield
    except NotImplementedError as error:
        if stratified and "threefry" in str(error).lower():
            raise NotImplementedError(f"{error} Pass stratified=False for this model.") from error
        raise


def _member_key_type(key: PRNGKeyArray, stratified: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), member_keys(key, 0, 0, 1, stratified).dtype)


def _as_fields(keep: Collection[str] | None) -> tuple[str, ...] | None:
    known = [field.name for field in dataclasses.fields(Ensemble)]
    fields = None if keep is None else (keep,) if isinstance(keep, str) else tuple(keep)
    if fields is not None and not (fields and set(fields) <= set(known)):
        raise ValueError(
            f"keep must name one or more of {known[: known.index('blocks')]}, got {keep!r}"
        )
    return fields


def _keep(
    fields: tuple[str, ...] | None, function: Callable[..., Ensemble], *arguments: PyTree
) -> Ensemble:
    """Return only these fields of the ensemble. XLA then skips the work for the others."""
    ensemble = function(*arguments)
    unwanted = () if fields is None else vars(ensemble).keys() - {*fields, "members", "blocks"}
    kept = {name: None if name in unwanted else value for name, value in vars(ensemble).items()}
    return Ensemble(**kept)  # type: ignore[arg-type]


def _member_outputs(
    key: PRNGKeyArray, model: Model, footprint: Footprint, count: int, stratified: bool, x: PyTree
) -> Array:
    members, sizes = members_on(model, footprint, x), np.array(block_sizes(count))
    steps = math.ceil(count / max(members.at_once, 1))
    numbers = np.resize(np.arange(count), (steps, math.ceil(count / steps)))
    block = np.repeat(np.arange(len(sizes)), sizes)[numbers]
    index = numbers - (sizes.cumsum() - sizes)[block]
    outputs = jax.lax.map(members.outputs, member_keys(key, block, index, sizes[block], stratified))
    wide = jnp.promote_types(outputs.dtype, jnp.float32)
    return jax.lax.collapse(outputs, 0, 2)[:count].astype(wide)
