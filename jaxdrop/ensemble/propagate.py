"""The moments of a net's outputs over its masks, from each layer's `moments` rule."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdrop.checks import AnyArray, Scalar
from jaxdrop.nets import forward
from jaxdrop.nets.layers import Moments, Step


class Stage(NamedTuple):
    """A step, the mean and the variance that enter it, and the moments that leave it."""

    step: Step
    mean: Array
    variance: Array
    out: Moments

    @property
    def elementwise(self) -> bool:
        return not callable(self.out.linear)

    def backward(self, sensitivity: Array) -> Array:
        """Turn a sensitivity to the step's output into one to its input."""
        if not callable(self.out.linear):
            return sensitivity * self.out.linear
        return jax.vjp(self.out.linear, self.mean[: len(sensitivity)])[1](sensitivity)[0]


def propagate(steps: Sequence[Step], x: Array) -> tuple[Float[Array, "rows outputs"], list[Stage]]:
    """Carry each unit's mean and variance forward. Return the outputs' mean and the stages."""
    shared, noisy = forward.split_at_noise(steps)
    mean = forward.run(shared, x)
    mean = mean.astype(jnp.promote_types(mean.dtype, jnp.float32))
    variance, stages = jnp.zeros_like(mean), []
    for step in noisy:
        out = step.layer.moments(step.weights, mean, variance)
        stages.append(Stage(step, mean, variance, out))
        mean, variance = out.mean, out.variance
    return mean, stages


def covariance(
    basis: Float[Array, "k outputs"], stages: Sequence[Stage], rows: int
) -> Float[Array, "rows k k"]:
    """Return the covariance of `basis @ outputs` for each row.

    Their sensitivity J goes backward, and each source of variance v adds J diag(v) J^T.
    """
    # J is `dense * gain`, so that elementwise layers never touch the large array. `dense` starts
    # out the same for all rows, and `pending` is the variance that it has yet to pass on.
    dense = basis[None]
    gain: AnyArray = 1.0
    pending: Scalar = 0.0
    total = jnp.zeros((rows, len(basis), len(basis)), basis.dtype)
    for stage in reversed(stages):
        pending += gain**2 * stage.out.own_variance
        if stage.elementwise:
            gain = stage.backward(gain)
            continue
        total += _sandwich(dense, pending)
        dense = dense * (gain[:, None] if jnp.ndim(gain) else gain)
        dense, gain, pending = jax.vmap(stage.backward, in_axes=1, out_axes=1)(dense), 1.0, 0.0
    return total + _sandwich(dense, pending)


def _sandwich(dense: Array, variance: Scalar) -> Scalar:
    """Return J diag(variance) Jᵀ for each row, where J is `dense`."""
    if isinstance(variance, float):
        return 0.0
    dense, variance = jax.lax.collapse(dense, 2), jax.lax.collapse(variance, 1)
    if len(dense) == 1:
        return jnp.einsum("ru,iu,ju->rij", variance, dense[0], dense[0])
    return (dense * variance[:, None]) @ dense.mT


def third_cumulant(direction: Array, stages: Sequence[Stage]) -> Float[Array, " rows"]:
    """Return the third cumulant of f = direction · outputs, to leading order, for symmetric noise.

    When earlier noise raises f, it also moves each later layer's input by `shift`, the input's
    covariance with f. That changes the layer's slope and its own variance, and both skew f.
    """
    sensitivities = [direction]
    for stage in stages[:0:-1]:
        sensitivities.insert(0, stage.backward(sensitivities[0]))
    total = jnp.zeros(len(direction), direction.dtype)
    shift = widening = jnp.zeros_like(stages[0].mean)
    for ((layer, weights), mean, variance, out), j in zip(stages, sensitivities, strict=True):
        if callable(out.linear):
            shift, widening = out.linear(shift) + j * out.own_variance, jnp.zeros_like(out.mean)
            continue
        rule = functools.partial(layer.moments, weights)
        change = jax.jvp(rule, (mean, variance), (shift, widening))[1]
        terms = j * change.linear * shift + j**2 * change.own_variance
        total += 3 * jax.lax.collapse(terms, 1).sum(1)
        shift, widening = out.linear * shift + j * out.own_variance, change.variance
    return total
