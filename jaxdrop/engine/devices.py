"""Work on the devices of a mesh. Every process passes all the data, and gets all the results."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdrop.engine.rows import between, count_rows, pad
from jaxdrop.engine.xla import combine, is_traced, partition

Inputs = ParamSpec("Inputs")
Output = TypeVar("Output")

MEMBERS = "members"  # the one axis of a mesh that does not divide rows


def as_mesh(mesh: Any, *, members: bool = False) -> Mesh | None:
    """The devices as rows by members. Unless `members`, all of them divide the rows."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise ValueError(f'mesh must be a Mesh, like jax.make_mesh((4,), ("rows",)), got {mesh!r}')
    if members and MEMBERS in mesh.axis_names:
        devices = np.moveaxis(mesh.devices, mesh.axis_names.index(MEMBERS), -1)
        return Mesh(devices.reshape(-1, devices.shape[-1]), ("rows", MEMBERS))
    return Mesh(mesh.devices.reshape(-1, 1), ("rows", MEMBERS))


def takes_mesh(function: Callable[Inputs, Output]) -> Callable[Inputs, Output]:
    """Let a `mesh=` argument overrule `jax.set_mesh`, whose axes are not those of `as_mesh`."""

    @functools.wraps(function)
    def call(*arguments: Inputs.args, **options: Inputs.kwargs) -> Output:
        if options.get("mesh") is None or is_traced():
            return function(*arguments, **options)
        with jax.set_mesh(None):
            return function(*arguments, **options)

    return call


def count_shards(mesh: Mesh | None, name: str = "rows") -> int:
    return 1 if mesh is None else mesh.shape[name]


def _spec(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "rows")


def place(tree: Any, mesh: Mesh | None, axis: int | None = None) -> Any:
    """Put arrays on the mesh: divided along `axis`, or whole on every device."""
    if mesh is None or is_traced():
        return tree
    sharding = NamedSharding(mesh, _spec(axis))

    def put(array: Any) -> jax.Array:
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            impl = jax.random.key_impl(array)
            return jax.random.wrap_key_data(put(jax.random.key_data(array)), impl=impl)
        if mesh.is_multi_process:  # JAX then takes host arrays, and checks that all have the same
            array = np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))
        return jax.device_put(array, sharding)

    rest, arrays = partition(tree)
    return combine(rest, list(map(put, arrays)))


def fetch(tree: Any, mesh: Mesh | None) -> Any:
    """Results that are whole on every device, as ordinary arrays of this process."""
    return tree if mesh is None or is_traced() else jax.device_put(jax.device_get(tree))


def constrain(tree: Any, mesh: Mesh | None, axis: int | None = None) -> Any:
    """As `place`, inside a kernel. XLA divides the work to suit, and pads uneven shares."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, _spec(axis)))


def over_rows(
    function: Callable, mesh: Mesh, axes: Sequence[int], out_axes: Any, *arguments: Any
) -> Any:
    """Each device calls `function` on its share of the rows, which lie on the first arguments'
    `axes`, and on the whole of the other arguments."""
    rows, shards = count_rows(arguments[0], axes[0]), count_shards(mesh)
    size = shards * math.ceil(rows / shards)
    data = [pad(part, size, axis) for part, axis in zip(arguments, axes, strict=False)]
    rest, arrays = partition(arguments[len(axes) :])
    results = jax.shard_map(
        lambda data, arrays: function(*data, *combine(rest, arrays)),
        mesh=mesh,
        in_specs=(list(map(_spec, axes)), _spec(None)),
        out_specs=jax.tree.map(_spec, out_axes),
        check_vma=False,  # or users' loops and conditions would need annotations
    )(data, arrays)
    trimmed = jax.tree.map(
        lambda axis, tree: jax.tree.map(lambda array: between(array, 0, rows, axis), tree),
        out_axes,
        results,
    )
    return constrain(trimmed, mesh)


def own_members(tree: Any, shards: int) -> Any:
    """Within `over_rows`, this device's share of each vector, padded with zeros."""
    index = jax.lax.axis_index(MEMBERS)
    return jax.tree.map(
        lambda a: jnp.pad(a, (0, -len(a) % shards)).reshape(shards, -1)[index], tree
    )


def all_members(tree: Any, axis: int) -> Any:
    """The shares of all devices, joined again."""
    return jax.lax.all_gather(tree, MEMBERS, axis=axis, tiled=True)
