"""Training with one mask for each batch, in which wide dense layers skip the dropped units."""

import functools
import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxdrop.checks import Shape
from jaxdrop.keys import permutation
from jaxdrop.models.model import FunctionModel, NetModel
from jaxdrop.nets import forward
from jaxdrop.nets.layers import Step, Weights
from jaxdrop.nets.net import Net
from jaxdrop.nets.noise import Dropout, Noise
from jaxdrop.rewrites import WIDE
from jaxdrop.runner.streams import with_rows
from jaxdrop.speed.kept_units import Selection, is_gatherable, narrow


class SharedKeyFunction(FunctionModel):
    """A function whose rows all get the same key in an update."""

    def training_masks(self, key: PRNGKeyArray, update: int | Array, x: PyTree) -> PRNGKeyArray:
        return jax.random.fold_in(key, update)


class SharedMaskNet(NetModel):
    """A net whose rows all get the same masks in an update."""

    def training_masks(
        self, key: PRNGKeyArray, update: int | Array, x: forward.Shaped
    ) -> forward.Masks:
        row = with_rows(x, 1)
        counted = Net([layer for layer, _ in self._counted(row)], self.head)
        return NetModel(counted, self.params).training_masks(key, update, row)

    def outputs(self, x: Array, masks: forward.Masks | None = None) -> Array:
        if masks is None:
            return super().outputs(x)
        steps, unused, selections = self._counted(x), iter(masks), {}
        others: list[Array] = []
        for index, (layer, _) in enumerate(steps):
            if isinstance(layer, _Counted):
                selections[index] = layer.select(next(unused))
            else:
                others += itertools.islice(unused, len(layer.noises))
        return forward.run(narrow(steps, selections), self.as_input(x), others)

    def _counted(self, x: forward.Shaped) -> list[Step]:
        """Shapes are static, so dropout before a wide dense layer keeps a fixed number of units."""
        steps = self.steps
        shapes = forward.shapes(steps, jax.eval_shape(self.as_input, x))
        for index, (layer, following) in enumerate(itertools.pairwise(self.net.layers)):
            if not (isinstance(layer, Dropout) and is_gatherable(layer, following, shapes[index])):
                continue
            units = shapes[index][-1]
            if min(units, shapes[index + 2][-1]) >= WIDE:
                count = max(round(units * (1 - float(layer.rate))), 1)
                steps[index] = Step(_Counted(count, float(layer.mean(None)) * units / count), None)
        return steps


@dataclass(frozen=True)
class _Counted(Noise):
    """Its draw gives each unit a slot, and the units in the first `count` slots are kept."""

    count: int
    scale: float

    def sample(self, key: PRNGKeyArray, weights: Weights, shape: Shape) -> Array:
        return permutation(key, shape[-1])

    def select(self, slots: Int[Array, " units"]) -> Selection:
        units = jnp.zeros(self.count, int).at[slots].set(jnp.arange(len(slots)), mode="drop")
        return Selection(lambda a, axis: _take(a, units, slots, axis), jnp.full(1, self.scale))


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _take(array: Array, units: Array, slots: Array, axis: int) -> Array:
    return jnp.take(array, units, axis, mode="clip")


def _spread(axis: int, slots: Array, slope: Array) -> tuple[Array, None, None]:
    """The gradient is a gather too. XLA fuses that into the update, and cannot fuse a scatter."""
    return jnp.take(slope, slots, axis, mode="fill", fill_value=0), None, None


_take.defvjp(lambda array, units, slots, axis: (_take(array, units, slots, axis), slots), _spread)
