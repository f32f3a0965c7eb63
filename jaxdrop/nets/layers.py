"""What every layer can do. Each owns its forward rule, and the rules that follow from it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop import jaxprs
from jaxdrop.checks import Scalar, Shape
from jaxdrop.runner.programs import is_ours
from jaxdrop.runner.streams import with_rows
from jaxdrop.spec import Spec

if TYPE_CHECKING:
    from jaxdrop.nets.noise import Noise

#: One layer's entry in `params`, or None if the layer has no weights.
Weights: TypeAlias = PyTree
#: A choice of masks: it gives a noise layer the mask for an input of some shape.
Choice = Callable[["Noise", Weights, Shape], Array]

AT_MEAN = "noise at its mean"  # This marks a noise layer's output in a trace.
_PRIME = 7919  # No other axis is likely to be a multiple of this many rows.
# A subclass that replaces a rule on the left cannot inherit the rules that were derived from it.
_DERIVED_RULES = {
    "__call__": ("moments", "homogeneous", "absorb"),
    "product": ("moments", "absorb"),
    "multiply": ("moments",),
    "sample": ("variance", "outcome"),
}


class Moments(NamedTuple):
    """A layer's output, seen as a linear map of its input plus independent noise of its own.

    Attributes:
        mean: The mean of each output.
        variance: The variance of each output.
        linear: The linear map or, where each unit depends on one input, the slopes.
        own_variance: The variance of the layer's own noise.
    """

    mean: Array
    variance: Array
    linear: Callable[[Array], Array] | Scalar
    own_variance: Scalar = 0.0


class Step(NamedTuple):
    """A layer beside its weights."""

    layer: "Layer"
    weights: Weights


class Layer(Spec):
    """A step of a net. Subclass it as a frozen dataclass, with `__call__` and perhaps `init`."""

    #: Whether layer(c * x) = c * layer(x) for c > 0, which lets a mask's mean pass through.
    homogeneous: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        replaced = () if is_ours(cls) else _DERIVED_RULES.keys() & vars(cls)
        for name in {name for rule in replaced for name in _DERIVED_RULES[rule]} - {*vars(cls)}:
            owners = [base for base in cls.__mro__ if name in vars(base)]
            if owners:
                setattr(cls, name, vars(owners[-1])[name])

    @property
    def has_weights(self) -> bool:
        return type(self).init is not Layer.init

    @property
    def noises(self) -> tuple["Noise", ...]:
        """The noise layers in this one, in the order in which they ask for masks."""
        return ()

    def init(self, key: PRNGKeyArray, shape: Shape) -> Weights:
        """Draw the weights for inputs of this shape."""
        return None

    def __call__(self, weights: Weights, x: Array) -> Array:
        """Return the outputs for a batch, with any masks at their means."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(weights, x)")

    def forward(self, weights: Weights, x: Array, choose: Choice | None) -> Array:
        """Return the outputs under the masks that `choose` gives, or at their means for None."""
        if is_ours(type(self)):
            return self(weights, x)
        return row_by_row(self, lambda x: self(weights, x), x)

    def moments(self, weights: Weights, mean: Array, variance: Array) -> Moments:
        """Carry each unit's mean and variance through the layer, for `moment_ensemble`."""
        raise ValueError(
            f"moment_ensemble has no closed form for {self} once noise has entered the net; "
            "use sample_ensemble, or give the layer a `moments` method"
        )

    def without_noise(self, weights: Weights) -> list[Step]:
        """Return steps without noise layers that compute the same as `__call__`."""
        return [Step(self, weights)]

    def absorb(self, weights: Weights, factor: Scalar) -> Weights | None:
        """Return weights that act as if the input were multiplied by `factor`, if there are any."""
        return None

    def after_update(self, weights: Weights, updated: Weights) -> Weights:
        """Return the weights to go on training with, after the optimiser has updated them."""
        return updated


def row_by_row(layer: Layer, function: Callable[..., Array], *inputs: Array) -> Array:
    """Call a user's code on each row alone, so that padding and chunks cannot change a result."""
    jaxpr = jax.make_jaxpr(lambda *inputs: function(*inputs))(*with_rows(inputs, _PRIME))
    if jaxprs.combines_along(jaxpr, _PRIME):
        raise ValueError(
            f"{layer} uses statistics of the batch, so a row's result would depend on the other "
            "rows; use LayerNorm, or keep fixed statistics in the layer"
        )
    if any(equation.params.get("name") == AT_MEAN for equation in jaxprs.equations(jaxpr)):
        raise ValueError(
            f"{layer} calls a noise layer, whose masks would never be drawn; subclass jd.Nested "
            "so that its noise counts, or remove the noise with jd.mean_net"
        )
    return jax.vmap(lambda *row: function(*(part[None] for part in row))[0])(*inputs)
