"""These scores say how uncertain each prediction is. Entropies are in nats.

Probabilities have their classes on the last axis, and one column is the probability of a binary
label. `member_probs` also has the members of an ensemble on axis 0. A row that `where` marks as
padding gets the score 0.
"""

from collections.abc import Callable

from jaxtyping import Float

from jaxdrop import information
from jaxdrop.metrics.arrays import (
    Array,
    ArrayInput,
    Mask,
    at_least,
    keeps_jax_arrays,
    map_rows,
    masked,
    namespace,
    nan_unless,
)
from jaxdrop.metrics.inputs import as_gaussian, as_members, as_probs


@keeps_jax_arrays
def entropy(probs: ArrayInput, *, where: ArrayInput | None = None) -> Float[Array, "*rows"]:
    """Compute the entropy of probabilities, H(p) = -Σ_c p_c log p_c.

    For the mean of an ensemble, this is the total uncertainty.

    Returns:
        One score for each row, from 0 to log(classes).

    >>> print(f"{entropy([0.5, 0.5, 0.0]):.4f}")
    0.6931
    """
    probs, mask = as_probs(probs, where)
    return masked(map_rows(information.entropy, probs.shape[:-1], probs), mask, 0)


@keeps_jax_arrays
def margin(probs: ArrayInput, *, where: ArrayInput | None = None) -> Float[Array, "*rows"]:
    """Compute the largest probability minus the second largest.

    Returns:
        One score for each row, from 0 to 1. Unlike the other scores, a low one means unsure.
    """
    probs, mask = as_probs(probs, where)
    return masked(map_rows(_margin, probs.shape[:-1], probs), mask, 0)


def _margin(probs: Float[Array, "rows classes"]) -> Float[Array, " rows"]:
    return probs.max(-1) - masked(probs, ~_is_top_class(probs), 0).max(-1)


def _is_top_class(probs: Float[Array, "*rows classes"]) -> Array:
    return probs.argmax(-1)[..., None] == namespace(probs).arange(probs.shape[-1])


@keeps_jax_arrays
def expected_entropy(
    member_probs: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*rows"]:
    """Compute the aleatoric uncertainty, mean_m H(p_m), which each member has on its own.

    Returns:
        One score for each row, from 0 to log(classes).
    """
    return score_members(_expected_entropy, *as_members(member_probs, where))


def _expected_entropy(member_probs: Float[Array, "members rows classes"]) -> Float[Array, " rows"]:
    return _mean_of_members(information.entropy(member_probs))


@keeps_jax_arrays
def mutual_information(
    member_probs: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*rows"]:
    """Compute the epistemic uncertainty, H(mean_m p_m) - mean_m H(p_m).

    It says how much the members disagree (Houlsby et al., 2011).

    Returns:
        One score for each row. It is never negative, and it is exactly 0 for identical members.

    >>> print(f"{mutual_information([[1.0, 0.0], [0.0, 1.0]]):.4f}")
    0.6931
    """
    return score_members(member_information, *as_members(member_probs, where))


def member_information(member_probs: Float[Array, "members rows classes"]) -> Float[Array, " rows"]:
    """Compute `mutual_information` of probabilities that are already checked."""
    total = information.entropy(_mean_of_members(member_probs))
    return information.mutual_information(total, _expected_entropy(member_probs))


@keeps_jax_arrays
def gaussian_mutual_information(
    member_mean: ArrayInput, member_variance: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*shape"]:
    """Compute the epistemic uncertainty of a regression, (log total - mean_m log variance_m) / 2.

    The total is mean_m variance_m + var_m mean_m, the variance of the mixture. A Gaussian has the
    highest entropy for its variance, so this is an upper bound on the mutual information. With
    equal variances it is log(1 + disagreement / noise) / 2 (MacKay, 1992).

    Args:
        member_mean: Each member's predictions, with the members on axis 0.
        member_variance: Their variances, which broadcast to them.
        where: False marks a row as padding.

    Returns:
        One score for each output of each row. A row's sum is its `Ensemble.mutual_information`.

    >>> print(f"{gaussian_mutual_information([-1, 1], 1):.4f}")
    0.3466
    """
    means, variances, mask = as_gaussian(member_mean, member_variance, where, members=True)
    scores = map_rows(_gaussian_information, means.shape[1:], means, variances, axis=1)
    return masked(scores, mask, 0)


def _gaussian_information(
    means: Float[Array, "members rows"], variances: Float[Array, "members rows"]
) -> Float[Array, " rows"]:
    xp, noise = namespace(means), _mean_of_members(variances)
    disagreement = (means - means[0]).var(0)
    # Ratios to the mean noise keep small scores exact, in any units.
    return at_least(xp.log1p(disagreement / noise) - xp.log(variances / noise).mean(0), 0) / 2


def _mean_of_members(values: Float[Array, "members *shape"]) -> Float[Array, "*shape"]:
    # Averaging the gaps to the first member leaves no rounding error where all members agree.
    return values[0] + (values - values[0]).mean(0)


@keeps_jax_arrays
def variation_ratio(
    member_probs: ArrayInput, *, where: ArrayInput | None = None
) -> Float[Array, "*rows"]:
    """Compute the share of members that vote against the most popular class.

    Each member votes for its top class, or for the first of them if several tie.

    Returns:
        One score for each row: 1 - (votes for the most popular class) / members.
    """
    return score_members(_variation_ratio, *as_members(member_probs, where))


def _variation_ratio(member_probs: Float[Array, "members rows classes"]) -> Float[Array, " rows"]:
    members, votes = len(member_probs), _is_top_class(member_probs).sum(0)
    valid = ~namespace(member_probs).isnan(member_probs[..., 0]).any(0)
    return nan_unless(valid, (members - votes.max(-1)) / members)


def score_members(
    score: Callable[[Array], Array],
    member_probs: Float[Array, "members *rows classes"],
    where: Mask,
) -> Float[Array, "*rows"]:
    """Apply a score of members' probabilities to each row, and give the padding 0."""
    return masked(map_rows(score, member_probs.shape[1:-1], member_probs, axis=1), where, 0)
