"""Many runs at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxdrop.checks import as_array
from jaxdrop.engine import devices
from jaxdrop.engine.xla import is_array, kernel


@devices.takes_mesh
def sweep(run: Callable[..., Any], *settings: Any, mesh: Mesh | None = None) -> Any:
    """Call `run` on each entry of the settings, all in one compile, and stack the results.

    Args:
        run: A pure function, which may call `train` and the ensembles.
        *settings: Its arguments, such as keys and rates, with one entry a run on axis 0. They are
            traced, so their values are not checked.
        mesh: Devices that divide the runs among them. `run` itself must not use one.

    >>> sweep(lambda rate, scale: rate * scale, [0.25, 0.5], [2, 3]).tolist()
    [0.5, 1.5]
    """
    settings = jax.tree.map(
        _as_setting,
        settings,
        is_leaf=lambda node: isinstance(node, list),
    )
    lengths = {part.shape[:1] for part in jax.tree.leaves(settings)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [part.shape for part in jax.tree.leaves(settings)]
        raise ValueError(f"settings must each have one entry a run on axis 0, got shapes {shapes}")
    mesh = devices.as_mesh(mesh)

    @kernel  # anew for each call, because `run` may read variables that have changed
    def runs(settings: tuple[Any, ...]) -> Any:
        if mesh is None:
            return jax.vmap(run)(*settings)
        return devices.over_rows(lambda own: jax.vmap(run)(*own), mesh, [0], 0, settings)

    return devices.fetch(runs(devices.place(settings, mesh)), mesh)


def _as_setting(values: Any) -> Any:
    if isinstance(values, list) and values and all(map(is_array, values)):
        return jnp.stack(values)  # which takes keys too
    return values if is_array(values) else as_array("settings", values)
