"""A net is a deterministic function of parameters, inputs and masks."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import as_array, as_batch, as_rows, check_key
from jaxdrop.engine.rows import count_cells, round_up
from jaxdrop.engine.rowwise import PER_VALUE, Cost, footprint, rowwise
from jaxdrop.engine.streams import Batches, is_batched, like
from jaxdrop.engine.xla import describe, is_traced, kernel
from jaxdrop.keys import fast_key
from jaxdrop.nets.layers import Shape
from jaxdrop.nets.net import Net, Params, Step, check_net
from jaxdrop.nets.noise import Noise

Masks = Sequence[Any]

_FREE_DRAWS = 2**17  # so few take less time than a call does


def sample_masks(key: PRNGKeyArray, net: Net, params: Params, x: Any) -> tuple[Array, ...]:
    """Draw one array of multipliers for each noise layer, with a fresh mask for every row."""
    check_key(key)
    check_net(net)
    x = as_rows("x", x)
    dtype = describe(as_float, like(x))[0].dtype
    if x.ndim == 1 or is_traced():
        return _sample_masks(key, net, params, x.shape, dtype)
    # A row's draws do not depend on how many rows follow, so one compile serves many counts.
    slots = max(round_up(len(x)), _FREE_DRAWS // footprint(mean_outputs, x, net, params).width)
    masks = _sample_masks(key, net, params, (slots, *x.shape[1:]), dtype)
    return jax.device_put(
        tuple(np.asarray(mask)[: len(x)] if mask.shape[:1] == (slots,) else mask for mask in masks)
    )


def apply(net: Net, params: Params, x: Any, masks: Masks | None = None) -> Array:
    """The net's outputs under `masks`, or the mean net's without. For a softmax head, logits.

    Masks broadcast, so one of shape (units,) picks the same sub-network for all rows.
    """
    return _evaluate(net, params, x, masks, -1)


def activations(net: Net, params: Params, x: Any, masks: Masks | None = None) -> tuple[Array, ...]:
    """Every layer's output, in the order of `net.layers`."""
    return _evaluate(net, params, x, masks, None)


def _evaluate(net: Net, params: Params, x: Any, masks: Any, layer: int | None) -> Any:
    check_net(net)
    x = Batches("x", x, as_batch) if is_batched(x) else as_rows("x", x)
    masks = _as_masks(masks)
    by_row, shared, cost = {}, masks, None
    if getattr(x, "ndim", 2) > 1:
        _, width, work = footprint(mean_outputs, x, net, params)
        kept = width * len(net.layers) if layer is None else width
        cost = Cost(work + PER_VALUE * kept, max(kept, count_cells(like(x))))
    if masks is not None:
        whole = like(x) if isinstance(x, Batches) else x
        values = describe(_trace, whole, net, params, masks)[0]
        noisy = [v for v, each in zip(values, net.layers, strict=True) if isinstance(each, Noise)]
        by_row = {i: m for i, m in enumerate(masks) if m.ndim == noisy[i].ndim and len(m) > 1}
        shared = tuple(None if i in by_row else mask for i, mask in enumerate(masks))
    return _values(x, by_row, shared, net, params, layer, cost=cost)


@kernel
def _sample_masks(key: PRNGKeyArray, net: Net, params: Params, shape: Shape, dtype: Any) -> Masks:
    masks = draw(key, net.steps(params), jax.ShapeDtypeStruct(shape, dtype))
    return tuple(mask.astype(dtype) for mask in masks)


@rowwise(0, 0, ndim=2)
def _values(
    x: Array, by_row: dict[int, Array], shared: Any, net: Net, params: Params, layer: int | None
) -> Any:
    masks = None if shared is None else [by_row.get(i, mask) for i, mask in enumerate(shared)]
    values = _trace(x, net, params, masks)
    return values if layer is None else values[layer]


def _trace(x: Array, net: Net, params: Params, masks: Masks | None) -> tuple[Array, ...]:
    return tuple(trace(net.steps(params), x, masks)[1:])


def mean_outputs(x: Array, net: Net, params: Params) -> Array:
    return run(net.steps(params), x)


def _as_masks(masks: Any) -> Masks | None:
    if masks is not None and not isinstance(masks, tuple | list):
        raise ValueError(f"masks must be a tuple of arrays, got {type(masks).__name__}")
    return None if masks is None else tuple(as_array("masks", mask) for mask in masks)


def as_float(x: Array) -> Array:
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def trace(steps: Sequence[Step], x: Array, masks: Masks | None = None) -> list[Array]:
    """The input, followed by each step's output."""
    needed = count_noise(steps)
    if masks is not None and len(masks) != needed:
        raise ValueError(f"masks must hold {needed} arrays, one a noise layer, got {len(masks)}")
    values, unused = [as_float(x)], enumerate(masks or ())
    for layer, weights in steps:
        x = values[-1]
        if masks is not None and isinstance(layer, Noise):
            index, mask = next(unused)
            pairs = zip(mask.shape[::-1], x.shape[::-1], strict=False)
            if mask.ndim > x.ndim or any(size not in (1, full) for size, full in pairs):
                raise ValueError(f"masks[{index}] must broadcast to {x.shape}, got {mask.shape}")
            values.append(layer.multiply(x, mask))
        else:
            values.append(layer(weights, x))
    return values


def run(steps: Sequence[Step], x: Array, masks: Masks | None = None) -> Array:
    return trace(steps, x, masks)[-1]


def shapes(steps: Sequence[Step], x: Array | jax.ShapeDtypeStruct) -> list[Shape]:
    """The shapes of `trace`, found without computing it."""
    return [value.shape for value in jax.eval_shape(functools.partial(trace, steps), x)]


def draw(key: PRNGKeyArray, steps: Sequence[Step], x: Any) -> list[Array]:
    """A mask for each noise layer among the steps, for inputs like `x`."""
    return draw_each(jax.random.split(key, count_noise(steps)), steps, x)


def draw_each(keys: PRNGKeyArray, steps: Sequence[Step], x: Any) -> list[Array]:
    """As `draw`, with a key for each noise layer."""
    places = zip(steps, shapes(steps, x), strict=False)
    noisy = [(step, shape) for step, shape in places if isinstance(step.layer, Noise)]
    return [
        layer.sample(fast_key(keys[i]) if layer.draws_fast else keys[i], weights, shape)
        for i, ((layer, weights), shape) in enumerate(noisy)
    ]


def count_noise(steps: Sequence[Step]) -> int:
    return sum(isinstance(layer, Noise) for layer, _ in steps)


def split_at_noise(steps: Sequence[Step]) -> tuple[Sequence[Step], Sequence[Step]]:
    """The steps before the first noise layer, which all sub-networks share, and the rest."""
    first = next((i for i, step in enumerate(steps) if isinstance(step.layer, Noise)), len(steps))
    return steps[:first], steps[first:]
