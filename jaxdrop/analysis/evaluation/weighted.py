"""These are the measures of many resamples at once, from how often each resample holds each row.

Rows are sorted and binned only once. Each function gives what its measure in `metrics` gives on the
resampled rows. A row can own several places, such as tokens, and `owners` holds each place's row.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdrop.metrics.validation import as_fraction, exact_ceiling

RECALL = 0.95
# This many counts, and the temporary arrays made from them, fit in a processor's cache.
BLOCK_VALUES = 2**16

Values = Float[np.ndarray, " places"]
Indices = Int[np.ndarray, " places"]
Counts = Int[np.ndarray, "resamples rows"]


class Resamples(NamedTuple):
    """This is a block of resamples.

    Attributes:
        counts: How often each resample holds each row.
        weights: The counts, divided by the number of places in their resample.
        novel_counts: How often each resample holds each novel row.
    """

    counts: Counts
    weights: Float[np.ndarray, "resamples rows"]
    novel_counts: Int[np.ndarray, "resamples novel_rows"]


# The last axis of the result has a value for each resample.
Measure = Callable[[Resamples], np.ndarray]


def draw(
    generator: np.random.Generator, resamples: int, owners: Indices, novel_rows: int
) -> Iterator[Resamples]:
    """Yield the rows as they are, and then blocks of their resamples."""
    places = np.bincount(owners)

    def block(counts: np.ndarray, novel_counts: np.ndarray) -> Resamples:
        shares = 1 / np.einsum("br,r->b", counts, places)
        return Resamples(counts, counts * shares[:, None], novel_counts)

    yield block(np.ones((1, len(places)), int), np.ones((1, novel_rows), int))
    # Each set has its own generator and blocks draw in order, so novel rows change no other result.
    own, other = generator.spawn(2)
    step = max(1, BLOCK_VALUES // max(len(owners), novel_rows))
    for start in range(0, resamples, step):
        size = min(step, resamples - start)
        yield block(_counts(own, size, len(places)), _counts(other, size, novel_rows))


def _counts(generator: np.random.Generator, resamples: int, rows: int) -> Counts:
    drawn = generator.integers(rows, size=(resamples, rows))
    drawn += rows * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def _running(counts: Counts, order: Indices) -> Int[np.ndarray, "resamples places+1"]:
    """Return how many places each resample holds among the first 0, 1, 2, … in this order."""
    totals = np.zeros((len(counts), len(order) + 1), int)
    counts.take(order, 1).cumsum(1, out=totals[:, 1:])
    return totals


def mean(owners: Indices, terms: Values) -> Measure:
    """Return the mean of a term over the places."""
    totals = np.bincount(owners, terms)
    return lambda block: np.einsum("br,r->b", block.weights, totals)


def ece(owners: Indices, bins: Indices, gaps: Values) -> Measure:
    """Return `ece`, from each place's bin and its correctness less its confidence."""
    order = np.argsort(bins)
    owners, gaps, starts = owners[order], gaps[order], np.unique(bins[order], return_index=True)[1]

    def measure(block: Resamples) -> np.ndarray:
        return abs(np.add.reduceat(block.weights.take(owners, 1) * gaps, starts, 1)).sum(1)

    return measure


def regression_calibration_error(
    owners: Indices, first_levels: Indices, stated: Float[np.ndarray, " levels"]
) -> Measure:
    """Return `regression_calibration_error`, from the first level that covers each place."""
    in_order = owners[np.argsort(first_levels)]
    ends = np.bincount(first_levels, minlength=len(stated)).cumsum()

    def measure(block: Resamples) -> np.ndarray:
        covered = _running(block.counts, in_order)[:, ends]
        return abs(covered / covered[:, -1:] - stated).mean(1)

    return measure


def aurc(owners: Indices, uncertainty: Values, losses: Values) -> Measure:
    """Return the area under `risk_coverage`.

    Of n places, the i-th counts in the risks from the i-th on, so its loss has the weight
    (H_n - H_{i-1}) / n, where H_k = 1 + 1/2 + … + 1/k. Tied places share their weights equally.
    """
    order = np.argsort(uncertainty)
    lossy = np.flatnonzero(losses[order])
    ranked, owners, losses = uncertainty[order], owners[order], losses[order][lossy]
    first, last = (np.searchsorted(ranked, ranked[lossy], side) for side in ("left", "right"))
    most = (owners.max() + 1) * np.bincount(owners).max()
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, most + 1)))
    summed_harmonic, lossy_owners = np.append(0, harmonic.cumsum()), owners[lossy]

    def measure(block: Resamples) -> np.ndarray:
        kept = _running(block.counts, owners)
        start, stop = kept.take(first, 1), kept.take(last, 1)
        before = summed_harmonic.take(stop) - summed_harmonic.take(start)
        shares = harmonic[kept[:, -1:]] - before / np.maximum(stop - start, 1)
        return np.einsum("bp,bp,p->b", block.weights.take(lossy_owners, 1), shares, losses)

    return measure


def detection(
    familiar: Float[np.ndarray, " rows"], novel: Float[np.ndarray, " novel_rows"]
) -> Measure:
    """Return `auroc`, `average_precision` and `fpr_at_recall`, stacked on axis 0."""
    order, novel_order = np.argsort(familiar), np.argsort(novel)
    familiar, novel = familiar[order], novel[novel_order]
    below, up_to = (np.searchsorted(familiar, novel, side) for side in ("left", "right"))
    novel_below, negatives, positives = np.searchsorted(novel, novel), len(familiar), len(novel)
    missed = positives - exact_ceiling(as_fraction("recall", RECALL), positives, positives)

    def measure(block: Resamples) -> np.ndarray:
        passed = _running(block.counts, order)
        novel_passed = _running(block.novel_counts, novel_order)
        counts, lower = np.diff(novel_passed), passed.take(below, 1)
        auroc = np.einsum("bp,bp->b", counts, lower + passed.take(up_to, 1)) / (2 * negatives)
        true, false = positives - novel_passed.take(novel_below, 1), negatives - lower
        precision = (counts * true / np.maximum(true + false, 1)).sum(1)
        threshold = (novel_passed[:, 1:] > missed).argmax(1)
        rate = false[np.arange(len(false)), threshold] / negatives
        return np.stack([auroc / positives, precision / positives, rate])

    return measure
