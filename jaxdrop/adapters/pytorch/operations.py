"""PyTorch's core operations in JAX, under their ATen names and with their arguments.

`torch.export` breaks all other operations into these. Each result is cast afterwards to the type
that PyTorch gives it, so a function here need only get the values right.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

Axes = int | Sequence[int] | None
Indices = Sequence[Array | None]


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """Apply a dense layer, whose weight has the outputs on its first axis."""
    y = jnp.inner(x, weight)
    return y if bias is None else y + bias


def _embedding(
    table: Array, index: Array, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Array:
    """Look up rows of the table. The row for padding gets no gradient."""
    rows = jnp.take(table, index, 0)
    if padding < 0:
        return rows
    return jnp.where(index[..., None] == padding, lax.stop_gradient(rows), rows)


def _divide(x: Array, y: ArrayLike, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return x // y
    return (x - jnp.fmod(x, y)) // y if rounding_mode == "trunc" else x / y


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return scale * jnp.where(x > 0, x, jax.nn.elu(x * input_scale, alpha))


def _affine(x: Array, weight: Array | None, bias: Array | None, trailing: int = 0) -> Array:
    """Scale and shift along the axes that come before the last `trailing` ones."""
    index = (..., *[None] * trailing)
    x = x if weight is None else x * weight[index]
    return x if bias is None else x + bias[index]


def _standardize(x: Array, axes: Sequence[int], eps: float) -> Array:
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    centred = x - x.mean(axes, keepdims=True)
    return centred * lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + eps)


# The normalisations return a tuple, because PyTorch adds statistics for its backward pass.
def _layer_norm(
    x: Array, shape: Sequence[int], weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array]:
    return (_affine(_standardize(x, range(-len(shape), 0), eps), weight, bias),)


def _group_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    rows: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> tuple[Array]:
    normalised = _standardize(x.reshape(rows, groups, -1), [2], eps).reshape(x.shape)
    return (_affine(normalised, weight, bias, x.ndim - 2),)


def _instance_norm(
    x: Array, weight: Array | None, bias: Array | None, training: bool, momentum: float, eps: float
) -> tuple[Array]:
    """PyTorch writes this as batch normalisation of one row, with no stored statistics."""
    return (_affine(_standardize(x, [0, *range(2, x.ndim)], eps), weight, bias, x.ndim - 2),)


def _batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    momentum: float,
    eps: float,
) -> tuple[Array]:
    centred = _affine(x, None, -mean, x.ndim - 2)
    scale = _affine(lax.rsqrt(variance + eps), weight, None)
    return (_affine(centred, scale, bias, x.ndim - 2),)


def _reduce(function: Callable, x: Array, dim: Axes = None, keepdim: bool = False) -> Array:
    """An empty list of axes means all of them, as `None` does."""
    return function(x, axis=None if dim == [] or x.ndim == 0 else dim, keepdims=keepdim)


def _extreme(
    value: Callable, place: Callable, x: Array, dim: int | None = None, keepdim: bool = False
) -> Array | tuple[Array, Array]:
    if dim is None:
        return value(x)
    return _reduce(value, x, dim, keepdim), _reduce(place, x, dim, keepdim)


def _variance(
    x: Array, dim: Axes = None, *, correction: int | None = None, keepdim: bool = False
) -> Array:
    variance = functools.partial(jnp.var, ddof=1 if correction is None else correction)
    return _reduce(variance, x, dim, keepdim)


def _norm(x: Array, order: float = 2, dim: Axes = None, keepdim: bool = False) -> Array:
    axes = tuple(dim) if isinstance(dim, Sequence) else dim
    norm = functools.partial(jnp.linalg.vector_norm, axis=axes, keepdims=keepdim, ord=order)  # type: ignore[arg-type]
    # At a vector of zeros, such as padding, PyTorch's gradient is 0 and JAX's would be NaN.
    return norm(jnp.where(x == 0, lax.stop_gradient(x), x))


def _sort(
    x: Array, dim: int = -1, descending: bool = False, stable: bool = True
) -> tuple[Array, Array]:
    order = jnp.argsort(x, dim, descending=descending)
    return jnp.take_along_axis(x, order, dim), order


def _top(
    x: Array, count: int, dim: int = -1, largest: bool = True, ordered: bool = True
) -> list[Array]:
    return [_slice(part, dim, 0, count) for part in _sort(x, dim, largest)]


def _along(x: Array, dim: int, index: object) -> tuple:
    return (*[slice(None)] * (dim % x.ndim), index)


def _slice(
    x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return x[_along(x, dim, slice(*slice(start, end, step).indices(x.shape[dim])))]


def _slice_scatter(
    x: Array,
    source: Array,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Array:
    place = slice(*slice(start, end, step).indices(x.shape[dim]))
    return x.at[_along(x, dim, place)].set(source.astype(x.dtype))


def _unfold(x: Array, dim: int, size: int, step: int) -> Array:
    windows = jnp.arange(0, x.shape[dim] - size + 1, step)[:, None] + jnp.arange(size)
    return jnp.moveaxis(x[_along(x, dim, windows)], dim % x.ndim + 1, -1)


def _split(x: Array, sizes: Sequence[int], dim: int = 0) -> Sequence[Array]:
    return lax.split(x, sizes, dim % x.ndim)


def _concatenate(parts: Sequence[Array], dim: int = 0) -> Array:
    """PyTorch skips an empty vector, whatever the shape of the other parts."""
    return jnp.concatenate([part for part in parts if part.shape != (0,)] or parts, dim)


def _squeeze(x: Array, dim: int | Sequence[int]) -> Array:
    axes = [dim] if isinstance(dim, int) else dim
    return x.squeeze([axis for axis in axes if x.ndim and x.shape[axis] == 1])


def _expand(x: Array, shape: Sequence[int], implicit: bool = False) -> Array:
    return jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, [abs(size) for size in shape]))


def _pad(x: Array, widths: Sequence[int], value: float = 0) -> Array:
    """The widths come in pairs, from the last axis backwards. A negative width cuts."""
    pairs = [(before, after, 0) for before, after in zip(widths[::2], widths[1::2], strict=True)]
    return lax.pad(x, jnp.array(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1])


def _places(indices: Indices) -> tuple:
    return tuple(slice(None) if index is None else index for index in indices)


def _index_put(x: Array, indices: Indices, values: Array, accumulate: bool = False) -> Array:
    mask, *others = indices
    if mask is not None and mask.dtype == bool and not others and values.size == 1:
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return jnp.where(mask, x + values if accumulate else values, x)
    places = x.at[_places(indices)]
    return (places.add if accumulate else places.set)(values.astype(x.dtype))


def _grid(index: Array, dim: int) -> tuple[Array, ...]:
    """List the places that `gather` reads and `scatter` writes."""
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = index
    return tuple(places)


def _scatter(x: Array, dim: int, index: Array, source: ArrayLike, add: bool = False) -> Array:
    values = jnp.asarray(source, x.dtype)[tuple(map(slice, index.shape[: jnp.ndim(source)]))]
    return _index_put(x, _grid(index, dim), values, add)


_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    cos cosh cumprod cumsum exp exp2 expm1 flip floor fmod isinf isnan log log10 log1p log2
    logical_and logical_not logical_or logical_xor maximum minimum pow remainder sign
    sin sinh sqrt tan tanh trunc where
"""

OPERATIONS: dict[str, Callable] = {
    # These work on each number alone.
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "clamp": lambda x, min=None, max=None: jnp.clip(x, min, max),
    "div": _divide,
    "elu": _elu,
    "eq": jnp.equal,
    "erf": jax.scipy.special.erf,
    "ge": jnp.greater_equal,
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "gt": jnp.greater,
    "hardtanh": lambda x, low=-1, high=1: jnp.clip(x, low, high),
    "le": jnp.less_equal,
    "leaky_relu": jax.nn.leaky_relu,
    "lt": jnp.less,
    "mul": jnp.multiply,
    "ne": jnp.not_equal,
    "neg": jnp.negative,
    "reciprocal": lambda x: 1 / x,
    "relu": jax.nn.relu,
    "round": jnp.round,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "sigmoid": jax.nn.sigmoid,
    "sub": lambda x, y, alpha=1: x - alpha * y,
    # These are the layers.
    "_log_softmax": lambda x, dim, half_to_float: jax.nn.log_softmax(x, dim),
    "_native_batch_norm_legit": _instance_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_softmax": lambda x, dim, half_to_float: jax.nn.softmax(x, dim),
    "addmm": lambda bias, x, y, beta=1, alpha=1: beta * bias + alpha * (x @ y),
    "bmm": jnp.matmul,
    "embedding": _embedding,
    "linear": linear,
    "mm": jnp.matmul,
    "native_group_norm": _group_norm,
    "native_layer_norm": _layer_norm,
    # These reduce or sort along axes.
    **{
        name: functools.partial(_reduce, getattr(jnp, name))
        for name in ("all", "amax", "amin", "any", "argmax", "argmin", "mean", "prod", "sum")
    },
    "linalg_vector_norm": _norm,
    "max": functools.partial(_extreme, jnp.max, jnp.argmax),
    "min": functools.partial(_extreme, jnp.min, jnp.argmin),
    "sort": _sort,
    "topk": _top,
    "var": _variance,
    # These make new arrays.
    "arange": jnp.arange,
    "empty": jnp.zeros,
    "empty_permuted": lambda shape, order: jnp.zeros(shape),
    "empty_strided": lambda shape, strides: jnp.zeros(shape),
    "full": jnp.full,
    "full_like": lambda x, value: jnp.full(x.shape, value),
    "scalar_tensor": jnp.asarray,
    # These move numbers without changing them.
    **dict.fromkeys(("_to_copy", "alias", "clone", "lift_fresh_copy"), lambda x: x),
    "cat": _concatenate,
    "constant_pad_nd": _pad,
    "copy": lambda x, source, non_blocking=False: jnp.broadcast_to(source, x.shape),
    "detach": lax.stop_gradient,
    "diagonal": jnp.diagonal,
    "expand": _expand,
    "gather": lambda x, dim, index, sparse_grad=False: x[_grid(index, dim)],
    "index": lambda x, indices: x[_places(indices)],
    "index_put": _index_put,
    "index_select": lambda x, dim, index: jnp.take(x, jnp.atleast_1d(index), dim),
    "permute": jnp.transpose,
    "repeat": jnp.tile,
    "scatter": _scatter,
    "scatter_add": functools.partial(_scatter, add=True),
    "select": lambda x, dim, index: x[_along(x, dim, index)],
    "select_scatter": lambda x, source, dim, index: x.at[_along(x, dim, index)].set(source),
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "split_with_sizes": _split,
    "squeeze": _squeeze,
    "unfold": _unfold,
    "unsqueeze": jnp.expand_dims,
    "view": jnp.reshape,
}
