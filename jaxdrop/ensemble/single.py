"""The mean net's own prediction, in the form of an ensemble."""

from jax.sharding import Mesh
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxdrop.ensemble.entry import run_ensemble
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.summary import arrange_outputs, arrange_targets, summarize
from jaxdrop.heads import Head
from jaxdrop.heads.targets import Targets
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import Function, Model
from jaxdrop.nets.net import Net
from jaxdrop.runner.devices import as_mesh
from jaxdrop.runner.rows import Task


def predict(
    model: Net | Function,
    params: PyTree,
    x: PyTree,
    *,
    y: ArrayLike | None = None,
    where: ArrayLike | None = None,
    head: Head | None = None,
    mesh: Mesh | None = None,
) -> Ensemble:
    """Predict with dropout off: with the mean net, or with `fn(None, params, row)`.

    The arguments are those of `sample_ensemble`. The model need not have any dropout.

    Returns:
        An ensemble of one member, which `join` can pool with those of other nets.
    """
    wrapped = as_model(model, params, head)
    return run_ensemble(
        plan_mean_net, wrapped, as_inputs(wrapped, x, where), y, where, as_mesh(mesh)
    )


def plan_mean_net(model: Model, footprint: Footprint) -> Task:
    return Task(_mean_net, (model,), footprint.width)


def _mean_net(model: Model, x: PyTree, targets: Targets | None) -> Ensemble:
    head, outputs = model.head, model.outputs(x)
    observed = arrange_targets(head, targets, outputs.shape)
    summary = summarize(head, arrange_outputs(head, outputs), observed)
    return from_summary(head, summary, head.places(outputs.shape), members=1)
