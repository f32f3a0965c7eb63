"""What every head can do, and the few methods that a new one must define."""

import numbers
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree
from numpy.typing import ArrayLike

from jaxdrop.checks import AnyArray, Shape, as_rows, check_digits_fit
from jaxdrop.spec import Spec

#: The arrays that pick one distribution of a head's family.
Parameters: TypeAlias = PyTree

VETO = -1e30  # This stands for a logit of -inf, which would make 0 * logit NaN.


@dataclass(frozen=True)
class Head(Spec):
    """The distribution that a model's outputs stand for. Subclass it, with at least `mean`.

    The methods that describe the distribution get arrays with the outputs on axis 0, so
    `mean, log_scale = outputs` takes them apart. What a head does not define is None in an
    `Ensemble`.

    Attributes:
        axis: Where a batch of the model's outputs has its classes or targets. Rows are on axis 0,
            so PyTorch's (rows, classes, height, width) has `axis=1`.
    """

    axis: int = field(default=-1, kw_only=True)

    #: If outputs are logarithms, this says what to do with a model that has exponentiated them.
    if_exponentiated: ClassVar[str | None] = None
    #: Whether adding one number to all of a row's outputs leaves the distribution as it is.
    shift_invariant: ClassVar[bool] = False

    # The distribution.

    def parameters(self, outputs: Float[Array, "width *places"]) -> Parameters:
        """Return the distribution's parameters, which by default are the outputs."""
        return outputs

    def mean(self, parameters: Parameters) -> Float[Array, "targets *places"]:
        """Return the distribution's mean: for classes, their probabilities."""
        raise NotImplementedError(f"{type(self).__name__} must define mean(parameters)")

    def variance(self, parameters: Parameters) -> Float[Array, "targets *places"] | None:
        """Return each target's variance, which is the aleatoric uncertainty of a regression."""
        return None

    def entropy(self, parameters: Parameters) -> Array | None:
        """Return the entropy in nats: summed over axis 0, or one for each output."""
        return None

    def log_likelihood(self, parameters: Parameters, y: Array) -> Array | None:
        """Return terms on axis 0 that add up to log p(y). `y` has its targets on axis 0 too."""
        return None

    def natural(self, parameters: Parameters) -> Array | None:
        """Return the natural parameters of an exponential family, for the geometric mean."""
        return None

    def from_natural(self, natural: Array) -> Parameters:
        """Undo `natural`."""
        return natural

    def log_mean(self, parameters: Parameters) -> Array | None:
        """Return the logarithm of `mean`, where that can underflow."""
        return None

    # The mixture of the members' distributions.

    def mixture_entropy(
        self, mean: AnyArray, noise: AnyArray, disagreement: AnyArray, expected_entropy: AnyArray
    ) -> Array | None:
        """Return the mixture's entropy, from its mean, its variance and the members' entropy.

        By default the members add what they would if all were Gaussian. `noise` and
        `disagreement` are None if the head has no `variance`.
        """
        if noise is None or disagreement is None:
            return None
        return expected_entropy + jnp.log1p(disagreement / jnp.maximum(noise, 1e-30)).sum(0) / 2

    def reach(self, arithmetic: Array, geometric: Array) -> Array:
        """Return how far a rare member might move the mean probabilities of labels."""
        return jnp.ones_like(arithmetic)

    def mixture_log_likelihood(
        self, mean: Array, noise: AnyArray, covariance: Array, y: Array, where: Array
    ) -> Array | None:
        """Return log p(y) for outputs that vary as a Gaussian, if that has a closed form."""
        return None

    # How predictions are scored.

    def decide(self, mean: AnyArray) -> AnyArray | None:
        """Return the predicted labels on axis 0, or None for a regression."""
        return None

    def divergence(
        self, mean: AnyArray, variance: AnyArray, other_mean: AnyArray, other_variance: AnyArray
    ) -> np.ndarray | None:
        """Return terms that add up to KL(one ‖ other), for distributions with these moments."""
        return None

    def sensitivity(self, mean: np.ndarray) -> np.ndarray:
        """Return how far the mean can move for each unit that the outputs move."""
        return np.ones_like(mean)

    def loss(self, outputs: Array, y: Array, where: Bool[Array, "..."] | None = None) -> Array:
        """Return the negative log-likelihood of each row, for outputs as the model gives them.

        `where`, shaped like `y`, leaves some of a row's targets out.
        """
        parameters = self.parameters(jnp.moveaxis(outputs, self.axis, 0))
        terms = self.log_likelihood(parameters, self.arrange(y, outputs.shape))
        if terms is None:
            raise ValueError(f"{self} has no log_likelihood to train on; define it, or pass loss=")
        real = True if where is None else self.arrange(where, outputs.shape)
        return -jnp.where(real, terms, 0).sum(0)

    def errors(self, outputs: Array, y: Array) -> Array:
        """Return 1 for each wrong label, or each squared error, with the targets on axis 0."""
        mean = self.mean(self.parameters(jnp.moveaxis(outputs, self.axis, 0)))
        y, labels = self.arrange(y, outputs.shape), self.decide(mean)
        return (mean - y) ** 2 if labels is None else 1.0 * (labels != y)

    def overall_error(self, mean_of_errors: Array) -> Array:
        """Return the share of wrong labels, or the root mean squared error."""
        return mean_of_errors if self.has_labels else jnp.sqrt(mean_of_errors)

    @property
    def has_labels(self) -> bool:
        return type(self).decide is not Head.decide

    # Shapes and checks.

    def width(self, targets: int) -> int:
        """Return how many outputs a model needs for this many classes or targets."""
        return targets

    def places(self, shape: Shape) -> Shape:
        """Return the shape of the outputs without their `axis`: the rows, and tokens or pixels."""
        return tuple(np.delete(shape, self.axis).tolist())

    def targets_shape(self, shape: Shape) -> Shape:
        """Return the shape of the targets for outputs of this shape, with their `axis`."""
        axis = self.axis % len(shape)
        return *shape[:axis], shape[axis] // self.width(1), *shape[axis + 1 :]

    def fits(self, y: AnyArray, shape: Shape) -> bool:
        """Return whether `y` has the form of the targets for outputs of this shape."""
        expected = self.targets_shape(shape)
        return y.shape == expected or (expected[self.axis] == 1 and y.shape == self.places(shape))

    def targets(self, name: str, y: ArrayLike, shape: Shape) -> AnyArray:
        """Return `y` with an axis for its targets, checked against outputs of this shape."""
        rows, expected = as_rows(name, y), self.targets_shape(shape)
        if not self.fits(rows, shape):
            raise ValueError(f"{name} must have shape {expected} for {self}, got {rows.shape}")
        check_digits_fit(name, rows)
        return rows.reshape(expected)

    def arrange(self, y: AnyArray, shape: Shape) -> Array:
        """Return `y`, or its `where`, with the targets on axis 0, for outputs of this shape."""
        if jnp.shape(y) == self.places(shape):
            y = jnp.expand_dims(y, self.axis)
        return jnp.moveaxis(jnp.broadcast_to(y, self.targets_shape(shape)), self.axis, 0)

    def check_natural(self, natural: np.ndarray) -> None:
        """Refuse outputs whose mean, which has them on its last axis, shows a mistake."""


def check_head(head: object) -> None:
    if not isinstance(head, Head):
        raise ValueError(f"head must be a Head, such as Softmax() or Gaussian(...), got {head!r}")
    if not isinstance(head.axis, numbers.Integral) or head.axis == 0:
        raise ValueError(f"axis counts the rows as axis 0, so it cannot be {head.axis!r}")
