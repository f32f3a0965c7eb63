"""Compare a model's mean net with its sampled and exact ensembles."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.analysis.gaps import Baseline, Found, Mean, root, scores
from jaxdrop.analysis.report import Point, Predictor, Report
from jaxdrop.checks import check_count, check_finite, check_key
from jaxdrop.engine.devices import as_mesh
from jaxdrop.engine.rows import count_rows, map_rows
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.engine.streams import Batches
from jaxdrop.engine.xla import is_array
from jaxdrop.ensemble.blocks import Sampling, block_sizes
from jaxdrop.ensemble.exact import exact_ensemble, is_affordable
from jaxdrop.ensemble.models import Model, NetModel, as_model, as_targets, cost
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.sampled import sample_blocks
from jaxdrop.ensemble.summary import finite_vetoes, outputs_first, summarize
from jaxdrop.nets.heads import Head
from jaxdrop.nets.net import Net

MEANS: tuple[Mean, ...] = ("geometric", "arithmetic")


def compare(
    key: PRNGKeyArray,
    model: Net | Callable[..., Array],
    params: Any,
    x: Any,
    y: Any,
    *,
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
        x: The rows.
        y: Their labels or targets.
        members: How many to sample: at least 2, and 64 or more for a sharp verdict.
        stratified: As in `sample_ensemble`.
        exact: Whether to evaluate every sub-network too. By default, if that takes seconds.
        convergence: Whether to sample smaller ensembles, and independent ones, for the plot.
        head: As in `sample_ensemble`.
        mesh: As in `sample_ensemble`.
    """
    check_key(key)
    members = check_count("members", members, minimum=2)
    wrapped, x = as_model(model, params, x, head)
    if isinstance(x, Batches):
        raise ValueError("x must be an array: compare reads it many times, and keeps every row")
    if y is None:
        raise ValueError("y must hold the rows' labels or targets, got None")
    if isinstance(wrapped, NetModel):  # half precision is coarser than the gaps
        wrapped, x = jax.tree.map(_widen, (wrapped, x))
    elif exact:
        raise ValueError("exact=True needs a jaxdrop Net: a function's masks cannot be listed")
    y, largest = np.asarray(as_targets(wrapped, x, y)), int(block_sizes(members).max())
    sampling_mesh = as_mesh(mesh, members=True)

    with jax.default_matmul_precision("highest"):  # and so is a GPU's default precision
        single, outputs = _mean_net(x, y, wrapped, cost=cost(wrapped, x, 1))
        check_finite("the mean net's prediction", single.arithmetic)
        baseline = Baseline(single, outputs, y, _epsilon((wrapped, x, outputs)))

        @functools.cache
        def sample(count: int, stratified: bool) -> tuple[Ensemble, dict[Mean, Found]]:
            sampling = Sampling(_sizes(count, members), largest, stratified, sampling_mesh)
            ensemble = sample_blocks(key, wrapped, x, y, sampling)
            check_finite("the ensemble's prediction", ensemble.arithmetic)
            return ensemble, {mean: baseline.measure(ensemble, mean) for mean in MEANS}

        ensembles = {"mean net": single, "sampled": sample(members, stratified)[0]}
        found = {f"sampled {mean}": each for mean, each in sample(members, stratified)[1].items()}
        if isinstance(wrapped, NetModel):
            whole = wrapped.net, wrapped.params, x
            if exact or (exact is None and is_affordable(*whole)):
                ensembles["exact"] = exact_ensemble(*whole, y=y, mesh=mesh)
                found |= {f"exact {m}": baseline.measure(ensembles["exact"], m) for m in MEANS}

        counts = [*(4**power for power in range(1, 16) if 2 * 4**power <= members), members]
        kinds = {"stratified": True, "independent": False} if stratified else {"independent": False}
        curves = {
            f"{mean}, {masks}": [_point(count, sample(count, kind)[1][mean]) for count in counts]
            for masks, kind in (kinds.items() if convergence else ())
            for mean in MEANS
        }
    rows = {name: _row(baseline, each) for name, each in found.items()}
    return Report({"mean net": Predictor(baseline.scores, {}, 0.0), **rows}, curves, ensembles)


def _row(baseline: Baseline, found: Found) -> Predictor:
    largest = np.abs(found.prediction.center - baseline.prediction.center).max()
    return Predictor(scores(found.prediction, baseline.y), baseline.judge(found), float(largest))


def _point(members: int, found: Found) -> Point:
    gaps = {name: (float(e.value), float(e.stderr)) for name, e in found.estimates.items()}
    return Point(members, gaps | {"distance": root(*gaps["distance"])})


def _widen(leaf: Any) -> Any:
    narrow = (
        jnp.issubdtype(jnp.result_type(leaf), jnp.floating) and jnp.result_type(leaf).itemsize < 4
    )
    return leaf.astype(jnp.float32) if narrow else leaf


def _epsilon(tree: Any) -> float:
    """Float64's if every float is one, and otherwise float32's."""
    dtypes = {jnp.result_type(leaf) for leaf in jax.tree.leaves(tree) if is_array(leaf)}
    narrow = any(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8 for dtype in dtypes)
    return float(np.finfo(np.float32 if narrow else np.float64).eps)


def _sizes(count: int, members: int) -> np.ndarray:
    """The blocks of `count` members, padded with empty ones to the shape of `members`' blocks."""
    sizes = block_sizes(count)
    return np.pad(sizes, (0, len(block_sizes(members)) - len(sizes)))


@rowwise(0, 0)
def _mean_net(x: Any, y: Array, model: Model) -> tuple[Ensemble, Array]:
    outputs = map_rows(model.mean_outputs, x, model.plan(x, count_rows(x)).chunk, axis=0)
    summary = summarize(model.head, finite_vetoes(outputs_first(outputs)), y)
    return from_summary(summary, 1), outputs
