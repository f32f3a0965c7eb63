"""How much a measure would change on another sample of rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxdrop.checks import as_array, check_count
from jaxdrop.uncertainty.inputs import as_fraction, check_numbers


class Interval(NamedTuple):
    """A statistic, and the ends of its bootstrap interval."""

    value: Float[Array, "*shape"]
    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]


def bootstrap(
    key: PRNGKeyArray,
    statistic: Callable[..., Array],
    *arrays: ArrayLike,
    resamples: int = 1000,
    level: float = 0.95,
    paired: bool = True,
) -> Interval:
    """`statistic(*arrays)`, with its percentile bootstrap interval over the rows on axis 0.

    The arrays share their resampled rows, unless `paired=False`, which is for separate samples
    such as those of `auroc`. `statistic` must work under `jit`, and each new function compiles
    anew. The interval shows spread, not bias: it shares the upward bias of `ece`.

    >>> interval = bootstrap(jax.random.key(0), jnp.mean, jnp.arange(101.0))
    >>> bool(40 < interval.lower < interval.value < interval.upper < 60)
    True
    """
    resamples = check_count("resamples", resamples, minimum=2)
    tail = float(1 - as_fraction("level", level)) / 2
    samples = [as_array(f"arrays[{i}]", array) for i, array in enumerate(arrays)]
    shapes = [sample.shape for sample in samples]
    if not shapes or () in shapes:
        raise ValueError(f"arrays must be one or more arrays of rows, got shapes {shapes}")
    if paired and len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"arrays must have the same number of rows unless paired=False, got shapes {shapes}"
        )
    for i, sample in enumerate(samples):
        check_numbers(f"arrays[{i}]", sample)
    estimate = statistic(*samples)  # outside the kernel, so that it can check their values
    return Interval(estimate, *_percentiles(key, statistic, samples, resamples, tail, paired))


@partial(jax.jit, static_argnames=("statistic", "resamples", "paired"))
def _percentiles(
    key: PRNGKeyArray,
    statistic: Callable[..., Array],
    samples: list[Array],
    resamples: int,
    tail: float,
    paired: bool,
) -> tuple[Array, Array]:
    def draw(key: PRNGKeyArray, sample: Array) -> Array:
        # Half the random bits of `randint`, for a bias of rows / 2^32 in a row's chance.
        return sample[jax.random.bits(key, (len(sample),), jnp.uint32) % len(sample)]

    def resampled(key: PRNGKeyArray) -> Array:
        keys = [key] * len(samples) if paired else jax.random.split(key, len(samples))
        return statistic(*map(draw, keys, samples))

    values = jax.lax.map(resampled, jax.random.split(key, resamples))  # one resample in memory
    lower, upper = jnp.quantile(values, jnp.array([tail, 1 - tail]), axis=0)
    return lower, upper
