"""How one net is trained on a table. The constants were chosen on half of the benchmark's sets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jaxdrop.checks import check_count
from jaxdrop.heads import Gaussian
from jaxdrop.nets.embedding import PiecewiseLinear
from jaxdrop.nets.nested import Params

BATCH_SIZE = 256
NETS = 3  # So many nets learn from all the rows, and predict together.
_SHORTER_BY = (1.0, 2.6, 7.0)


class Setting(NamedTuple):
    """A dropout rate and a number of updates."""

    rate: float
    updates: int


def lengths_to_try(updates: int | Sequence[int] | None, rows: int) -> list[int]:
    """Return the given lengths, or else a long, a middling and a short one."""
    if updates is None:
        updates = int(np.clip(400 * (rows / 1000) ** 0.65, 400, 20_000))
    lengths = [check_count("updates", each) for each in np.atleast_1d(updates).tolist() or [0]]
    return lengths if np.ndim(updates) else [math.ceil(lengths[0] / by) for by in _SHORTER_BY]


def embedding(sample: np.ndarray, rows: int) -> PiecewiseLinear:
    """Return ramps for scaled rows. The numbers share a budget, so a wide table gets few each."""
    numbers = sum(len(np.unique(feature)) > 2 for feature in sample.T)
    budget = 192 if rows < 4000 else 384
    layer = PiecewiseLinear.from_data(sample, int(np.clip(budget // max(numbers, 1), 1, 64)))
    # Repeating a few ramps gives other folds the same shapes, and so the same compiled code.
    size = 32 * math.ceil(len(layer.feature) / 32)
    return jax.tree.map(lambda array: np.resize(array, size), layer)


def optimizer(learning_rate: float, updates: int) -> optax.GradientTransformation:
    """Return Muon (Jordan et al. 2024), with a short warm-up and then a straight line to 0."""
    # As an array the length is traced, so all lengths share their compiled code.
    step = jnp.asarray(np.array([1 / updates], np.float32))

    def schedule(count: Array) -> Array:
        done = count * step[0]
        return learning_rate * jnp.minimum(0.01 + done / 0.05, (1 - done) / 0.95)

    muon = optax.contrib.muon(
        schedule,
        ns_steps=4,
        beta=0.9,
        weight_decay=0.5,
        adam_b2=0.99,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=_hidden_matrices,
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _hidden_matrices(params: Params) -> Params:
    """Mark the weights that Muon trains. The last layer is more exact under Adam."""
    matrix = optax.contrib.MuonDimensionNumbers()
    return tuple(
        {name: matrix if name == "w" and place < len(params) else None for name in weights}
        for place, weights in enumerate(params, start=1)
    )


def regression_loss(outputs: Array, y: Array) -> Array:
    """Return a Gaussian's negative log-likelihood, with straight tails beyond 4 deviations.

    Each row counts by its standard deviation, so that the net does not give up on rows that fit
    badly (Seitzer et al. 2022).
    """
    mean, std = Gaussian().split(outputs)
    loss = jnp.log(std) + optax.huber_loss((y - mean) / std, delta=4.0)
    return (jax.lax.stop_gradient(std) * loss).mean(-1)
