"""A net's masks and outputs, for any number of rows."""

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import Shape, as_array, as_rows, check_key
from jaxdrop.models.footprint import find_footprint
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import NetModel
from jaxdrop.nets import forward
from jaxdrop.nets.forward import Masks
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net, check_net
from jaxdrop.runner import rows as runner
from jaxdrop.runner.compiling import analyze, compiled
from jaxdrop.runner.programs import is_traced
from jaxdrop.runner.streams import Batches, is_batched, with_rows


def sample_masks(key: PRNGKeyArray, net: Net, params: Params, x: ArrayLike) -> tuple[Array, ...]:
    """Draw a fresh mask for every row, as training does.

    Returns:
        An array of multipliers for each noise layer, nested ones too, in order.
    """
    check_key(key)
    model, rows = _as_net_model(net, params), as_rows("x", x)
    if rows.ndim == 1:
        return tuple(mask[0] for mask in sample_masks(key, net, params, rows[None]))
    if is_traced():
        return _draw(key, model, rows.shape, np.dtype(rows.dtype))
    # A row's draws do not depend on how many rows follow, so one compile serves many counts.
    cheap = runner.chunk_size(1, find_footprint(model, rows).width)
    count = max(runner.round_up(len(rows)), cheap)
    dtype = jax.dtypes.canonicalize_dtype(rows.dtype)
    masks = jax.device_get(compiled(_draw, key, model, (count, *rows.shape[1:]), dtype)())
    return jax.device_put(tuple(m[: len(rows)] if m.shape[:1] == (count,) else m for m in masks))


def apply(net: Net, params: Params, x: PyTree, masks: Masks | None = None) -> Array:
    """Evaluate the net under `masks`, or the mean net without them.

    Masks broadcast, so one of shape (units,) picks the same sub-network for all rows.

    Returns:
        The last layer's outputs, which for a softmax head are logits.
    """
    return _evaluate(net, params, x, masks, every_layer=False)


def activations(
    net: Net, params: Params, x: PyTree, masks: Masks | None = None
) -> tuple[Array, ...]:
    """Evaluate the net as `apply` does.

    Returns:
        Every layer's output, in the order of `net.layers`.
    """
    return _evaluate(net, params, x, masks, every_layer=True)


def _as_net_model(net: Net, params: Params) -> NetModel:
    check_net(net)
    return as_model(net, params, None)  # type: ignore[return-value]


def _evaluate(
    net: Net, params: Params, x: PyTree, masks: Masks | None, every_layer: bool
) -> PyTree:
    model = _as_net_model(net, params)
    if masks is not None and not isinstance(masks, tuple | list):
        raise ValueError(f"masks must be a tuple of arrays, got {type(masks).__name__}")
    if not is_batched(x) and not isinstance(x, tuple) and (x := as_array("x", x)).ndim == 1:
        return jax.tree.map(lambda a: a[0], _evaluate(net, params, x[None], masks, every_layer))
    x = as_inputs(model, x)
    shared, by_row = None, {}
    if masks is not None:
        shared = [as_array("masks", mask) for mask in masks]
        like = with_rows(x.first, 1) if isinstance(x, Batches) else x
        by_row = {i: shared[i] for i in analyze(_masks_with_rows, model, like, shared)}
        shared = [None if i in by_row else mask for i, mask in enumerate(shared)]

    def plan(x: Array) -> runner.Task:
        width = find_footprint(model, x).width * (len(net.layers) if every_layer else 1)
        return runner.Task(_values, (model, every_layer, shared), max(width, x[0].size))

    return runner.run(plan, x, by_row)


def _draw(key: PRNGKeyArray, model: NetModel, shape: Shape, dtype: np.dtype) -> tuple[Array, ...]:
    x = jax.eval_shape(model.as_input, jax.ShapeDtypeStruct(shape, dtype))
    sites = model.sites(x)
    masks = forward.draw(jax.random.split(key, len(sites)), sites)
    return tuple(mask.astype(x.dtype) for mask in masks)


def _masks_with_rows(model: NetModel, x: Array, masks: Masks) -> list[int]:
    """Check the masks' shapes, and return the numbers of those that differ from row to row."""
    model.outputs(x, masks)
    pairs = enumerate(zip(masks, model.sites(x), strict=True))
    return [i for i, (mask, site) in pairs if mask.ndim == len(site.shape) and len(mask) > 1]


def _values(
    model: NetModel, every_layer: bool, shared: Masks | None, x: Array, by_row: dict[int, Array]
) -> PyTree:
    masks = None if shared is None else [by_row.get(i, mask) for i, mask in enumerate(shared)]
    values = forward.trace(model.steps, model.as_input(x), forward.in_order(model.steps, masks))
    return tuple(values[1:]) if every_layer else values[-1]
