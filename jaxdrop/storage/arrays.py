"""Arrays and random keys, as entries of the archive and the nodes that describe them."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdrop.keys.fast import FAST
from jaxdrop.keys.stratified import STRATIFIED
from jaxdrop.keys.words import scramble, unscramble

MAX_HEADER_BYTES = 2**20

_NUMPY_KINDS: dict[type, str] = {np.ndarray: "numpy", np.memmap: "memmap", np.recarray: "records"}
_NUMPY_TYPES = {kind: cls for cls, kind in _NUMPY_KINDS.items()}
_OUR_GENERATORS = {"fast": FAST, "stratified": STRATIFIED}


def encode_array(
    value: jax.Array | np.ndarray | np.generic, arrays: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Add an array to `arrays`, and return its node."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(
            "cannot save an array under jit, vmap or grad; return it, and save it then"
        )
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _encode_key(value, arrays)
    name, kind, array = str(len(arrays)), _kind(value), np.asarray(value)
    # NumPy's format cannot name the types of other packages, such as bfloat16, nor longlong.
    scalar = array.dtype.type
    is_nameless = scalar.__module__ != "numpy" or scalar.__name__.endswith("longlong")
    view = scalar.__name__ if is_nameless and not array.dtype.hasobject else None
    if not _survives(array.dtype, view):
        raise ValueError(
            f"cannot save an array of type {array.dtype}; convert it to a plain type with astype, "
            "or save its fields as a dict of arrays"
        )
    arrays[name] = array.view(f"u{array.itemsize}") if view else array
    node: dict[str, Any] = {"array": name, "kind": kind, "view": view}
    return node | {"weak": True} if getattr(value, "weak_type", False) else node


def decode_array(
    node: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> jax.Array | np.ndarray | np.generic:
    """Return the array that a node describes."""
    array, kind = arrays[node["array"]], node["kind"]
    if view := node["view"]:
        array = array.view(f"V{array.itemsize}" if re.fullmatch(r"void\d+", view) else view)
    if kind == "scalar":
        return array[()]
    if kind != "jax":
        return array if kind == "numpy" else array.view(_NUMPY_TYPES[kind])
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return array  # Without x64, JAX would round 64-bit values.
    if node.get("weak"):
        # An array that is filled with a Python number is weakly typed, and stays so when set.
        weak = jnp.full(array.shape, array.dtype.type(0).item())
        if weak.dtype == array.dtype:
            return weak.at[...].set(array)
    return jax.device_put(array)


def decode_key(node: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> jax.Array:
    """Return the random key, or array of keys, that a node describes."""
    name, words = node["impl"], jnp.asarray(decode_array(node["key"], arrays))
    data = scramble(words) if name == "stratified" else words
    return jax.random.wrap_key_data(data, impl=_OUR_GENERATORS.get(name, name))


def _encode_key(key: jax.Array, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    generator, data = jax.random.key_impl(key), jax.random.key_data(key)
    if not isinstance(generator, str) and generator not in _OUR_GENERATORS.values():
        raise ValueError(
            f"cannot save a key of the custom generator {generator}; save its jax.random.key_data"
        )
    # A file holds what a stratified key stands for, so that it does not depend on the scrambling.
    words = unscramble(data) if generator == STRATIFIED else data
    return {"key": encode_array(words, arrays), "impl": str(generator)}


def _kind(value: jax.Array | np.ndarray | np.generic) -> str:
    if isinstance(value, jax.Array):
        return "jax"
    if type(value) in _NUMPY_KINDS:
        return _NUMPY_KINDS[type(value)]
    if isinstance(value, np.ndarray):
        raise ValueError(
            f"cannot save a {type(value).__name__}, which is more than its values; save plain "
            "arrays, such as np.asarray of it and any mask or unit that it has"
        )
    stored = np.asarray(value)[()]
    loses_text = isinstance(value, str | bytes) and len(stored) != len(value)
    if type(stored) is not type(value) or isinstance(value, np.record) or loses_text:
        raise ValueError(f"cannot save this {type(value).__name__} as it is; save its item()")
    return "scalar"


def _survives(dtype: np.dtype, view: str | None) -> bool:
    """Return whether the file can describe this type exactly."""
    if view:
        return np.sctypeDict.get(view) is dtype.type and dtype.isnative and dtype.itemsize <= 8
    if dtype.hasobject or dtype.metadata:
        return False
    try:
        description: Any = dtype.descr if dtype.names is not None else dtype.str
        stored = np.lib.format.descr_to_dtype(description)
    except (TypeError, ValueError):
        return False
    return stored == dtype and len(ascii(description)) < MAX_HEADER_BYTES // 2
