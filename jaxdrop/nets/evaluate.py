"""A net's masks and outputs, for any number of rows."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.checks import as_array, as_batch, as_rows, check_key
from jaxdrop.engine.costs import PER_VALUE, Cost, footprint
from jaxdrop.engine.rows import count_cells, round_up
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.engine.streams import Batches, is_batched, like
from jaxdrop.engine.xla import describe, is_traced, kernel
from jaxdrop.nets.forward import Masks, as_float, draw, mean_outputs, trace
from jaxdrop.nets.layers import Shape
from jaxdrop.nets.net import Net, Params, check_net
from jaxdrop.nets.noise import Noise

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


def _as_masks(masks: Any) -> Masks | None:
    if masks is not None and not isinstance(masks, tuple | list):
        raise ValueError(f"masks must be a tuple of arrays, got {type(masks).__name__}")
    return None if masks is None else tuple(as_array("masks", mask) for mask in masks)
