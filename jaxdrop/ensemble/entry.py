"""What all ensembles do first: check the model and the targets, and hand the rows to the runner."""

import functools
from collections.abc import Callable

import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, Shape, as_array, is_concrete
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.heads import Head
from jaxdrop.heads.targets import Targets, as_targets, as_where
from jaxdrop.models.footprint import Footprint, check_outputs, prepare
from jaxdrop.models.model import Model
from jaxdrop.nets.forward import Shaped
from jaxdrop.runner import rows as runner
from jaxdrop.runner.streams import Batches, count_rows

_CHECKED_ROWS = 64


def run_ensemble(
    plan: Callable[[Model, Footprint], runner.Task],
    model: Model,
    x: PyTree | Batches,
    y: ArrayLike | None,
    where: ArrayLike | None,
    mesh: Mesh | None,
    key: Shaped | None = None,
) -> Ensemble:
    """Return the ensemble that `run_with_targets` gives, with the model's head."""
    ensemble = run_with_targets(plan, model, x, y, where, mesh, key)
    if ensemble.natural is not None and is_concrete(ensemble.natural):
        model.head.check_natural(np.asarray(ensemble.natural)[:_CHECKED_ROWS])
    return ensemble.replace(head=model.head)


def run_with_targets(
    plan: Callable[[Model, Footprint], runner.Task],
    model: Model,
    x: PyTree | Batches,
    y: ArrayLike | None,
    where: ArrayLike | None,
    mesh: Mesh | None,
    key: Shaped | None = None,
) -> PyTree:
    """Run the task that `plan` gives, whose function takes a chunk of `x` and its `Targets`.

    `key` is one of the kind that the model will get, or None for the mean net.
    """
    check_distribution(model.head)
    y = None if y is None else as_array("y", y)
    where = None if where is None else as_where("where", where)
    is_stream = isinstance(x, Batches)

    def plan_for(x: PyTree) -> runner.Task:
        prepared, footprint = prepare(model, key, x)
        check_outputs(model.head, footprint)
        check = functools.partial(_with_targets, model.head, footprint.shape, is_stream)
        return plan(prepared, footprint)._replace(check=check)

    return runner.run(plan_for, x, y, where, mesh=mesh)


def check_distribution(head: Head) -> None:
    """Refuse a subclass that changes the loss, and so perhaps the meaning, but not the mean."""
    for kind in type(head).__mro__:
        if "mean" in vars(kind) or "log_likelihood" in vars(kind):
            return
        if "loss" in vars(kind) and kind is not Head:
            raise ValueError(
                f"{kind.__name__} changes the loss of a head but not its distribution, so what its "
                "outputs mean is unknown; define its `mean` and `log_likelihood` (see jd.Head), "
                "use jd.Bernoulli() for a sigmoid, or keep the usual head and pass loss= to train"
            )


def _with_targets(
    head: Head, shape: Shape, is_stream: bool, x: PyTree, y: AnyArray | None, where: AnyArray | None
) -> tuple[PyTree, Targets | None]:
    shape = (count_rows(x), *shape)
    if where is not None and is_stream and head.axis == -1:
        y, where = _cropped(y, where, head.places(shape))
    return x, None if y is None and where is None else as_targets(head, y, where, shape)


def _cropped(y: AnyArray | None, where: AnyArray, places: Shape) -> tuple[AnyArray, AnyArray]:
    """The targets of a stream are padded to its longest batch, and this one may be shorter."""
    window = tuple(map(slice, places[: where.ndim]))
    if np.sum(np.asarray(where)[window]) != np.sum(np.asarray(where)):
        raise ValueError(f"where marks places beyond a batch's {places[1:]}; pad y at its end")
    return None if y is None else np.asarray(y)[window], np.asarray(where)[window]
