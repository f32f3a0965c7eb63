"""A layer that embeds each number of a table's row, so that a net can learn sharp steps in it."""

import itertools
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, Shape, as_array, check_count, check_finite, is_concrete
from jaxdrop.nets.layers import Layer, Weights

_FIRST_HEIGHT = 0.25  # Low ramps let the net start with a smooth fit.


@dataclass(frozen=True)
class PiecewiseLinear(Layer):
    """Append ramps to the features, each of which rises across one bin (Gorishniy et al. 2022).

    ramp = height * (clip((x[feature] - low) / (high - low), 0, 1) - 1/2)

    The heights are learned. A dense layer after this one can form any piecewise linear function
    of each feature, as a tree forms steps.

    Attributes:
        feature: The feature that each ramp reads.
        low: Where each ramp starts to rise.
        high: Where it stops.

    >>> layer = PiecewiseLinear.from_data([[0.0], [1.0], [5.0]], bins=2)
    >>> layer({"height": 1.0}, jnp.array([[2.0]])).tolist()
    [[2.0, 0.5, -0.25]]
    """

    feature: AnyArray
    low: AnyArray
    high: AnyArray

    def __post_init__(self) -> None:
        # As arrays, the bins are traced, so those of other data share the compiled code.
        for name, value in vars(self).items():
            vars(self)[name] = value if isinstance(value, jax.Array) else np.asarray(value)
        shapes = [array.shape for array in vars(self).values()]
        if len(set(shapes)) > 1 or self.feature.ndim != 1:
            raise ValueError(f"feature, low and high must be vectors of one length, got {shapes}")
        if is_concrete(rises := self.low < self.high) and not rises.all():
            raise ValueError("each ramp must have low < high")

    @classmethod
    def from_data(cls, x: ArrayLike, bins: int = 24) -> Self:
        """Cut each feature at the quantiles of its distinct values.

        Args:
            x: Training rows, scaled as the net will see them.
            bins: The most for one feature. A feature with only two values needs none.
        """
        rows, bins = np.asarray(as_array("x", x), np.float32), check_count("bins", bins)
        if rows.ndim != 2:
            raise ValueError(f"x must have shape (rows, features), got {rows.shape}")
        check_finite("x", rows)
        ramps: list[tuple[int, float, float]] = []
        for feature, values in enumerate(map(np.unique, rows.T)):
            count = min(bins, len(values) - 1)
            edges = values[np.linspace(0, len(values) - 1, count + 1).round().astype(int)]
            if count > 1:
                ramps += [(feature, *ends) for ends in itertools.pairwise(edges)]
        features, low, high = np.array(ramps, np.float32).reshape(-1, 3).T
        return cls(features.astype(np.int32), low, high)

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        return {"height": jnp.full(self.feature.shape, _FIRST_HEIGHT, float)}

    def __call__(self, weights: Weights, x: Array) -> Array:
        # A feature that x lacks gives NaN, where plain indexing would read the last one.
        read = jnp.take(x, self.feature, axis=-1, mode="fill")
        ramps = jnp.clip((read - self.low) / (self.high - self.low), 0, 1) - 0.5
        return jnp.concatenate([x, (weights["height"] * ramps).astype(x.dtype)], axis=-1)
