"""Conversions between the arrays and the types of PyTorch and those of JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array


def jax_dtype(dtype: torch.dtype) -> np.dtype:
    """Give JAX's type of the same name, which has at most 32 bits unless x64 is on."""
    return jax.dtypes.canonicalize_dtype(jnp.dtype(str(dtype).removeprefix("torch.")))


def to_jax(tensor: torch.Tensor) -> Array:
    """Copy a tensor from any device, so that later changes to it do not reach the array."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise ValueError("the PyTorch model has weights without values: load it or call it first")
    # NumPy has no bfloat16 of its own.
    readable = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return jnp.asarray(np.array(readable.numpy(force=True), jax_dtype(tensor.dtype)))
