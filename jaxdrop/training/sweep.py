"""Many runs at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxdrop.engine import devices
from jaxdrop.engine.xla import is_array, kernel


def sweep(run: Callable[..., Any], *settings: Any, mesh: Mesh | None = None) -> Any:
    """Call `run` on each entry of the settings, all in one compile, and stack the results.

    Args:
        run: A pure function, which may call `train` and the ensembles.
        *settings: Its arguments, such as keys and rates, with one entry a run on axis 0.
        mesh: Devices that divide the runs among them.

    >>> sweep(lambda rate, scale: rate * scale, [0.25, 0.5], [2, 3]).tolist()
    [0.5, 1.5]
    """
    settings = jax.tree.map(
        lambda part: part if is_array(part) else np.asarray(part),
        settings,
        is_leaf=lambda node: isinstance(node, list),
    )
    lengths = {part.shape[:1] for part in jax.tree.leaves(settings)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [part.shape for part in jax.tree.leaves(settings)]
        raise ValueError(f"settings must each have one entry a run on axis 0, got shapes {shapes}")
    mesh = devices.as_mesh(mesh)
    return devices.fetch(_sweep(devices.place(settings, mesh), run, mesh), mesh)


@kernel
def _sweep(settings: tuple[Any, ...], run: Callable[..., Any], mesh: Mesh | None) -> Any:
    if mesh is None:
        return jax.vmap(run)(*settings)
    return devices.over_rows(lambda own: jax.vmap(run)(*own), mesh, [0], 0, settings)
