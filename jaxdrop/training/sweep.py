"""Many runs at once."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxdrop.checks import AnyArray, as_array, check_digits_fit, check_integers_fit
from jaxdrop.runner import devices
from jaxdrop.runner.compiling import compiled
from jaxdrop.runner.rows import pad
from jaxdrop.runner.streams import count_rows, take_rows


@devices.takes_mesh
def sweep(run: Callable[..., PyTree], *settings: PyTree, mesh: Mesh | None = None) -> PyTree:
    """Call `run` on each entry of the settings, all in one compile.

    Args:
        run: A pure function, which may call `train` and the ensembles.
        *settings: Its arguments, such as keys and rates, with one entry a run on axis 0. They are
            traced, so a bad value gives NaN and no error.
        mesh: Devices that divide the runs among them. `run` itself must not use one.

    Returns:
        What `run` returns, with the runs on a new axis 0.

    >>> sweep(lambda rate, scale: rate * scale, [0.25, 0.5], [2, 3]).tolist()
    [0.5, 1.5]
    """
    settings = jax.tree.map(_as_setting, settings, is_leaf=lambda node: isinstance(node, list))
    lengths = {part.shape[:1] for part in jax.tree.leaves(settings)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [part.shape for part in jax.tree.leaves(settings)]
        raise ValueError(f"settings must each have one entry a run on axis 0, got shapes {shapes}")
    mesh = devices.as_mesh(mesh)
    return devices.fetch(compiled(_run_all, run, mesh, settings, mesh=mesh)(), mesh)


def _run_all(run: Callable[..., PyTree], mesh: Mesh | None, settings: PyTree) -> PyTree:
    runs, shares = count_rows(settings), devices.count_devices(mesh)
    padded = pad(settings, shares * math.ceil(runs / shares))
    return take_rows(devices.divide_rows(jax.vmap(run), mesh, 0, (), padded), slice(runs))


def _as_setting(values: PyTree) -> AnyArray:
    if isinstance(values, list) and values and all(isinstance(v, jax.Array) for v in values):
        return jnp.stack(values)  # This takes keys too.
    array = values if isinstance(values, jax.Array) else as_array("settings", values)
    check_integers_fit("settings", array)
    if array.dtype == float:
        check_digits_fit("settings", array)
    return array
