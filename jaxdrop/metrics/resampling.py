"""The bootstrap says how much a measure would change on another sample of rows."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from jaxdrop.checks import check_count, is_concrete, require
from jaxdrop.metrics import draws
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    in_namespace,
    is_rounded_by_jax,
    keeps_jax_arrays,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.validation import as_fraction, as_mask, masks_for_each, with_axes


class Interval(NamedTuple):
    """This is a statistic's `value`, with the `lower` and `upper` ends of its interval."""

    value: Shaped[Array, "*shape"]
    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]


class Sample(NamedTuple):
    """This is one array of rows to draw from, with its mask of real places if it has one."""

    values: Array
    where: Mask


@keeps_jax_arrays
def bootstrap(
    key: jax.typing.ArrayLike,
    statistic: Callable[..., ArrayInput],
    *arrays: ArrayInput,
    resamples: SupportsIndex = 1000,
    level: ArrayInput = 0.95,
    paired: bool = True,
    where: ArrayInput | None = None,
) -> Interval:
    """Compute a statistic with its percentile bootstrap interval, by resampling rows.

    The interval shows spread and not bias, so it shares the upward bias of `ece`.

    Args:
        key: It chooses the resamples.
        statistic: A function of the arrays, such as a measure. It is called on each resample.
        *arrays: The statistic's arguments, with independent rows on axis 0.
        resamples: How many resamples are drawn.
        level: The share of the resampled values that the interval holds.
        paired: Whether the arrays share their rows. Pass False for the two sets of `auroc`.
        where: False marks padding. With `paired=False` it may be a tuple, with a mask for each
            array. A mask that is traced, or that has more axes than the rows, is resampled with
            the rows and passed on, so the statistic must then take `where=`.

    Returns:
        An `Interval` of `statistic(*arrays)` and its two ends.

    >>> interval = bootstrap(jax.random.key(0), jnp.mean, jnp.arange(101.0))
    >>> bool(40 < interval.lower < interval.value < interval.upper < 60)
    True
    """
    resamples = check_count("resamples", resamples, minimum=2)
    share = as_fraction("level", level)
    samples = _as_samples(arrays, where, paired)
    if any(sample.where is not None for sample in samples):
        _check_takes_where(statistic)

    def evaluate(samples: Sequence[Sample]) -> Array:
        values = (
            jax.device_put(sample.values) if isinstance(given, jax.Array) else sample.values
            for sample, given in zip(samples, arrays, strict=True)
        )
        masks = tuple(sample.where for sample in samples)
        if all(mask is None for mask in masks):
            return _as_array(statistic(*values))
        return _as_array(statistic(*values, where=masks[0] if paired else masks))

    # Arrays that share their rows share their random words.
    sizes = [len(sample.values) for sample in samples]
    parts = [(None, sizes[0])] if paired else list(enumerate(sizes))

    def resampled(words: Sequence[Array]) -> Array:
        return evaluate(list(map(_resample, samples, itertools.cycle(words))))

    def traced(index: Array) -> Array:
        return resampled([draws.resample_words(key, index[None], *part)[0] for part in parts])

    # Without x64, a statistic that is written in JAX would round or wrap these numbers.
    needs_x64 = is_concrete(samples) and any(is_rounded_by_jax(s.values, 1e-6) for s in samples)
    # Inside a `jit`, even the data of a constant key is traced.
    is_traced = not is_concrete((draws.key_words(key), samples))
    with jax.enable_x64() if needs_x64 and not is_traced else contextlib.nullcontext():
        value = evaluate(samples)
        if is_traced or not is_concrete(value):
            # A fresh `jit` is never stale, and its code is freed when the call ends.
            values = jax.jit(lambda: jax.lax.map(traced, jnp.arange(resamples)))()
        else:
            each = (draws.words_of_each_resample(key, resamples, *part) for part in parts)
            values = np.array([resampled(words) for words in zip(*each, strict=True)], float)
    return percentile_interval(value, values, share)


def percentile_interval(value: Array, resampled: Array, level: Fraction) -> Interval:
    """Return `value` with the ends that hold the central share `level` of its resampled values."""
    xp, tail = namespace(resampled), float(1 - level) / 2
    with np.errstate(invalid="ignore"):  # There is no number between two infinite values.
        lower, upper = xp.quantile(resampled.astype(float), xp.array([tail, 1 - tail]), axis=0)
    valid = ~xp.isnan(value)
    return Interval(value, nan_unless(valid, lower), nan_unless(valid, upper))


def _as_array(value: ArrayInput) -> Array:
    return np.asarray(value)[()] if is_concrete(value) else namespace(value).asarray(value)


def _as_samples(
    arrays: Sequence[ArrayInput], where: ArrayInput | None, paired: bool
) -> list[Sample]:
    named = {f"arrays[{i}]": with_axes(f"arrays[{i}]", array) for i, array in enumerate(arrays)}
    shapes = [values.shape for values in named.values()]
    if not shapes or () in shapes:
        raise ValueError(f"arrays must be one or more arrays of rows, got shapes {shapes}")
    if paired and len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"arrays must have the same number of rows unless paired=False, got shapes {shapes}"
        )
    masks = [where] * len(named) if paired else masks_for_each(where, len(named))
    return [_as_sample(*item, mask) for item, mask in zip(named.items(), masks, strict=True)]


def _as_sample(name: str, values: Array, where: ArrayInput | None) -> Sample:
    real = masked(values, as_mask(where, values.shape), 0)
    if is_concrete(real):
        require(name, values, ~np.isnan(real), "a number")
    if is_concrete(values) and jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(float, copy=False)
    if where is None:
        return Sample(values, None)
    mask = with_axes("where", where, "rows")
    if not is_concrete(mask):
        return Sample(values, mask)
    rows = mask.reshape(len(mask), -1).any(1)
    return Sample(values[rows], mask[rows] if mask.ndim > 1 else None)


def _check_takes_where(statistic: Callable[..., ArrayInput]) -> None:
    try:
        inspect.signature(statistic).bind_partial(where=None)
    except TypeError:
        raise ValueError(
            "statistic must take where=, because this mask is traced or has several axes"
        ) from None


def _resample(sample: Sample, words: Array) -> Sample:
    """Draw as many rows as are real. A word's remainder is uniform to within rows / 2^32."""
    xp, rows = namespace(words), len(words)
    values = in_namespace(xp, sample.values)
    if sample.where is None:
        return Sample(values[words % rows], None)
    mask = xp.asarray(sample.where)
    is_real = mask.reshape(rows, -1).any(1)
    count = is_real.sum().astype(np.uint32)
    drawn = xp.argsort(~is_real, stable=True)[words % xp.maximum(count, 1)]
    is_kept = (xp.arange(rows) < count).reshape(-1, *[1] * (mask.ndim - 1))
    return Sample(values[drawn], mask[drawn] & is_kept)
