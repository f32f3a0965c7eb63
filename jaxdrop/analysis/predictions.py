"""The two means of an ensemble, and of its members without each block, as float64 NumPy."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdrop.checks import AnyArray, Shape
from jaxdrop.ensemble.combine import geometric_mean
from jaxdrop.ensemble.jackknife import leave_out
from jaxdrop.ensemble.result import Ensemble, to_summary
from jaxdrop.ensemble.summary import (
    Observed,
    Summary,
    log_likelihood,
    places_last,
    rows_first,
)
from jaxdrop.heads import Head
from jaxdrop.runner import rows as runner

Mean = Literal["geometric", "arithmetic"]
MEANS: tuple[Mean, ...] = get_args(Mean)


class Prediction(NamedTuple):
    """A distribution at each real place: its mean and variance, and the likelihood of y."""

    mean: Float[AnyArray, "targets places"]
    variance: Float[AnyArray, "targets places"] | None
    log_likelihood: Float[AnyArray, " places"] | None


def predictions(ensemble: Ensemble, observed: Observed) -> dict[Mean, list[Prediction]]:
    """Return each mean of all the members, followed by that without each of their blocks.

    `observed` has its rows first. Places that are all padding are left out of the results.
    """
    blocks = ensemble.blocks
    sizes = None if blocks is None else np.array(blocks.sizes, np.int32)
    width = ensemble.arithmetic.size // len(ensemble.arithmetic) * (1 if sizes is None else 32)
    task = runner.Task(_predictions, (ensemble.head, sizes), width)
    found = runner.run(lambda _: task, to_summary(ensemble), blocks and blocks.summary, observed)
    real = np.asarray(observed.where).any(-1)

    def version(prediction: Prediction, index: int) -> Prediction:
        return jax.tree.map(lambda a: np.asarray(a)[real][:, index].T.astype(float), prediction)

    count = 1 + (0 if sizes is None else len(sizes))
    return {
        mean: [version(found[mean], i) for i in range(count)] for mean in MEANS if mean in found
    }


def _predictions(
    head: Head, sizes: Array | None, whole: Summary, blocks: Summary | None, observed: Observed
) -> dict[Mean, Prediction]:
    places: Shape = whole.mean.shape[:-1]
    whole, blocks, observed = places_last((whole, blocks, observed), places)
    versions = jax.tree.map(lambda a: a[None], _both_means(head, whole, observed))
    if blocks is not None and sizes is not None:

        def without(gone: Array) -> dict[Mean, Prediction]:
            return _both_means(head, leave_out(blocks, sizes, gone)[0], observed)

        others = jax.lax.map(without, jnp.eye(len(sizes), dtype=bool))
        versions = jax.tree.map(lambda *parts: jnp.concatenate(parts), versions, others)
    return rows_first(versions, places)


def _both_means(head: Head, summary: Summary, observed: Observed) -> dict[Mean, Prediction]:
    variance = None if summary.disagreement is None else summary.noise + summary.disagreement
    means: dict[Mean, Prediction] = {
        "arithmetic": Prediction(summary.mean, variance, summary.log_likelihood)
    }
    if summary.natural is not None:
        product = geometric_mean(head, summary.natural)
        likelihood = log_likelihood(head, product, observed)
        means["geometric"] = Prediction(head.mean(product), head.variance(product), likelihood)
    return means
