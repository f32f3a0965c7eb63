"""A measure is a kernel on each row, and then a little work on one number a row.

That rest runs in NumPy when the values can be read: it needs no compile for each number of rows,
and XLA's sort on a CPU is 30 times slower.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdrop.checks import is_concrete


def flat(*arrays: Any) -> tuple[Any, ...]:
    """NumPy or JAX, whichever suits these arrays, and then each of them as a vector."""
    xp = np if is_concrete(arrays) else jnp
    return xp, *(xp.asarray(array).ravel() for array in arrays)


def as_result(tree: Any) -> Any:
    return jax.tree.map(lambda a: jax.device_put(a) if is_concrete(a) else a, tree)


def average(values: Any) -> Array:
    return as_result(flat(values)[1].mean())


def sort(values: Any) -> Any:
    xp, values = flat(values)
    return xp.sort(values)
