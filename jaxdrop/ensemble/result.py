"""What every ensemble returns, and how it follows from a summary of the members."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxdrop.checks import Shape
from jaxdrop.ensemble.combine import geometric_mean
from jaxdrop.ensemble.jackknife import Estimate, jackknife, leave_out
from jaxdrop.ensemble.summary import Summary, entropy_of, information_of, places_last, rows_first
from jaxdrop.heads import Head
from jaxdrop.heads.targets import with_ndim
from jaxdrop.runner import rows as runner
from jaxdrop.runner.streams import count_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Blocks:
    """The blocks of a sampled ensemble.

    Attributes:
        summary: A summary of each block, rows first, or None if that was not kept.
        sizes: How many members each block has. `with_block_sizes` adds them after compiled code.
        are_slices: Whether they are slices of one hypercube, and so are not independent.
    """

    summary: Summary | None
    sizes: tuple[int, ...] = dataclasses.field(default=(), metadata={"static": True})
    are_slices: bool = dataclasses.field(default=False, metadata={"static": True})


class Share(NamedTuple):
    """A part of an ensemble's mutual information and, for regression, of its `disagreement`."""

    mutual_information: Float[Array, "rows ..."] | None
    disagreement: Float[Array, "rows ... outputs"] | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Ensemble:
    """The average of a model over its masks.

    Rows come first, then any tokens or pixels, and last the classes or targets. A field is None
    if the head does not define it, or if `keep` left it out.

    Attributes:
        arithmetic: The mixture's probabilities, or for regression its mean.
        geometric: The same for the normalised product of the members' distributions.
        stderr: The Monte Carlo standard error of `arithmetic`, which errs on the high side. It is
            NaN for one sampled member, and 0 where nothing was sampled.
        entropy: The mixture's entropy in nats, which is the total uncertainty. For a Gaussian head
            it is that of a Gaussian of the same variance, which is an upper bound.
        mutual_information: `entropy` less the members' mean entropy. This is the epistemic part.
        members: How many members each row used; 0 for the closed form.
        log_likelihood: The mixture's log p(y) at each place, if `y` was given. It is 0 at padding.
        log_geometric: The logarithm of `geometric`, which does not underflow (classes and counts).
        noise: The members' mean variance, which is the aleatoric part (regression).
        disagreement: The variance of the members' means, which is the epistemic part (regression).
        geometric_variance: The variance of the normalised product (regression).
        blocks: What `jackknife` works from (sampled ensembles).
        natural: The members' mean natural parameters: for classes, their mean logits.
        head: What the model's outputs meant.
        between_nets: The share of the disagreement that is between nets (`join`).
        among_masks: The share that is among the masks of each net (`join`).
        stderr_of_nets: The standard error of `arithmetic` over the choice of nets (`join`).
        mutual_information_stderr: The Monte Carlo standard error of `mutual_information`.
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
    natural: Array | None = None
    head: Head | None = None
    between_nets: Share | None = None
    among_masks: Share | None = None
    stderr_of_nets: Float[Array, "rows ... outputs"] | None = None
    mutual_information_stderr: Float[Array, "rows ..."] | None = None

    @property
    def mean(self) -> Array:
        """The predictive mean, which is `arithmetic`."""
        return self.arithmetic

    @property
    def variance(self) -> Array:
        """The predictive variance of a regression: `noise` + `disagreement`."""
        if self.noise is None or self.disagreement is None:
            raise AttributeError("variance needs a head for regression; for classes, see entropy")
        return self.noise + self.disagreement

    @property
    def std(self) -> Array:
        """The root of `variance`."""
        return jnp.sqrt(self.variance)

    def jackknife(self, statistic: Callable[["Ensemble"], Array]) -> Estimate:
        """Estimate `statistic(self)` with its error, by leaving out one block at a time.

        Rows share their masks, so a mean over rows needs this: their errors do not average out.
        The statistic should be smooth, like a log-loss and unlike an accuracy.

        Returns:
            The statistic, its standard error, and its value less the bias of order 1 / members.
            That last is NaN with a `tolerance`, and below 64 members other than 40, 50 or 60. There
            it needs `stratified="blocks"`.
        """
        value = statistic(self)
        if self.blocks is None:
            return Estimate(value, value * 0, value)
        sizes = np.array(self.blocks.sizes)

        def by(groups: Bool[np.ndarray, "groups blocks"]) -> Estimate:
            changes = [statistic(without_blocks(self, gone)) - value for gone in groups]
            return jackknife(value, changes, (groups @ sizes).tolist())

        estimate = by(np.eye(len(sizes), dtype=bool))
        if not self.blocks.are_slices:
            return estimate
        # Slices vary more than the whole does, so they would overstate its bias. Two halves are
        # stratified about as finely as the whole, unless they are small too.
        if sizes.sum() < 64 and sizes.min() < 10:
            return estimate._replace(debiased=value * np.nan)
        is_odd = np.arange(len(sizes)) % 2 == 1
        return estimate._replace(debiased=by(np.stack([is_odd, ~is_odd])).debiased)

    def replace(self, **fields: PyTree) -> Self:
        """Return a copy with these fields changed."""
        return dataclasses.replace(self, **fields)

    def __repr__(self) -> str:
        fields = [(name, getattr(value, "shape", None)) for name, value in vars(self).items()]
        return f"Ensemble({', '.join(f'{n}: {shape}' for n, shape in fields if shape is not None)})"


def from_summary(head: Head, summary: Summary, places: Shape, members: int | Array) -> Ensemble:
    """Return the ensemble that a pooled summary describes, with standard errors of 0."""
    fields: dict[str, Array | None] = {"geometric": None, "stderr": 0 * summary.mean}
    if summary.natural is not None:
        product = geometric_mean(head, summary.natural)
        fields["geometric"] = head.mean(product)
        fields["log_geometric"] = head.log_mean(product)
        fields["geometric_variance"] = head.variance(product)
    fields["entropy"] = entropy_of(head, summary)
    fields["mutual_information"] = information = information_of(head, summary)
    fields["mutual_information_stderr"] = None if information is None else 0 * information
    for name in ("natural", "noise", "disagreement", "log_likelihood"):
        fields[name] = getattr(summary, name)
    return Ensemble(
        members=jnp.broadcast_to(jnp.asarray(members, jnp.int32), places[:1]),
        **rows_first(fields | {"arithmetic": summary.mean}, places),
    )


def to_summary(ensemble: Ensemble) -> Summary:
    """Undo `from_summary`, but leave the rows first."""
    expected_entropy = None
    if ensemble.mutual_information is not None:
        expected_entropy = ensemble.entropy - ensemble.mutual_information
    regression = ensemble.noise, ensemble.disagreement
    return Summary(
        ensemble.arithmetic,
        ensemble.natural,
        expected_entropy,
        *regression,
        ensemble.log_likelihood,
    )


def keep_padding(ensemble: Ensemble, source: Summary) -> Ensemble:
    """Give zeros where the rows-first `source` has nothing but zeros, as after a short batch."""
    places = source.mean.shape[:-1]
    is_real = sum(part.reshape(*places, -1).any(-1) for part in jax.tree.leaves(source)) > 0
    fields = ensemble.replace(members=None)
    zeroed = jax.tree.map(lambda a: jnp.where(with_ndim(is_real, a.ndim), a, 0), fields)
    return zeroed.replace(members=ensemble.members)


def with_block_sizes(ensemble: Ensemble, sizes: tuple[int, ...], are_slices: bool) -> Ensemble:
    """Add what compiled code leaves out of the blocks, so that it can serve other sizes too."""
    summary = None if ensemble.blocks is None else ensemble.blocks.summary
    return ensemble.replace(blocks=Blocks(summary, sizes, are_slices))


def without_blocks(ensemble: Ensemble, gone: Bool[np.ndarray, " blocks"]) -> Ensemble:
    """Return the ensemble of the other blocks. It keeps the standard errors of the whole."""
    if ensemble.blocks is None or ensemble.blocks.summary is None:
        raise ValueError("this ensemble kept no blocks; call sample_ensemble with keep_blocks=True")
    blocks, sizes = ensemble.blocks.summary, ensemble.blocks.sizes
    settings = ensemble.head, np.array(sizes, np.int32), gone
    task = runner.Task(_without_blocks, settings, blocks.mean.size // count_rows(blocks))
    return runner.run(lambda _: task, blocks, ensemble.members).replace(
        head=ensemble.head,
        blocks=Blocks(None, sizes),
        stderr=ensemble.stderr,
        mutual_information_stderr=ensemble.mutual_information_stderr,
    )


def _without_blocks(
    head: Head, sizes: Array, gone: Array, blocks: Summary, members: Array
) -> Ensemble:
    places = blocks.mean.shape[:-2]
    summary, left = leave_out(places_last(blocks, places), sizes, gone)
    others = from_summary(head, summary, places, jnp.round(members * left.sum() / sizes.sum()))
    return keep_padding(others, rows_first(summary, places))
