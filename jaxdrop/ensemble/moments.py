"""The ensemble in closed form: the outputs' mean and full covariance, with no masks at all."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxdrop.engine.costs import Cost
from jaxdrop.engine.devices import as_mesh
from jaxdrop.engine.rows import CELLS, even_chunk, map_rows
from jaxdrop.engine.rowwise import rowwise
from jaxdrop.engine.xla import materialize
from jaxdrop.ensemble.models import Model, NetModel, as_model, as_targets, cost
from jaxdrop.ensemble.propagate import Stage, covariance, propagate, third_cumulant
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.summary import Summary, pool, summarize
from jaxdrop.nets import forward
from jaxdrop.nets.heads import Softmax
from jaxdrop.nets.net import Net, Params, Step, check_net

MAX_OUTPUTS = 128
_POINTS = 256
_MAX_TILT = 0.25  # beyond this, the points' tail would fold back


def moment_ensemble(
    net: Net, params: Params, x: Any, *, y: Any = None, mesh: Mesh | None = None
) -> Ensemble:
    """Approximate the ensemble from its outputs' mean, full covariance and skew.

    It is accurate for wide layers and costs about one forward pass for each output, of which
    there may be 128. `stderr` is 0: the error is one of approximation, which only a comparison
    with `sample_ensemble` shows. `y` adds `log_likelihood`, and the devices of a `mesh` divide
    the rows.
    """
    check_net(net)
    model, x = as_model(net, params, x, None)
    return _moment_ensemble(
        x, as_targets(model, x, y), model, cost=_cost(model, x), mesh=as_mesh(mesh)
    )


def output_moments(
    net: Net, params: Params, x: Any
) -> tuple[Float[Array, "rows outputs"], Float[Array, "rows outputs outputs"]]:
    """The mean and covariance over masks of the outputs (the logits), in closed form."""
    check_net(net)
    model, x = as_model(net, params, x, None)
    return _output_moments(x, model, cost=_cost(model, x))


def _cost(model: Model, x: Any) -> Cost:
    shape = model.footprint(x).shape
    if len(shape) != 1 or shape[0] > MAX_OUTPUTS:
        raise ValueError(
            f"moment_ensemble needs a vector of at most {MAX_OUTPUTS} outputs or classes for each "
            f"row, got shape {shape}; use sample_ensemble"
        )
    return cost(model, x, shape[0] + _POINTS / 8, copies=shape[0])


@rowwise(0)
def _output_moments(x: Array, model: NetModel) -> tuple[Array, Array]:
    steps = model.net.steps(model.params)

    def moments(x: Array) -> tuple[Array, Array]:
        mean, stages = propagate(steps, x)
        return mean, covariance(jnp.eye(mean.shape[1], dtype=mean.dtype), stages, len(x))

    return map_rows(moments, x, _chunk(steps, x), axis=0)


@rowwise(0, 0)
def _moment_ensemble(x: Array, y: Array | None, model: NetModel) -> Ensemble:
    steps = model.net.steps(model.params)

    def average(rows: tuple[Array, Array | None]) -> Summary:
        (mean, stages), y = propagate(steps, rows[0]), rows[1]
        classes = isinstance(model.head, Softmax) and mean.shape[1] > 1
        basis = jnp.eye(mean.shape[1], dtype=mean.dtype)
        # A softmax feels only the differences from one of its logits, which saves a pass.
        factor = _square_root(
            covariance(basis[1:] - basis[0] if classes else basis, stages, len(mean))
        )
        factor = jnp.pad(factor, ((0, 0), (int(classes), 0), (0, 0)))
        points = jnp.asarray(_normal_points(factor.shape[2]), mean.dtype)
        spread = (jax.lax.collapse(factor.swapaxes(0, 1), 0, 2) @ points).reshape(*mean.T.shape, -1)
        if stages and classes:
            spread = materialize(_skew(spread, mean, factor, points, stages))
        outputs = mean.T[..., None] + spread
        labels = y[:, None] if classes and y is not None else None
        summary = pool(summarize(model.head, outputs, labels), jnp.ones(_POINTS), axis=-1)
        if y is not None and not classes:
            summary["log_likelihood"] = _gaussian_likelihood(summary, factor, y)[None]
        return summary

    return from_summary(map_rows(average, (x, y), _chunk(steps, x), axis=1), 0)


def _gaussian_likelihood(summary: Summary, factor: Array, y: Array) -> Any:
    """In closed form, because little noise would leave gaps between the points."""
    of_means = factor[:, : y.shape[1]]
    total = of_means @ of_means.mT + jax.vmap(jnp.diag)(summary["noise"].T)
    return jax.scipy.stats.multivariate_normal.logpdf(y, summary["mean"].T, total)


def _skew(spread: Array, mean: Array, factor: Array, points: Array, stages: list[Stage]) -> Array:
    """Widen the points where the logits grow as a whole, and narrow them where they shrink.

    Members do so, and a plain Gaussian overstates their disagreement. This keeps the mean, and
    gives the logits their third cumulant along their own direction.
    """
    direction = mean - mean.mean(1, keepdims=True)
    along = jnp.einsum("ri,rij->rj", direction, factor)
    scale = jax.lax.rsqrt((along**2).sum(1, keepdims=True) + 1e-12)
    along *= scale
    tilt = jnp.clip(third_cumulant(direction * scale, stages) / 6, -_MAX_TILT, _MAX_TILT)[:, None]
    return (
        spread * (1 + (tilt * along) @ points)
        - jnp.einsum("rij,rj->ir", factor, tilt * along)[..., None]
    )


def _chunk(steps: Sequence[Step], x: Array) -> int:
    shapes = forward.shapes(steps, x[:1])
    return even_chunk(len(x), CELLS // (shapes[-1][-1] * max(_POINTS, *map(math.prod, shapes))))


def _square_root(covariance: Array) -> Array:
    """Cholesky factors. The jitter allows for covariances of low rank, zero included."""
    diagonal = jnp.diagonal(covariance, axis1=1, axis2=2)
    jitter = 8 * diagonal.shape[1] * jnp.finfo(diagonal.dtype).eps * diagonal + 1e-24
    return jnp.linalg.cholesky(covariance + jax.vmap(jnp.diag)(jitter))


@functools.cache
def _normal_points(dimensions: int) -> np.ndarray:
    """A fixed Latin hypercube whose mean is exactly 0 and whose covariance is exactly I."""
    count = _POINTS // 2
    middles = np.array([statistics.NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)])
    # The legacy generator's stream is the same in every NumPy release.
    half = middles[np.random.RandomState(0).rand(count, dimensions).argsort(0)]
    left, _, right = np.linalg.svd(half, full_matrices=False)
    half = left @ right * math.sqrt(len(half))
    return np.concatenate([half, -half]).T
