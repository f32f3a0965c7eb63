"""The ensemble over every mask, walked as a tree so that sub-networks share their first layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array

from jaxdrop.engine.devices import as_mesh
from jaxdrop.engine.rows import CELLS, count_cells, even_chunk, map_rows
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.engine.streams import like
from jaxdrop.engine.xla import describe
from jaxdrop.ensemble.models import NetModel, as_model, as_targets, cost
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.summary import Summary, finite_vetoes, outputs_first, pool, summarize
from jaxdrop.nets import forward
from jaxdrop.nets.heads import Head
from jaxdrop.nets.layers import Dense, Shape
from jaxdrop.nets.net import Net, Params, Step, check_net
from jaxdrop.nets.noise import Noise

MAX_UNITS = 28
_AFFORDABLE = 2**32  # values computed after the last noise layer
_TOGETHER_BITS, _LOOP_BITS = 10, 6  # short nested sums keep float32 accurate over 2^28 terms

Branch = Callable[[Array], tuple[Summary, Array]]


def exact_ensemble(
    net: Net, params: Params, x: Any, *, y: Any = None, mesh: Mesh | None = None
) -> Ensemble:
    """Evaluate all 2^H sub-networks of a net with H droppable units, weighted by probability.

    H may be at most 28. Time grows as 2^H times the rows; memory does not. Nothing is assumed
    about the mean net, so this can check it. `y` adds `log_likelihood`, and the devices of a `mesh`
    divide the rows.

    >>> import jaxdrop as jd
    >>> x, net = jnp.ones((5, 4)), jd.mlp((9,), 3)
    >>> params = jd.init(jax.random.key(0), net, x)
    >>> mean_net = jax.nn.softmax(jd.apply(net, params, x))
    >>> bool(jnp.allclose(exact_ensemble(net, params, x).geometric, mean_net, atol=1e-6))
    True
    """
    check_net(net)
    model, x = as_model(net, params, x, None)
    units = count_units(net, params, x)
    if units > MAX_UNITS:
        raise ValueError(
            f"net has 2^{units} sub-networks, and exact_ensemble evaluates at most "
            f"2^{MAX_UNITS}; use sample_ensemble"
        )
    # Many masks fill the processor by themselves, so small chunks waste less on padding.
    spent = cost(model, x, 2**units, copies=2 ** min(units, 16))
    return _exact(x, as_targets(model, x, y), model, units, cost=spent, mesh=as_mesh(mesh))


def is_affordable(net: Net, params: Params, x: Array) -> bool:
    """Whether `exact_ensemble` can list this net's masks, and would take only seconds."""
    steps = net.steps(params)
    noisy = [index for index, (layer, _) in enumerate(steps) if isinstance(layer, Noise)]
    if any(type(steps[index].layer).outcome is Noise.outcome for index in noisy):
        return False
    units = count_units(net, params, x)
    each = (
        sum(map(math.prod, forward.shapes(steps, like(x))[min(noisy[-1] + 2, len(steps)) :]))
        if noisy
        else 1
    )
    return units <= MAX_UNITS and 2**units * len(x) * each <= _AFFORDABLE


def count_units(net: Net, params: Params, x: Any) -> int:
    """H, the number of units that can be dropped."""
    return count_cells(describe(_some_masks, like(x), net, params)[0])


def _some_masks(x: Array, net: Net, params: Params) -> list[Array]:
    return forward.draw(jax.random.key(0), net.steps(params), x)


@rowwise(0, 0)
def _exact(x: Array, y: Array | None, model: NetModel, units: int) -> Ensemble:
    steps = model.net.steps(model.params)
    sizes = [math.prod(shape) for shape in forward.shapes(steps, x[:1])]
    # Leave room for 1,024 masks at a time: sums over them are where the time goes.
    chunk = even_chunk(len(x), CELLS // max(*sizes, sizes[-1] * min(2**units, 1024)))
    with jax.default_matmul_precision("highest"):
        summary = map_rows(lambda rows: _descend(model.head, steps, *rows), (x, y), chunk, axis=1)
    return from_summary(summary, 2**units)


def _descend(head: Head, steps: Sequence[Step], x: Array, y: Array | None) -> Summary:
    """The summary, for each row of `x`, of all the sub-networks of `steps`."""
    shared, noisy = forward.split_at_noise(steps)
    x = forward.run(shared, x)
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    if not noisy:
        return summarize(head, finite_vetoes(outputs_first(x)), y)
    (noise, weights), rest = noisy[0], noisy[1:]
    shape = _mask_shape(noisy[0], x)
    units = math.prod(shape)
    # The low bits of a mask's number are evaluated together, and the high bits in loops.
    room = CELLS // max(len(x) * _cells_per_mask(noisy, x), units)
    together = min(units, _TOGETHER_BITS, max(room, 1).bit_length() - 1)

    def branch(high: Array) -> tuple[Summary, Array]:
        numbers = (high << together) + jnp.arange(2**together)
        kept = (numbers[:, None] >> jnp.arange(units)) & 1 == 1
        masks, chances = jax.vmap(noise.outcome, (None, 0))(weights, kept)
        if _is_last(noisy, x):
            outputs = _outputs_by_mask(rest[0], x, masks.astype(x.dtype))
            summary = summarize(head, outputs, None if y is None else y[:, None])
            return pool(summary, chances, axis=-1), chances.sum()
        masked = jax.vmap(noise.multiply, (None, 0))(x, masks.reshape(-1, *shape))
        targets = None if y is None else jnp.tile(y, (len(masks),) + (1,) * (y.ndim - 1))
        below = _descend(head, rest, jax.lax.collapse(masked, 0, 2), targets)
        apart = {n: a.reshape(len(a), len(masks), len(x), *a.shape[2:]) for n, a in below.items()}
        return pool(apart, chances, axis=1), chances.sum()

    return _loop(branch, units - together, jnp.int32(0))[0]


def _loop(branch: Branch, bits: int, high: Array) -> tuple[Summary, Array]:
    """Pool `branch` over all numbers that start with `high` and have `bits` more bits."""
    if bits == 0:
        return branch(high)
    here = min(bits, _LOOP_BITS)
    numbers = (high << here) + jnp.arange(2**here, dtype=high.dtype)
    summaries, chances = jax.lax.map(lambda number: _loop(branch, bits - here, number), numbers)
    return pool(summaries, chances, axis=0), chances.sum()


def _outputs_by_mask(dense: Step, x: Array, masks: Array) -> Array:
    """The last layer's outputs for all masks, as one product: (outputs, rows, masks)."""
    contributions = dense.weights["w"].T[:, None, :] * x
    bias = jnp.broadcast_to(dense.weights["b"][:, None, None], (*contributions.shape[:2], 1))
    # The bias joins as a unit that is always kept, which saves a pass over the result.
    terms = jax.lax.collapse(jnp.concatenate([contributions, bias], axis=-1), 0, 2)
    outputs = terms @ jnp.pad(masks, ((0, 0), (0, 1)), constant_values=1).T
    return outputs.reshape(-1, len(x), len(masks))


def _is_last(noisy: Sequence[Step], x: Any) -> bool:
    usual = type(noisy[0].layer).multiply is Noise.multiply and len(x.shape) == 2
    return usual and len(noisy) == 2 and type(noisy[1].layer) is Dense


def _mask_shape(step: Step, x: Any) -> Shape:
    row = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
    return jax.eval_shape(lambda row: forward.draw(jax.random.key(0), [step], row)[0], row).shape


def _cells_per_mask(noisy: Sequence[Step], x: Any) -> int:
    """The values that one row needs under one mask, if all later masks are taken together."""
    between, later = forward.split_at_noise(noisy[1:])
    shapes = forward.shapes(between, jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype))
    if _is_last(noisy, x):
        return shapes[-1][-1]
    cells = max(math.prod(shape) for shape in shapes)
    if not later:
        return cells
    x = jax.ShapeDtypeStruct(shapes[-1], x.dtype)
    return max(cells, 2 ** math.prod(_mask_shape(later[0], x)) * _cells_per_mask(later, x))
