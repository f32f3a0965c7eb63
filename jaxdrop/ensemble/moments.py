"""The ensemble in closed form: the outputs' mean and full covariance, with no masks at all."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jaxdrop.cpu import materialize
from jaxdrop.ensemble.entry import run_ensemble
from jaxdrop.ensemble.propagate import Stage, covariance, propagate, third_cumulant
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.ensemble.summary import arrange_outputs, arrange_targets, pool, summarize
from jaxdrop.heads.targets import Targets
from jaxdrop.models.footprint import Footprint, find_footprint
from jaxdrop.models.inputs import as_inputs, as_model
from jaxdrop.models.model import Model, NetModel
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net, check_net
from jaxdrop.runner import rows as runner
from jaxdrop.runner.devices import as_mesh

MAX_OUTPUTS = 128
_POINTS = 256
_MAX_TILT = 0.25  # With more, the tail of the points would fold back.


def moment_ensemble(
    net: Net,
    params: Params,
    x: PyTree,
    *,
    y: ArrayLike | None = None,
    where: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> Ensemble:
    """Approximate the ensemble from its outputs' mean, full covariance and skew.

    It is accurate for wide layers and costs about one forward pass for each output, of which
    there may be 128. The arguments are those of `sample_ensemble`.

    Returns:
        The ensemble. Its `stderr` is 0: the error is one of approximation, which only a
        comparison with `sample_ensemble` shows.
    """
    check_net(net)
    model = as_model(net, params, None)
    plan = functools.partial(_plan, _moment_ensemble)
    return run_ensemble(plan, model, as_inputs(model, x, where), y, where, as_mesh(mesh))


def output_moments(
    net: Net, params: Params, x: PyTree
) -> tuple[Float[Array, "rows outputs"], Float[Array, "rows outputs outputs"]]:
    """Find in closed form how the outputs, which for classes are logits, vary with the masks.

    Returns:
        Their mean and their covariance, for each row.
    """
    check_net(net)
    model = as_model(net, params, None)
    return runner.run(
        lambda x: _plan(_output_moments, model, find_footprint(model, x)), as_inputs(model, x)
    )


def _plan(function: Callable[..., PyTree], model: Model, footprint: Footprint) -> runner.Task:
    if len(footprint.shape) != 1 or footprint.outputs > MAX_OUTPUTS:
        raise ValueError(
            f"moment_ensemble needs a vector of at most {MAX_OUTPUTS} outputs or classes for each "
            f"row, got shape {footprint.shape}; use sample_ensemble"
        )
    return runner.Task(function, (model,), footprint.outputs * max(_POINTS, footprint.width))


def _output_moments(model: NetModel, x: Array) -> tuple[Array, Array]:
    mean, stages = propagate(model.steps, model.as_input(x))
    return mean, covariance(jnp.eye(mean.shape[1], dtype=mean.dtype), stages, len(x))


def _moment_ensemble(model: NetModel, x: Array, targets: Targets | None) -> Ensemble:
    """Average the head over fixed points that have the outputs' moments."""
    head, (mean, stages) = model.head, propagate(model.steps, model.as_input(x))
    basis = jnp.eye(mean.shape[1], dtype=mean.dtype)
    # A softmax feels only the differences from its first logit, which saves a pass.
    relative = head.shift_invariant and len(basis) > 1
    spread_matrix = covariance(basis[1:] - basis[0] if relative else basis, stages, len(x))
    factor = jnp.pad(_square_root(spread_matrix), ((0, 0), (int(relative), 0), (0, 0)))
    points = jnp.asarray(_normal_points(factor.shape[2]), mean.dtype)
    spread = (jax.lax.collapse(factor.swapaxes(0, 1), 0, 2) @ points).reshape(*mean.T.shape, -1)
    if stages and relative:
        spread = materialize(_skew(spread, mean, factor, points, stages))

    observed = arrange_targets(head, targets, mean.shape)
    at_points = jax.tree.map(lambda part: part[..., None], observed)
    centers = arrange_outputs(head, mean)[..., None]
    summary = pool(summarize(head, centers + spread, at_points), jnp.ones(_POINTS), -1)
    if observed is not None:
        # With little noise there are gaps between the points, so a closed form is better.
        closed = head.mixture_log_likelihood(summary.mean, summary.noise, spread_matrix, *observed)
        summary = summary if closed is None else summary._replace(log_likelihood=closed)
    return from_summary(head, summary, (len(x),), members=0)


def _skew(
    spread: Float[Array, "outputs rows points"],
    mean: Float[Array, "rows outputs"],
    factor: Float[Array, "rows outputs dimensions"],
    points: Float[Array, "dimensions points"],
    stages: Sequence[Stage],
) -> Float[Array, "outputs rows points"]:
    """Widen the points where the logits grow as a whole, and narrow them where they shrink.

    Members do so, and a plain Gaussian overstates their disagreement. This keeps the mean, and
    gives the logits their third cumulant along their own direction.
    """
    direction = mean - mean.mean(1, keepdims=True)
    along = jnp.einsum("ri,rij->rj", direction, factor)
    scale = jax.lax.rsqrt((along**2).sum(1, keepdims=True) + 1e-12)
    tilt = jnp.clip(third_cumulant(direction * scale, stages) / 6, -_MAX_TILT, _MAX_TILT)
    tilted = tilt[:, None] * along * scale
    return spread * (1 + tilted @ points) - jnp.einsum("rij,rj->ir", factor, tilted)[..., None]


def _square_root(covariance: Float[Array, "rows k k"]) -> Float[Array, "rows k k"]:
    """Return Cholesky factors. The jitter allows for covariances of low rank, zero included."""
    diagonal = jnp.diagonal(covariance, axis1=1, axis2=2)
    jitter = 8 * diagonal.shape[1] * jnp.finfo(diagonal.dtype).eps * diagonal + 1e-24
    return jnp.linalg.cholesky(covariance + jax.vmap(jnp.diag)(jitter))


@functools.cache
def _normal_points(dimensions: int) -> np.ndarray:
    """Return a fixed Latin hypercube whose mean is exactly 0 and whose covariance is exactly I."""
    count = _POINTS // 2
    middles = np.array([statistics.NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)])
    # The legacy generator's stream is the same in every NumPy release.
    half = middles[np.random.RandomState(0).rand(count, dimensions).argsort(0)]
    left, _, right = np.linalg.svd(half, full_matrices=False)
    half = left @ right * math.sqrt(len(half))
    return np.concatenate([half, -half]).T
