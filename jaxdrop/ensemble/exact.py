"""The ensemble over every mask, walked as a tree so that sub-networks share their first layers."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import Shape
from jaxdrop.ensemble.entry import run_ensemble
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.summary import (
    Observed,
    Summary,
    arrange_outputs,
    arrange_targets,
    pool,
    summarize,
)
from jaxdrop.heads import Head
from jaxdrop.heads.targets import Targets
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import NetModel
from jaxdrop.nets import forward
from jaxdrop.nets.layers import Step
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net, check_net
from jaxdrop.nets.noise import Noise
from jaxdrop.runner.compiling import analyze
from jaxdrop.runner.devices import as_mesh
from jaxdrop.runner.rows import CELLS, Task
from jaxdrop.runner.streams import first_batch, with_rows
from jaxdrop.speed.sub_networks import multiplies_into_dense, outputs_by_mask

MAX_UNITS = 28
_AFFORDABLE = 2**32  # Computing this many values after the last noise layer takes seconds.
_TOGETHER_BITS, _LOOP_BITS = 10, 6  # Short nested sums keep float32 accurate over 2^28 terms.

Branch = Callable[[Array], tuple[Summary, Array]]


def exact_ensemble(
    net: Net,
    params: Params,
    x: PyTree,
    *,
    y: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> Ensemble:
    """Evaluate all 2^H sub-networks of a net with H droppable units, weighted by probability.

    H may be at most 28. Time grows as 2^H times the rows, and memory does not. Nothing is assumed
    about the mean net, so this can check it. The arguments are those of `sample_ensemble`.

    Returns:
        The ensemble, with no error but rounding.

    >>> import jaxdrop as jd
    >>> x, net = jnp.ones((5, 4)), jd.mlp((9,), 3)
    >>> params = jd.init(jax.random.key(0), net, x)
    >>> mean_net = jax.nn.softmax(jd.apply(net, params, x))
    >>> bool(jnp.allclose(exact_ensemble(net, params, x).geometric, mean_net, atol=1e-6))
    True
    """
    check_net(net)
    model = as_model(net, params, None)
    x = as_inputs(model, x, where)

    def plan(model: NetModel, footprint: Footprint) -> Task:
        units = analyze(_count_units, model, first_batch(x))
        if units > MAX_UNITS:
            raise ValueError(
                f"net has 2^{units} sub-networks, and exact_ensemble evaluates at most "
                f"2^{MAX_UNITS}; use sample_ensemble"
            )
        width = max(footprint.width, footprint.outputs * 2 ** min(units, _TOGETHER_BITS))
        if units >= 2 * _TOGETHER_BITS:  # Masks alone fill the cache, so a few rows are enough.
            width = max(width, CELLS // 8)
        return Task(_exact, (model, footprint), width, 2 ** max(units - _TOGETHER_BITS, 0))

    return run_ensemble(plan, model, x, y, where, as_mesh(mesh))  # type: ignore[arg-type]


def is_affordable(model: NetModel, x: Array) -> bool:
    """Return whether `exact_ensemble` can list this net's masks, and would take only seconds."""
    noises = [noise for layer in model.net.layers for noise in layer.noises]
    if any(type(noise).outcome is Noise.outcome for noise in noises):
        return False
    units = _count_units(model, x)
    last = max((i for i, layer in enumerate(model.net.layers) if layer.noises), default=0)
    shapes = forward.shapes(model.steps, jax.eval_shape(model.as_input, x))
    # The work is in the layers after the last noise, or else in that layer itself.
    cells = sum(map(math.prod, shapes[last + 2 :] or shapes[-1:]))
    return units <= MAX_UNITS and 2**units * cells <= _AFFORDABLE


def _count_units(model: NetModel, x: Array) -> int:
    """Return H, the number of units that can be dropped."""
    return sum(map(math.prod, _mask_shapes(model.sites(with_rows(x, 1)))))


def _mask_shapes(sites: Sequence[forward.Site]) -> list[Shape]:
    masks = jax.eval_shape(
        lambda: forward.draw(jax.random.split(jax.random.key(0), len(sites)), sites)
    )
    return [mask.shape for mask in masks]


def _exact(model: NetModel, footprint: Footprint, x: Array, targets: Targets | None) -> Ensemble:
    head, shape = model.head, (len(x), *footprint.shape)
    x = model.as_input(x)
    with jax.default_matmul_precision("highest"):
        summary = _descend(head, model.steps, x, arrange_targets(head, targets, shape))
    return from_summary(head, summary, head.places(shape), 2 ** _count_units(model, x))


def _descend(head: Head, steps: Sequence[Step], x: Array, observed: Observed | None) -> Summary:
    """Return the summary of all the sub-networks of `steps`, for each row of `x`."""
    shared, noisy = forward.split_at_noise(steps)
    x = forward.run(shared, x)
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    if not noisy:
        return summarize(head, arrange_outputs(head, x), observed)
    sites = forward.find_sites(noisy[:1], with_rows(x, 1))
    shapes = _mask_shapes(sites)
    units = sum(map(math.prod, shapes))
    # The low bits of a mask's number are evaluated together, and the high bits in loops.
    room = CELLS // max(len(x) * _cells_per_mask(noisy, with_rows(x, 1)), units)
    together = min(units, _TOGETHER_BITS, max(room, 1).bit_length() - 1)

    def branch(high: Array) -> tuple[Summary, Array]:
        numbers = (high << together) + jnp.arange(2**together)
        kept = (numbers[:, None] >> jnp.arange(units)) & 1 == 1
        masks, chances = jax.vmap(lambda kept: _outcome(sites, shapes, kept))(kept)
        if _is_last(noisy, x.shape):
            by_unit = jnp.broadcast_to(masks[0].reshape(len(kept), -1), (len(kept), x.shape[1]))
            outputs = outputs_by_mask(noisy[1], x, by_unit)
            each = summarize(head, outputs, jax.tree.map(lambda a: a[..., None], observed))
            return pool(each, chances, axis=-1), chances.sum()
        # The rows under each of these masks are the rows of the next level of the tree.
        masked = jax.lax.collapse(jax.vmap(lambda m: forward.run(noisy[:1], x, m))(masks), 0, 2)
        repeated = jax.tree.map(lambda a: jnp.tile(a, len(kept)), observed)
        below = _descend(head, noisy[1:], masked, repeated)
        each = jax.tree.map(lambda a: a.reshape(*a.shape[:-1], len(kept), -1), below)
        return pool(each, chances, axis=-2), chances.sum()

    return _loop(branch, units - together, jnp.int32(0))[0]


def _outcome(
    sites: Sequence[forward.Site], shapes: Sequence[Shape], kept: Bool[Array, " units"]
) -> tuple[list[Array], Array]:
    """Return the masks that keep these units of a layer's sites, and their joint probability."""
    masks: list[Array] = []
    chance = jnp.ones(())
    for (noise, weights, _), shape in zip(sites, shapes, strict=True):
        own, kept = jnp.split(kept, [math.prod(shape)])
        mask, probability = noise.outcome(weights, own)
        masks, chance = [*masks, mask.reshape(shape)], chance * probability
    return masks, chance


def _loop(branch: Branch, bits: int, high: Array) -> tuple[Summary, Array]:
    """Pool `branch` over all numbers that start with `high` and have `bits` more bits."""
    if bits == 0:
        return branch(high)
    here = min(bits, _LOOP_BITS)
    numbers = (high << here) + jnp.arange(2**here, dtype=high.dtype)
    each, chances = jax.lax.map(lambda number: _loop(branch, bits - here, number), numbers)
    each = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2), each)
    return pool(each, chances, axis=-2), chances.sum()


def _is_last(noisy: Sequence[Step], shape: Shape) -> bool:
    return len(noisy) == 2 and multiplies_into_dense(noisy, shape)


def _cells_per_mask(noisy: Sequence[Step], row: jax.ShapeDtypeStruct) -> int:
    """Return the values that a row needs under one mask, if all later masks are taken together."""
    between, later = forward.split_at_noise(noisy[1:])
    shapes = forward.shapes([noisy[0], *between], row)
    if _is_last(noisy, row.shape):
        return shapes[-1][-1]
    inner = [site.shape for site in forward.find_sites(noisy[:1], row)]
    cells = max(map(math.prod, shapes + inner))
    if not later:
        return cells
    row = jax.ShapeDtypeStruct(shapes[-1], row.dtype)
    units = sum(map(math.prod, _mask_shapes(forward.find_sites(later[:1], row))))
    return max(cells, 2**units * _cells_per_mask(later, row))
