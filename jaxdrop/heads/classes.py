"""Heads for classification."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxdrop import information
from jaxdrop.checks import AnyArray, Shape, as_rows, check_labels, is_concrete, require
from jaxdrop.heads.head import VETO, Head

_TINY = 1e-38  # Probabilities underflow here.


class Softmax(Head):
    """The outputs are the logits of a distribution over classes, and `y` holds integer labels."""

    if_exponentiated: ClassVar[str | None] = (
        "pass head=jd.Probabilities() for a softmax, or head=jd.LabelProbabilities() for a sigmoid"
    )
    shift_invariant = True

    def parameters(self, outputs: Array) -> Float[Array, "classes *places"]:
        if len(outputs) < 2:
            raise ValueError(
                "a softmax needs one array with its outputs last, which are the logits of at "
                "least 2 classes, got 1; use head=Bernoulli() for a binary logit, or "
                "head=Gaussian(...) for regression"
            )
        return outputs

    def mean(self, logits: Float[Array, "classes *places"]) -> Float[Array, "classes *places"]:
        _, powers, share = _softmax_parts(logits)
        return powers * share

    def log_mean(self, logits: Float[Array, "classes *places"]) -> Float[Array, "classes *places"]:
        return jax.nn.log_softmax(logits, axis=0)

    def entropy(self, logits: Float[Array, "classes *places"]) -> Float[Array, "*places"]:
        shifted, powers, share = _softmax_parts(logits)
        return -(powers * share * shifted).sum(0) - jnp.log(share)

    def log_likelihood(self, logits: Array, y: Int[Array, "1 ..."]) -> Array:
        chosen = jax.nn.one_hot(y[0], len(logits), dtype=bool, axis=0)
        found = jnp.where(chosen, self.log_mean(logits), 0).sum(0, keepdims=True)
        # A product makes the gradient NaN too, so that training on a bad label stops.
        return found * jnp.where((y >= 0) & (y < len(logits)), 1, jnp.nan)

    def natural(self, logits: Array) -> Array:
        return logits

    def mixture_entropy(
        self, mean: AnyArray, noise: AnyArray, disagreement: AnyArray, expected_entropy: AnyArray
    ) -> Array:
        return information.entropy(mean, axis=0)

    def reach(self, arithmetic: Array, geometric: Array) -> Array:
        rise = _rise(arithmetic, geometric)
        # A class loses its share of another's rise. A class near 0 has shown too little of its own.
        return jnp.maximum(rise, rise.max(0) * jnp.maximum(arithmetic, 1 - 10 * arithmetic))

    def decide(self, mean: AnyArray) -> AnyArray:
        return mean.argmax(0)[None]

    def divergence(
        self, mean: AnyArray, variance: AnyArray, other_mean: AnyArray, other_variance: AnyArray
    ) -> np.ndarray:
        return relative_entropy(mean, other_mean)

    def sensitivity(self, mean: np.ndarray) -> np.ndarray:
        return 2 * mean * (1 - mean)

    def targets_shape(self, shape: Shape) -> Shape:
        axis = self.axis % len(shape)
        return *shape[:axis], 1, *shape[axis + 1 :]

    def arrange(self, y: Array, shape: Shape) -> Array:
        return jnp.broadcast_to(y, self.places(shape))[None]

    def fits(self, y: AnyArray, shape: Shape) -> bool:
        """Return whether `y` has the form of the labels for outputs of this shape."""
        are_labels = jnp.issubdtype(y.dtype, jnp.integer)
        return y.shape == self.places(shape) and shape[self.axis] > 1 and are_labels

    def targets(self, name: str, y: ArrayLike, shape: Shape) -> AnyArray:
        """Return `y`, checked against outputs of this shape."""
        labels, expected, classes = as_rows(name, y), self.places(shape), shape[self.axis]
        if labels.shape != expected:
            raise ValueError(
                f"{name} must have one label a row, shape {expected}, got {labels.shape}"
            )
        if not self.fits(labels, shape):
            raise ValueError(
                f"{name} must hold integer class labels of at least 2 classes, got dtype "
                f"{labels.dtype} for {classes} outputs; use head=Bernoulli() for a binary logit, "
                "or head=Gaussian(...) for regression"
            )
        check_labels(name, labels, classes)
        return labels

    def check_natural(self, natural: np.ndarray) -> None:
        if natural.min() >= 0 and np.allclose(natural.sum(-1), 1, rtol=0, atol=3e-6):
            raise ValueError(f"the outputs are probabilities, not logits; {self.if_exponentiated}")


class Probabilities(Softmax):
    """The outputs are the probabilities of classes, as from a model that ends in a softmax.

    Outputs that are negative, or whose sum is more than 0.05 from 1, give NaN.
    """

    if_exponentiated = None
    shift_invariant = False

    def parameters(self, outputs: Array) -> Float[Array, "classes *places"]:
        logits = jnp.where(outputs == 0, VETO, jnp.log(jnp.where(outputs == 0, 1, outputs)))
        return super().parameters(jnp.where(jnp.abs(outputs.sum(0) - 1) < 0.05, logits, jnp.nan))

    def sensitivity(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def check_natural(self, natural: np.ndarray) -> None:
        if np.isnan(natural).any(-1).all():
            raise ValueError(
                "the outputs are not probabilities that sum to 1; for logits, use head=Softmax()"
            )


class Bernoulli(Head):
    """Each output is the logit of its own label, for binary and multi-label classification.

    `y` holds 0 or 1 for each output. Each label has its own entropy and mutual information, and
    the log-likelihood is that of all of a row's labels together.
    """

    if_exponentiated: ClassVar[str | None] = (
        "pass head=jd.LabelProbabilities(), or return the logits"
    )

    def parameters(self, outputs: Array) -> Float[Array, "labels *places"]:
        return jnp.clip(outputs, VETO, -VETO)

    def mean(self, logits: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jax.nn.sigmoid(logits)

    def log_mean(self, logits: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jax.nn.log_sigmoid(logits)

    def entropy(self, logits: Float[Array, "labels *places"]) -> Float[Array, "labels *places"]:
        both = jnp.stack([logits, -logits])
        return -(self.mean(both) * self.log_mean(both)).sum(0)

    def log_likelihood(self, logits: Array, y: Array) -> Array:
        return self.log_mean(jnp.select([y == 1, y == 0], [1.0, -1.0], jnp.nan) * logits)

    def natural(self, logits: Array) -> Array:
        return logits

    def mixture_entropy(
        self, mean: AnyArray, noise: AnyArray, disagreement: AnyArray, expected_entropy: AnyArray
    ) -> Array:
        return information.entropy(jnp.stack([mean, jnp.maximum(1 - mean, 0)]), axis=0)

    def reach(self, arithmetic: Array, geometric: Array) -> Array:
        return jnp.maximum(_rise(arithmetic, geometric), _rise(1 - arithmetic, 1 - geometric))

    def decide(self, mean: AnyArray) -> AnyArray:
        return mean > 0.5

    def divergence(
        self, mean: AnyArray, variance: AnyArray, other_mean: AnyArray, other_variance: AnyArray
    ) -> np.ndarray:
        # In float32, a probability is known only to within 6e-8 of 1.
        against = (np.maximum(1 - probability, 6e-8) for probability in (mean, other_mean))
        return relative_entropy(mean, other_mean) + relative_entropy(*against)

    def sensitivity(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def targets(self, name: str, y: ArrayLike, shape: Shape) -> AnyArray:
        labels = super().targets(name, y, shape)
        if is_concrete(labels):
            require(name, labels, np.isin(labels, (0, 1)), "0 or 1")
        return labels


class LabelProbabilities(Bernoulli):
    """Each output is the probability of its own label, as from a model that ends in a sigmoid.

    Outputs outside [0, 1] give NaN. Logits are better if you have them, as a sigmoid rounds to 1.
    """

    if_exponentiated = None

    def parameters(self, outputs: Array) -> Float[Array, "labels *places"]:
        inside = jnp.clip(outputs, 1e-30, 1 - jnp.finfo(outputs.dtype).epsneg)
        logits = jnp.log(inside) - jnp.log1p(-inside)
        return jnp.where((outputs >= 0) & (outputs <= 1), logits, jnp.nan)

    def sensitivity(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def check_natural(self, natural: np.ndarray) -> None:
        if np.isnan(natural).any(-1).all():
            raise ValueError("the outputs are not probabilities; for logits, use head=Bernoulli()")


def _softmax_parts(logits: Array) -> tuple[Array, Array, Array]:
    """Return z - max z, its exponential, and one over their sum. Mean and entropy share them."""
    shifted = logits - jax.lax.stop_gradient(logits.max(0))
    powers = jnp.exp(shifted)
    return shifted, powers, 1 / powers.sum(0)


def _rise(arithmetic: Array, geometric: Array) -> Array:
    """Return how much a probability grows when its logit rises by two standard deviations.

    If its logarithm is Gaussian with variance s², the ratio of its two means is exp(s² / 2).
    """
    ratio = jnp.maximum(arithmetic / jnp.maximum(geometric, 1e-30), 1)
    odds = arithmetic * jnp.exp(2 * information.safe_sqrt(2 * jnp.log(ratio)))
    return odds / (odds + 1 - arithmetic) - arithmetic


def relative_entropy(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return p log(p / q) - p + q, whose terms are never negative and add up to KL(p ‖ q)."""
    p, q = np.maximum(p, _TINY), np.maximum(q, _TINY)
    return p * np.log(p / q) - p + q
