"""What an ensemble returns, and the Monte Carlo error of anything computed from it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdrop.engine.rowwise import rowwise
from jaxdrop.ensemble.summary import Summary, gaussian_entropy, pool
from jaxdrop.gaussians import safe_sqrt


class Blocks(NamedTuple):
    """A summary of each independent block of members (on axis 1), and the blocks' sizes."""

    summary: Summary | None  # None if it was not kept
    sizes: Int[Array, " blocks"]


class Estimate(NamedTuple):
    """A statistic, its Monte Carlo standard error, and its value without the bias of sampling."""

    value: Any
    stderr: Any
    debiased: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Ensemble:
    """The average of a model over its masks. Extra output axes follow the rows.

    Attributes:
        arithmetic: The mixture's probabilities, or for regression its mean.
        geometric: The same for the normalised product of the members' distributions.
        stderr: The Monte Carlo standard error of `arithmetic`: NaN for one member, and 0 where
            nothing was sampled.
        entropy: The mixture's, in nats. For regression it is that of a Gaussian of the same
            variance, which is an upper bound.
        mutual_information: `entropy` less the members' mean entropy: how much they disagree.
        members: How many members each row used; 0 for the closed form.
        log_likelihood: The mixture's for each row, if `y` was given.
        log_geometric: The logarithm of `geometric`, which does not underflow (classification).
        noise: The members' mean variance (regression).
        disagreement: The variance of the members' means (regression).
        geometric_variance: The variance of the normalised product (regression).
        blocks: What `jackknife` works from (sampled ensembles).
    """

    arithmetic: Float[Array, "rows ... outputs"]
    geometric: Float[Array, "rows ... outputs"]
    stderr: Float[Array, "rows ... outputs"]
    entropy: Float[Array, "rows ..."]
    mutual_information: Float[Array, "rows ..."]
    members: Int[Array, " rows"]
    log_likelihood: Float[Array, "rows ..."] | None = None
    log_geometric: Float[Array, "rows ... outputs"] | None = None
    noise: Float[Array, "rows ... outputs"] | None = None
    disagreement: Float[Array, "rows ... outputs"] | None = None
    geometric_variance: Float[Array, "rows ... outputs"] | None = None
    blocks: Blocks | None = None

    @property
    def mean(self) -> Array:
        """The predictive mean, which is `arithmetic`."""
        return self.arithmetic

    @property
    def variance(self) -> Array:
        """The predictive variance of a regression: `noise` + `disagreement`."""
        if self.noise is None or self.disagreement is None:
            raise AttributeError("variance needs a Gaussian head; for classes, see entropy")
        return self.noise + self.disagreement

    @property
    def std(self) -> Array:
        """The root of `variance`."""
        return jnp.sqrt(self.variance)

    def jackknife(self, statistic: Callable[["Ensemble"], Any]) -> Estimate:
        """Estimate `statistic(self)` with its error, by leaving out one block at a time.

        Rows share their masks, so a mean over rows needs this: their errors do not average out.
        The statistic should be smooth, like a log-loss and unlike an accuracy.
        """
        value = statistic(self)
        if self.blocks is None:
            return Estimate(value, value * 0, value)
        sizes = self.blocks.sizes
        changes = [statistic(without_block(self, block)) - value for block in range(len(sizes))]
        return jackknife(value, changes, sizes)

    def __repr__(self) -> str:
        fields = [(name, getattr(value, "shape", None)) for name, value in vars(self).items()]
        return f"Ensemble({', '.join(f'{n}: {shape}' for n, shape in fields if shape is not None)})"


def jackknife(value: Any, changes: Sequence[Any], sizes: Any) -> Estimate:
    """The jackknife for blocks of unequal size (Busing et al. 1999), in NumPy or in JAX.

    `changes` says how the statistic moves when each block is left out. Empty blocks do not count.
    """
    xp = np if isinstance(sizes, np.ndarray) else jnp
    weights, used = sizes / sizes.sum(), sizes > 0
    changes = xp.moveaxis(xp.stack(changes), 0, -1)
    degrees = xp.where(used.sum() > 1, used.sum() - 1, xp.nan)
    squares = used * (1 - weights) ** 2 / xp.where(used, weights, 1) * changes**2
    bias = (used * (1 - weights) * changes).sum(-1)
    return Estimate(value, xp.sqrt(squares.sum(-1) / degrees), value - bias)


def from_summary(summary: Summary, members: Any) -> Ensemble:
    """The ensemble that one pooled summary describes, with no sampling error."""
    mean = summary["mean"]
    if "logits" in summary:
        logits = jax.nn.log_softmax(summary["logits"], axis=0)
        entropy = -(mean * jnp.log(jnp.where(mean > 0, mean, 1))).sum(0, keepdims=True)
        fields = {"geometric": jnp.exp(logits), "log_geometric": logits}
    else:
        entropy = gaussian_entropy(summary["noise"] + summary["disagreement"])
        fields = {
            "geometric": summary["weighted_mean"] / summary["precision"],
            "geometric_variance": 1 / summary["precision"],
            "noise": summary["noise"],
            "disagreement": summary["disagreement"],
        }
    information = entropy - summary["entropy"]
    rounding = 4 * jnp.finfo(mean.dtype).eps * (1 + jnp.abs(entropy))
    fields |= {"arithmetic": mean, "stderr": jnp.zeros_like(mean)}
    return Ensemble(
        entropy=entropy[0],
        mutual_information=jnp.where(information < rounding, 0, information)[0],
        members=jnp.broadcast_to(jnp.asarray(members, jnp.int32), mean.shape[1:2]),
        log_likelihood=summary["log_likelihood"][0] if "log_likelihood" in summary else None,
        blocks=None,
        **{name: jnp.moveaxis(value, 0, -1) for name, value in fields.items()},
    )


def from_blocks(summary: Summary, sizes: Any, members: Any) -> Ensemble:
    """The ensemble that the summaries of blocks describe, without the blocks themselves."""
    pooled = from_summary(pool(summary, sizes, axis=1), members)
    stderr = jnp.moveaxis(standard_error(summary["mean"], sizes), 0, -1)
    return dataclasses.replace(pooled, stderr=stderr)


@jax.jit
def join(ensembles: Sequence[Ensemble]) -> Ensemble:
    """One ensemble of all the members of several that kept their blocks."""
    summaries, sizes = zip(*(e.blocks for e in ensembles if e.blocks is not None), strict=True)
    summary = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *summaries)
    return from_blocks(summary, jnp.concatenate(sizes), sum(e.members for e in ensembles))


def standard_error(means: Float[Array, "outputs blocks *cells"], sizes: Any) -> Array:
    """The jackknife's error of a mean, in closed form: the spread of the blocks' means."""
    spread = pool({"mean": means, "disagreement": jnp.zeros_like(means)}, sizes, axis=1)
    variance, degrees = spread["disagreement"], (sizes > 0).sum() - 1
    return jnp.where(degrees > 0, safe_sqrt(variance / jnp.maximum(degrees, 1)), jnp.nan)


def without_block(ensemble: Ensemble, block: int) -> Ensemble:
    """The ensemble of all the other blocks."""
    if ensemble.blocks is None or ensemble.blocks.summary is None:
        raise ValueError("this ensemble kept no blocks; call sample_ensemble with keep_blocks=True")
    summary, sizes = ensemble.blocks
    others = _without_block(summary, ensemble.members, sizes, np.int32(block))
    return dataclasses.replace(others, blocks=Blocks(None, sizes))


@rowwise(2, 0)
def _without_block(summary: Summary, members: Array, sizes: Array, block: Array) -> Ensemble:
    # Pooling measures from the first block, so put another in the place of the one that goes.
    order = jnp.arange(len(sizes)).at[block].set((block + 1) % len(sizes))
    others = {name: part[:, order] for name, part in summary.items()}
    gone = jnp.round(members * (sizes[block] / sizes.sum()))
    return from_blocks(others, sizes.at[block].set(0), members - gone)
