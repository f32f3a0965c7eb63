"""Compare a model's mean net with its sampled and exact ensembles."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.analysis import gaps
from jaxdrop.analysis.report import Point, Report, Row
from jaxdrop.checks import check_count, check_finite
from jaxdrop.ensemble.blocks import Sampler, block_sizes
from jaxdrop.ensemble.exact import exact_ensemble, is_affordable
from jaxdrop.ensemble.models import Model, as_model, as_targets
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.sampled import sample_blocks
from jaxdrop.ensemble.summary import summarize
from jaxdrop.nets.heads import Head
from jaxdrop.nets.net import Net
from jaxdrop.rows import count_rows, map_rows
from jaxdrop.xla import kernel

MEANS: tuple[gaps.Mean, ...] = ("geometric", "arithmetic")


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
    """
    members = check_count("members", members, minimum=2)
    wrapped, x = as_model(model, params, x, head)
    if y is None:
        raise ValueError("y must hold the rows' labels or targets, got None")
    x, y = jax.device_put(x), np.asarray(as_targets(wrapped, x, y))

    # A GPU's default precision is as coarse as some of the gaps.
    with jax.default_matmul_precision("highest"):
        single, outputs = _mean_net(wrapped, x, y)
        check_finite("the mean net's prediction", single.arithmetic)
        net = gaps.predict(single, "geometric", y)
        rounding = gaps.rounding_error(outputs, net)
        rows = {"mean net": Row(gaps.scores(net, y), {}, 0.0)}
        ensembles = {"mean net": single}
        if exact is None:
            exact = isinstance(model, Net) and is_affordable(model, params, x)
        if exact:
            ensembles["exact"] = exact_ensemble(model, params, x, y=y)  # type: ignore[arg-type]

        curves: dict[str, list[Point]] = {}
        counts = (
            [4**power for power in range(1, 16) if 2 * 4**power <= members] if convergence else []
        )
        for kind in [stratified, False] if stratified and convergence else [stratified]:
            for count in [*counts, members]:
                ensemble = _sample(key, wrapped, x, y, _sizes(count, members), members, kind)
                check_finite("the ensemble's prediction", ensemble.arithmetic)
                found = _estimates(ensemble, net, y)
                for mean in MEANS if convergence else ():
                    name = f"{mean}, {'stratified' if kind else 'independent'}"
                    curves.setdefault(name, []).append(_point(count, found[mean]))
            if kind == stratified:
                ensembles["sampled"] = ensemble

    for source in ("sampled", "exact"):
        if source in ensembles:
            rows |= _rows(source, ensembles[source], net, y, rounding)
    return Report(rows, curves, ensembles)


def _estimates(ensemble: Ensemble, net: gaps.Prediction, y: np.ndarray) -> dict[str, Any]:
    blocks = range(0 if ensemble.blocks is None else len(ensemble.blocks.sizes))
    return {
        m: gaps.estimates(ensemble, m, net, y, map(ensemble.without_block, blocks)) for m in MEANS
    }


def _point(members: int, found: dict[str, Any]) -> Point:
    distance = gaps.root(found["distance"].value, found["distance"].stderr)
    scores = {
        name: (float(estimate.value), float(estimate.stderr))
        for name, estimate in found.items()
        if name != "distance"
    }
    return Point(members, {"distance": distance, **scores})


def _rows(
    source: str, ensemble: Ensemble, net: gaps.Prediction, y: np.ndarray, rounding: np.ndarray
) -> dict[str, Row]:
    found, rows = _estimates(ensemble, net, y), {}
    blocks = 0 if ensemble.blocks is None else len(ensemble.blocks.sizes)
    for mean in MEANS:
        ours = gaps.predict(ensemble, mean, y)
        largest = float(np.abs(ours.center - net.center).max())
        equal = gaps.equal_measures(ours, net, rounding)
        rows[f"{source} {mean}"] = Row(
            gaps.scores(ours, y), gaps.judge(found[mean], blocks, equal), largest
        )
    return rows


def _sizes(count: int, members: int) -> Array:
    """The blocks of `count` members, padded with empty ones to the shape of `members`' blocks."""
    sizes = block_sizes(count)
    return jnp.asarray(np.pad(sizes, (0, len(block_sizes(members)) - len(sizes))))


@kernel(static=["members", "stratified"])
def _sample(
    key: PRNGKeyArray, model: Model, x: Any, y: Array, sizes: Array, members: int, stratified: bool
) -> Ensemble:
    """`sample_ensemble` with traced block sizes, so that a whole curve compiles once."""
    largest = int(block_sizes(members).max())
    sampler = Sampler(model.plan(x, count_rows(x)), model.head, largest, stratified)
    return sample_blocks(key, model, x, y, sizes, sampler)


@jax.jit
def _mean_net(model: Model, x: Any, y: Array) -> tuple[Ensemble, Array]:
    outputs = map_rows(model.mean_outputs, x, model.plan(x, count_rows(x)).chunk, axis=0)
    wide = outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
    return from_summary(summarize(model.head, jnp.moveaxis(wide, -1, 0), y), 1), outputs
