"""Work on the devices of a mesh. Every process passes all the data, and gets all the results."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from jaxdrop.runner.programs import is_traced, split_arrays

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

ROWS, MEMBERS = "rows", "members"


def as_mesh(mesh: Mesh | None, *, members: bool = False) -> Mesh | None:
    """Return the devices as a grid of rows by members. Unless `members`, all divide the rows."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise ValueError(f'mesh must be a Mesh, like jax.make_mesh((4,), ("rows",)), got {mesh!r}')
    if members and MEMBERS in mesh.axis_names:
        devices = np.moveaxis(mesh.devices, mesh.axis_names.index(MEMBERS), -1)
        return Mesh(devices.reshape(-1, devices.shape[-1]), (ROWS, MEMBERS))
    return Mesh(mesh.devices.reshape(-1, 1), (ROWS, MEMBERS))


def takes_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a `mesh=` argument overrule `jax.set_mesh`, whose axes are not those of `as_mesh`."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if options.get("mesh") is None or is_traced():
            return function(*arguments, **options)
        with jax.set_mesh(None):
            return function(*arguments, **options)

    return call


def count_devices(mesh: Mesh | None, axis: str = ROWS) -> int:
    return 1 if mesh is None else mesh.shape[axis]


def place(tree: Result, mesh: Mesh | None, axis: int | None = None) -> Result:
    """Put the arrays on the devices: divided along `axis`, or whole on each."""
    if is_traced():
        return tree

    def put(array: Array) -> Array:
        if mesh is None:
            return (
                array if isinstance(array, jax.Array) or not array.ndim else jax.device_put(array)
            )
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            impl = jax.random.key_impl(array)
            return jax.random.wrap_key_data(put(jax.random.key_data(array)), impl=impl)
        # Across processes JAX takes NumPy arrays, and checks that all of them pass the same.
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        source = np.asarray(array, dtype) if mesh.is_multi_process else array
        return jax.device_put(source, NamedSharding(mesh, _along(axis)))

    skeleton, arrays = split_arrays(tree)
    return skeleton.fill(list(map(put, arrays)))


def fetch(tree: Result, mesh: Mesh | None) -> Result:
    """Return results that are whole on every device as ordinary arrays of this process."""
    return tree if mesh is None or is_traced() else jax.device_put(jax.device_get(tree))


def constrain(tree: Result, mesh: Mesh | None, axis: int | None = None) -> Result:
    """Do as `place` does, inside compiled code. XLA divides the work to suit."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, _along(axis)))


def divide_rows(
    function: Callable[..., Result], mesh: Mesh | None, axis: int, settings: PyTree, rows: PyTree
) -> Result:
    """Let each device call `function(*settings, *rows)` on its equal share of the rows.

    The results have their rows on `axis`.
    """
    if mesh is None:
        return function(*settings, *rows)
    skeleton, arrays = split_arrays(settings)
    return jax.shard_map(
        lambda arrays, rows: function(*skeleton.fill(arrays), *rows),
        mesh=mesh,
        in_specs=(_along(None), _along(0)),
        out_specs=_along(axis),
        check_vma=False,  # With the check, users' loops and conditions would need annotations.
    )(arrays, rows)


def divide_members(
    function: Callable[..., Result], devices: int, axis: int, *vectors: Array
) -> Result:
    """Within `divide_rows`, let each device call `function` on its share of the vectors.

    The last share is padded with zeros. The results are joined along `axis`.
    """
    if devices == 1:
        return function(*vectors)
    length, own = len(vectors[0]), jax.lax.axis_index(MEMBERS)
    shares = (jnp.pad(v, (0, -length % devices)).reshape(devices, -1)[own] for v in vectors)

    def join(part: Array) -> Array:
        whole = jax.lax.all_gather(part, MEMBERS, axis=axis % part.ndim, tiled=True)
        return jax.lax.slice_in_dim(whole, 0, length, axis=axis % part.ndim)

    return jax.tree.map(join, function(*shares))


def _along(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, ROWS)
