"""The ensemble in closed form: the outputs' mean and full covariance, with no masks at all."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdrop.ensemble.models import NetModel, as_model, as_targets
from jaxdrop.ensemble.result import Ensemble, from_summary
from jaxdrop.rows import CELLS, even_chunk, map_rows
from jaxdrop.ensemble.summary import Summary, pool, summarize
from jaxdrop.nets import forward
from jaxdrop.nets.net import Net, Params, Step, check_net

MAX_OUTPUTS = 128
_POINTS = 512


def moment_ensemble(net: Net, params: Params, x: Any, *, y: Any = None) -> Ensemble:
    """Approximate the ensemble by taking the outputs to be jointly Gaussian.

    It is accurate for wide layers and costs about one forward pass for each output, of which
    there may be 128. `stderr` is 0: the error is one of approximation, which only a comparison
    with `sample_ensemble` shows. `y` adds `log_likelihood`.
    """
    check_net(net)
    model, x = as_model(net, params, x, None)
    return _moment_ensemble(model, x, as_targets(model, x, y))


def output_moments(
    net: Net, params: Params, x: Any
) -> tuple[Float[Array, "rows outputs"], Float[Array, "rows outputs outputs"]]:
    """The mean and covariance over masks of the outputs (the logits), in closed form."""
    check_net(net)
    return _output_moments(*as_model(net, params, x, None))


@jax.jit
def _output_moments(model: NetModel, x: Array) -> tuple[Array, Array]:
    steps = model.net.steps(model.params)
    return map_rows(functools.partial(_propagate, steps), x, _chunk(steps, x), axis=0)


@jax.jit
def _moment_ensemble(model: NetModel, x: Array, y: Array | None) -> Ensemble:
    steps = model.net.steps(model.params)

    def average(rows: tuple[Array, Array | None]) -> Summary:
        (mean, covariance), y = _propagate(steps, rows[0]), rows[1]
        factor = jnp.moveaxis(_square_root(covariance), 1, 0)
        points = jnp.asarray(_normal_points(len(factor)), factor.dtype)
        spread = (jax.lax.collapse(factor, 0, 2) @ points).reshape(*factor.shape[:2], -1)
        summary = summarize(model.head, mean.T[..., None] + spread, None if y is None else y[:, None])
        return pool(summary, jnp.ones(_POINTS), axis=-1)

    return from_summary(map_rows(average, (x, y), _chunk(steps, x), axis=1), 0)


def _chunk(steps: Sequence[Step], x: Array) -> int:
    shapes = forward.shapes(steps, x[:1])
    if len(shapes[-1]) != 2 or shapes[-1][-1] > MAX_OUTPUTS:
        raise ValueError(
            f"moment_ensemble needs a vector of at most {MAX_OUTPUTS} outputs or classes for each "
            f"row, got shape {shapes[-1][1:]}; use sample_ensemble"
        )
    return even_chunk(len(x), CELLS // (shapes[-1][-1] * max(_POINTS, *map(math.prod, shapes))))


def _propagate(steps: Sequence[Step], x: Array) -> tuple[Array, Array]:
    """Means and variances go forward. Then the outputs' sensitivity J goes backward, and every
    source of variance v adds J diag(v) J^T to their covariance."""
    shared, noisy = forward.split_at_noise(steps)
    mean = forward.run(shared, x)
    mean = mean.astype(jnp.promote_types(mean.dtype, jnp.float32))
    variance, passed = jnp.zeros_like(mean), []
    for layer, weights in noisy:
        moments = layer.moments(weights, mean, variance)
        passed.append((moments, mean))
        mean, variance = moments.mean, moments.variance

    # J is `dense * gain`, so that elementwise layers never touch the large array. `dense` starts
    # out the same for all rows, and `pending` is the variance that it has yet to pass on.
    dense = jnp.eye(mean.shape[1], dtype=mean.dtype)[None]
    gain: Any = 1.0
    pending: Any = 0.0
    covariance = jnp.zeros((*mean.shape, mean.shape[1]), mean.dtype)
    for moments, inputs in reversed(passed):
        pending += gain**2 * moments.own_variance
        if not callable(moments.linear):
            gain *= moments.linear
            continue
        covariance += _sandwich(dense, pending)
        dense = dense * (gain[:, None] if jnp.ndim(gain) else gain)
        backward = jax.linear_transpose(moments.linear, inputs[: len(dense)])
        (dense,), gain, pending = jax.vmap(backward, in_axes=1, out_axes=1)(dense), 1.0, 0.0
    return mean, covariance + _sandwich(dense, pending)


def _sandwich(dense: Array, variance: Array | float) -> Array | float:
    """J diag(v) J^T for each row."""
    if isinstance(variance, float):
        return 0.0
    dense, variance = jax.lax.collapse(dense, 2), jax.lax.collapse(variance, 1)
    if len(dense) == 1:
        return jnp.einsum("ru,iu,ju->rij", variance, dense[0], dense[0])
    return (dense * variance[:, None]) @ dense.mT


def _square_root(covariance: Array) -> Array:
    """Cholesky factors. The jitter allows for covariances of low rank, zero included."""
    diagonal = jnp.diagonal(covariance, axis1=1, axis2=2)
    jitter = 8 * diagonal.shape[1] * jnp.finfo(diagonal.dtype).eps * diagonal + 1e-24
    return jnp.linalg.cholesky(covariance + jax.vmap(jnp.diag)(jitter))


@functools.cache
def _normal_points(dimensions: int) -> np.ndarray:
    """Fixed quasi-random points whose mean is exactly 0 and whose covariance is exactly I."""
    from scipy.stats import qmc  # slow to import

    half = qmc.MultivariateNormalQMC(np.zeros(dimensions), seed=0).random(_POINTS // 2)
    left, _, right = np.linalg.svd(half, full_matrices=False)
    half = left @ right * math.sqrt(len(half))
    return np.concatenate([half, -half]).T
