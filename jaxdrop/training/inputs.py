"""What `train` is given, checked."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop.checks import as_batch, as_rows, check_positive
from jaxdrop.engine.costs import footprint
from jaxdrop.engine.rows import count_rows
from jaxdrop.engine.streams import Batches, as_stream, known_rows, like
from jaxdrop.engine.xla import describe, kernel
from jaxdrop.nets.forward import mean_outputs
from jaxdrop.nets.net import Net, Params
from jaxdrop.nets.noise import Noise
from jaxdrop.training.optimizers import Optimizer
from jaxdrop.training.step import Loss, TrainState


def as_state(optimizer: Optimizer, net: Net, params: Params | TrainState) -> TrainState:
    if not isinstance(params, TrainState):
        net.steps(params)
        return TrainState(tuple(params), _initial(optimizer, tuple(params)), np.int32(0))
    new = describe(_initial, optimizer, params.params)[0]
    if len({jax.tree.structure(each) for each in (params.optimizer_state, new)}) > 1:
        raise ValueError("params is the state of another kind of optimizer; pass state.params")
    return params


@kernel
def _initial(optimizer: Optimizer, params: Params) -> Any:
    return optimizer.optax.init(params)


def as_setting(name: str, value: Any, *, or_zero: bool = False) -> Any:
    """A number to trace, so that other values share the compile; None if it has no effect."""
    if value is None:
        return None
    check_positive(name, value, or_zero=or_zero)
    return None if isinstance(value, int | float) and value == 0 else jnp.asarray(value)


def as_data(name: str, data: Any, net: Net, params: Params, loss: Loss | None, reads: int) -> Any:
    """The pair (x, y), or `Batches` of such pairs, to be read so many times."""
    check = functools.partial(_as_pair, net=net, params=params, loss=loss)
    if isinstance(data, list | tuple) and len(data) == 2 and not _is_pair_of_arrays(data[0]):
        return check(name, data)
    stream = as_stream(name, data, check)
    if isinstance(stream, Batches) and not stream.repeatable and reads > 1:
        raise ValueError(
            f"{name} is an iterator, which can be read only once, and this run reads it again; "
            "pass a list, a data loader or another object whose __iter__ starts anew"
        )
    return stream


def needs_total(net: Net) -> bool:
    """Whether a noise layer has a penalty, which is shared among all training rows."""
    return any(
        getattr(type(layer), "penalty", Noise.penalty) is not Noise.penalty for layer in net.layers
    )


def count_total(data: Any, net: Net) -> Any:
    rows = known_rows(data) or (sum(map(count_rows, data)) if needs_total(net) else 1)
    return np.float32(rows)


def fits_head(data: Any, net: Net, params: Params) -> bool:
    """Whether the targets have the head's own form. With a custom loss they need not."""
    x, y = like(data)
    return net.head.fits(y, (1, *footprint(mean_outputs, x, net, params).shape))


def _is_pair_of_arrays(first: Any) -> bool:
    """Which tells two batches from one pair (x, y)."""
    return isinstance(first, tuple | list) and len(first) == 2 and getattr(first[0], "ndim", 0) > 1


def _as_pair(name: str, data: Any, net: Net, params: Params, loss: Loss | None) -> tuple[Any, Any]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"{name} must be a pair (x, y), got {type(data).__name__}")
    prefix = "" if name == "data" else f"{name} "
    x, y = as_batch(f"{prefix}x", data[0]), as_rows(f"{prefix}y", data[1])
    if len(x) != len(y):
        raise ValueError(f"{prefix}x and y must have equally many rows, got {len(x)} and {len(y)}")
    if fits_head((x, y), net, params) or loss is None:
        shape = len(x), *footprint(mean_outputs, x, net, params).shape
        checked = net.head.targets(f"{prefix}y", y, shape)
        y = checked if loss is None else y  # a custom loss gets y as it was given
    return x, y
