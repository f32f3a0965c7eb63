"""Standard errors that allow for the masks that no member has met.

The spread between blocks shows only what the members did. A rare mask can move a prediction far,
and n members miss it if its chance is about 1 / n. So a standard error is at least reach / n, where
the reach is how far such a mask might move the prediction.
"""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxdrop.checks import AnyArray, Scalar
from jaxdrop.ensemble.combine import geometric_mean
from jaxdrop.ensemble.jackknife import standard_error
from jaxdrop.ensemble.summary import Summary, arrange_outputs, information_of
from jaxdrop.heads import Head
from jaxdrop.information import safe_sqrt
from jaxdrop.jaxprs import equations
from jaxdrop.keys import plain_key, probe_keys
from jaxdrop.models.model import Model, NetModel
from jaxdrop.nets.noise import Dropout
from jaxdrop.runner.streams import with_rows

_PROBES = 2
# The least reach of a probability: where the members may have missed a unit that matters, where
# they can have missed only combinations of drops, and where that cannot be told.
_REACH_OF_A_UNIT, _REACH_OF_COMBINATIONS, _REACH_IF_UNKNOWN = 0.55, 0.15, 0.25
_MANY_DROPS = 64  # After so many drops from a layer, its other units seldom hold a surprise.
# Fewer than 1.5% of samples miss a mask whose chance is over 4.2 / n, which is three errors.
_MISSED = 4.2 / 3
# The spread of few blocks is rough. So three errors span Student's 99% interval, which is this wide
# for 1, 2, 3 and more degrees of freedom.
_STUDENT = np.array([63.7, 9.92, 5.84, 4.6, 4.03, 3.71, 3.5, 3.36, 3.25, 3.17, 3.11, 3.05, 3])


class Errors(NamedTuple):
    """The standard errors of an ensemble's mean and of its mutual information."""

    stderr: Float[Array, "targets places"]
    mutual_information_stderr: Array | None


class Unseen(NamedTuple):
    """What is known of the masks that the members miss.

    Attributes:
        least_reach: The least reach of a probability, which is 0 for a model without noise.
        probes: The means that `probe` gives, or None.
    """

    least_reach: Scalar
    probes: Array | None = None


def least_reach(model: Model, x: PyTree, stratified_members: AnyArray | None) -> Scalar:
    """Return the least reach of a probability, if so many members are stratified together."""
    if not isinstance(model, NetModel) or any(type(n) is not Dropout for n in model.noises):
        return _REACH_OF_A_UNIT if stratified_members is None else _REACH_IF_UNKNOWN
    sites = model.sites(with_rows(x, 1))
    rates = jnp.array([cast(Dropout, site.noise).rate for site in sites])
    if stratified_members is None:
        return rates.any() * _REACH_OF_A_UNIT
    share_needed = np.array([min(_MANY_DROPS / math.prod(site.shape), 0.999) for site in sites])
    has_seen = ((rates * stratified_members > share_needed) | (rates == 0)).all()
    # From rate 0.1 on, even eight members have dropped most units.
    unseen = jnp.where((rates > 0.099).all(), _REACH_IF_UNKNOWN, _REACH_OF_A_UNIT)
    return rates.any() * jnp.where(has_seen, _REACH_OF_COMBINATIONS, unseen)


def probe(key: PRNGKeyArray, model: Model, x: PyTree) -> Float[Array, "targets probes places"]:
    """Return the means of a few members that drop half their units, whatever the rate.

    A regression has no natural scale, so these show how far masks can move it.
    """
    head = model.head

    def mean(key: PRNGKeyArray) -> Array:
        outputs = arrange_outputs(head, model.outputs(x, model.member_masks(key, x)))
        return head.mean(head.parameters(outputs))

    return jax.vmap(mean, out_axes=1)(probe_keys(plain_key(key), _PROBES))


def can_be_probed(key: PRNGKeyArray, model: Model, x: PyTree) -> bool:
    """A probe's extreme draws would blow up Gaussian noise, and never end a rejection loop."""
    jaxpr = jax.make_jaxpr(lambda x: probe(key, model, x))(with_rows(x, 1))
    return not any(each.primitive.name in ("erf_inv", "while") for each in equations(jaxpr))


def find_reach(head: Head, total: Summary, unseen: Unseen) -> Array:
    """Return how far a mask that no member has met might move each mean."""
    total, unseen = jax.lax.stop_gradient((total, unseen))
    if not head.has_labels:
        variance = 0 if total.noise is None else total.noise + total.disagreement
        reach = unseen.least_reach * jnp.sqrt(variance + 1e-12 * (1 + total.mean**2))
        if unseen.probes is None:
            return reach
        squares = jnp.nan_to_num((unseen.probes - total.mean[:, None]) ** 2, posinf=0)
        return jnp.maximum(reach, jnp.sqrt(squares.mean(1)))
    if total.natural is None:
        return jnp.full_like(total.mean, _MISSED)
    reach = head.reach(total.mean, head.mean(geometric_mean(head, total.natural)))
    return jnp.maximum(_MISSED * reach * (unseen.least_reach > 0), unseen.least_reach)


def sampling_errors(
    head: Head, total: Summary, blocks: Summary | None, sizes: AnyArray, reach: AnyArray | float
) -> Errors:
    """Return the errors of `total`, which pools the `blocks`. Large blocks may be left out."""
    of_mean = _widening(sizes, total) * standard_error(total.between_groups, sizes)
    of_information = _error_of_information(head, total, blocks, sizes, reach)
    return Errors(jnp.maximum(of_mean, reach / sizes.sum()), of_information)


def _error_of_information(
    head: Head, total: Summary, blocks: Summary | None, sizes: AnyArray, reach: AnyArray | float
) -> Array | None:
    """Return √(the jackknife's variance + (what one unseen member would add)²)."""
    information = information_of(head, total)
    if information is None:
        return None

    def change_to(other: Summary) -> Array:
        return jnp.asarray(information_of(head, other)) - information

    members, degrees = sizes.sum(), (sizes > 0).sum() - 1
    most_of_a_member = (1 + jnp.log(members)) / members
    if blocks is None:
        variance = information * most_of_a_member
    else:
        others = _without_each(total, blocks, sizes)
        changes = _widening(sizes, total) * jax.vmap(change_to, -2)(others)
        weights = (sizes > 0) * (members - sizes) ** 2.0 / members / jnp.maximum(sizes, 1)
        variance = jnp.tensordot(weights, changes**2, 1) / jnp.maximum(degrees, 1)
    if total.disagreement is not None:
        wider = total.disagreement + (3 * reach) ** 2 / members
        unseen = change_to(total._replace(disagreement=wider))
    else:
        is_by_class = jnp.ndim(reach) > information.ndim
        unseen = most_of_a_member * (jnp.max(reach, 0) if is_by_class else reach)
    return jnp.where(degrees > 0, safe_sqrt(variance + unseen**2), jnp.nan)


def _widening(sizes: Int[AnyArray, " blocks"], total: Summary) -> Array:
    return jnp.take(_STUDENT / 3, (sizes > 0).sum() - 2, mode="clip").astype(total.mean.dtype)


def _without_each(total: Summary, blocks: Summary, sizes: AnyArray) -> Summary:
    """Return, for each block, the summary of all the others. That undoes a step of `pool`."""
    odds = (sizes / jnp.maximum(sizes.sum() - sizes, 1))[:, None].astype(total.mean.dtype)
    whole = jax.tree.map(lambda part: part[..., None, :], total._replace(between_groups=None))
    others = jax.tree.map(lambda whole, own: whole + odds * (whole - own), whole, blocks)
    if others.disagreement is None:  # Rounding must not take a probability below 0.
        return others._replace(mean=jnp.maximum(others.mean, 0))
    between = odds * (1 + odds) * (blocks.mean - whole.mean) ** 2
    return others._replace(disagreement=jnp.maximum(others.disagreement - between, 0))
