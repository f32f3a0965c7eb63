"""Compare a model's mean net with its sampled and exact ensembles."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxdrop.analysis.gaps import Baseline, Measurement, root
from jaxdrop.analysis.predictions import Mean, predictions
from jaxdrop.analysis.report import Point, Predictor, Report
from jaxdrop.checks import check_count, check_finite, check_key
from jaxdrop.ensemble.blocks import Sampling
from jaxdrop.ensemble.entry import run_ensemble, run_with_targets
from jaxdrop.ensemble.exact import exact_ensemble, is_affordable
from jaxdrop.ensemble.members import (
    MAX_MEMBERS,
    Stratified,
    block_sizes,
    example_key,
    explaining_keys,
)
from jaxdrop.ensemble.plans import sampling_task
from jaxdrop.ensemble.result import Ensemble, with_block_sizes
from jaxdrop.ensemble.single import plan_mean_net
from jaxdrop.ensemble.summary import Observed, arrange_outputs, arrange_targets, rows_first
from jaxdrop.heads import Head
from jaxdrop.heads.targets import Targets
from jaxdrop.models.footprint import Footprint, prepare
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import Function, Model, NetModel
from jaxdrop.nets.net import Net
from jaxdrop.runner import devices
from jaxdrop.runner import rows as runner
from jaxdrop.runner.streams import Batches, first_batch


def compare(
    key: PRNGKeyArray,
    model: Net | Function,
    params: PyTree,
    x: PyTree,
    y: ArrayLike,
    *,
    where: ArrayLike | None = None,
    members: int = 1024,
    stratified: bool = True,
    exact: bool | None = None,
    convergence: bool = True,
    head: Head | None = None,
    mesh: Mesh | None = None,
) -> Report:
    """Set the mean net beside the geometric and arithmetic means of its sub-networks.

    Args:
        key: Chooses the members.
        model: A net, or `fn(key, params, row)`, whose mean net is `fn(None, params, row)`.
        params: Its parameters.
        x: The rows, or batches of them, which are all held in memory.
        y: Their labels or targets.
        where: False where `y` is padding, which then counts for nothing.
        members: How many to sample: at least 2, and 64 or more for a sharp verdict.
        stratified: Whether to stratify the masks, within blocks that stay independent.
        exact: Whether to evaluate every sub-network too. By default, if that takes seconds.
        convergence: Whether to sample smaller ensembles, and independent ones, for the plot.
        head: As in `sample_ensemble`.
        mesh: As in `sample_ensemble`.

    Returns:
        Each mean's scores, its gaps to the mean net, and a verdict on each gap.
    """
    check_key(key)
    members = check_count("members", members, minimum=2, maximum=MAX_MEMBERS)
    wrapped = as_model(model, params, head)
    x = as_inputs(wrapped, x, where)
    if isinstance(x, Batches):  # They are read many times.
        x = Batches("x", list(x), lambda _, batch: batch)
    if y is None:
        raise ValueError("y must hold the rows' labels or targets, got None")
    if isinstance(wrapped, NetModel):  # Half precision is coarser than the gaps.
        wrapped, x = jax.tree.map(_widen, (wrapped, x))
        exact = not isinstance(x, Batches) and is_affordable(wrapped, x) if exact is None else exact
    elif exact:
        raise ValueError("exact=True needs a jaxdrop Net: a function's masks cannot be listed")

    with jax.default_matmul_precision("highest"):  # So is a GPU's default precision.
        single = run_ensemble(plan_mean_net, wrapped, x, y, where, None)
        baseline, observed = _baseline(wrapped, single, x, y, where)

        def measure(ensemble: Ensemble) -> dict[Mean, Measurement]:
            versions = predictions(ensemble, observed)
            check_finite(
                "the ensemble's prediction",
                np.where(baseline.where, versions["arithmetic"][0].mean, 0),
            )
            sizes = () if ensemble.blocks is None else ensemble.blocks.sizes
            return {mean: baseline.measure(each, sizes) for mean, each in versions.items()}

        @functools.cache
        def sample(count: int, spread: bool) -> tuple[Ensemble, dict[Mean, Measurement]]:
            alone = np.bool_(not spread) if stratified else None
            ensemble = _sample(key, wrapped, (x, y, where), count, members, alone, mesh)
            return ensemble, measure(ensemble)

        results = {"sampled": sample(members, stratified)}
        if exact:
            whole = exact_ensemble(wrapped.net, wrapped.params, x, y=y, where=where, mesh=mesh)  # type: ignore[attr-defined]
            results["exact"] = whole, measure(whole)

        counts = [*(4**power for power in range(1, 16) if 2 * 4**power <= members), members]
        kinds = {"stratified": True, "independent": False} if stratified else {"independent": False}
        curves = {
            f"{mean}, {masks}": [_point(count, sample(count, kind)[1][mean]) for count in counts]
            for masks, kind in (kinds.items() if convergence else ())
            for mean in results["sampled"][1]
        }
    predictors = {"mean net": Predictor(baseline.scores, {}, 0.0)} | {
        f"{source} {mean}": _predictor(baseline, measurement)
        for source, (_, measurements) in results.items()
        for mean, measurement in measurements.items()
    }
    ensembles = {"mean net": single} | {source: each[0] for source, each in results.items()}
    return Report(predictors, curves, ensembles)


def _baseline(
    model: Model, single: Ensemble, x: PyTree, y: ArrayLike, where: ArrayLike | None
) -> tuple[Baseline, Observed]:
    """Return the mean net as the baseline, and the targets with their rows first."""
    footprint = prepare(model, None, first_batch(x))[1]
    found = run_with_targets(_plan_magnitudes, model, x, y, where, None)
    magnitudes, observed = jax.device_get(found)
    real = observed.where.any(-1)
    if not real.any():
        raise ValueError("where must be True somewhere, but it marks every place as padding")
    (prediction,) = predictions(single, observed)["arithmetic"]
    at_real = Observed(observed.y[real].T, observed.where[real].T)
    check_finite("the mean net's prediction", np.where(at_real.where, prediction.mean, 0))
    return Baseline(model.head, prediction, at_real, magnitudes[real], footprint.epsilon), observed


def _plan_magnitudes(model: Model, footprint: Footprint) -> runner.Task:
    return runner.Task(_magnitudes, (model,), footprint.width)


def _magnitudes(model: Model, x: PyTree, targets: Targets) -> tuple[Array, Observed]:
    """Return the size of each place's largest output, from which rounding errors follow."""
    head, outputs = model.head, model.outputs(x)
    arranged = arrange_outputs(head, outputs)
    # A class without probability may have any logit, even -inf.
    matters = (
        head.mean(head.parameters(arranged)) > 1e-12
        if head.shift_invariant
        else jnp.isfinite(arranged)
    )
    largest = jnp.where(matters, jnp.abs(arranged), 0).max(0)
    return rows_first(
        (largest, arrange_targets(head, targets, outputs.shape)), head.places(outputs.shape)
    )


def _sample(
    key: PRNGKeyArray,
    model: Model,
    data: tuple[PyTree, ArrayLike, ArrayLike | None],
    count: int,
    most: int,
    alone: np.bool_ | None,
    mesh: Mesh | None,
) -> Ensemble:
    """Sample `count` members in blocks shaped like those of `most`, so all counts compile once.

    `alone` is as in `member_keys`. With None the members get plain keys, which any model takes.
    """
    design: Stratified = False if alone is None else "blocks"  # A verdict needs independent blocks.
    sizes, widest = block_sizes(count, design), block_sizes(most, design)
    mesh = devices.as_mesh(mesh, members=True)
    sizes += (0,) * (len(widest) - len(sizes))
    sharing = devices.count_devices(mesh, devices.MEMBERS)
    sampling = Sampling(
        np.array(sizes, np.int32),
        np.int32(max(sizes)),
        max(widest),
        design,
        devices=sharing,
        alone=alone,
    )

    def plan(model: Model, footprint: Footprint) -> runner.Task:
        return sampling_task(key, model, footprint, sampling, most)

    with explaining_keys(design):
        ensemble = run_ensemble(plan, model, *data, mesh, example_key(key, design))
    return with_block_sizes(ensemble, sizes, are_slices=False)


def _predictor(baseline: Baseline, measurement: Measurement) -> Predictor:
    prediction = measurement.prediction
    largest = baseline.largest_difference(prediction)
    return Predictor(baseline.score(prediction), baseline.judge(measurement), largest)


def _point(members: int, measurement: Measurement) -> Point:
    gaps = {name: (float(e.value), float(e.stderr)) for name, e in measurement.estimates.items()}
    return Point(members, gaps | {"distance": root(*gaps["distance"])})


def _widen(leaf: PyTree) -> PyTree:
    dtype = getattr(leaf, "dtype", np.dtype(bool))
    return (
        leaf.astype(jnp.float32)
        if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
        else leaf
    )
