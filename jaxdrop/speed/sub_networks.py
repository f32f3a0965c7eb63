"""The fastest way to evaluate many sub-networks of a net on the same rows."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jaxdrop import cpu
from jaxdrop.checks import Scalar, Shape
from jaxdrop.heads.head import VETO
from jaxdrop.models.model import Model, NetModel
from jaxdrop.nets import forward, nested
from jaxdrop.nets.forward import Masks
from jaxdrop.nets.layers import Step
from jaxdrop.nets.net import Net
from jaxdrop.nets.noise import Dropout, Noise
from jaxdrop.runner.rows import CELLS
from jaxdrop.speed.kept_units import Selection, find_source, is_dense, is_gatherable, narrow

# These costs are in multiply-adds, as measured on a CPU.
_GATHER_WEIGHT, _GATHER_INPUT, _PER_MEMBER = 200, 30, 4e6
_SAFE_TO_SUBTRACT = 2.0**10  # Subtracting from larger sums would lose digits that a member needs.
_NARROW, _WIDE = 32, 256
_SMALL_PIECE, _LARGE_PIECE = 32, 520


class SubNetwork(NamedTuple):
    """A function that equals `lambda masks: model.outputs(x, masks)`.

    Attributes:
        outputs: The function.
        cells: The size of its largest array, or infinity if `vmap` would undo its gain.
    """

    outputs: Callable[[PyTree], Array]
    cells: float


def run_shared_layers(model: Model, x: PyTree) -> tuple[Model, PyTree]:
    """Run a net up to its first noise, and return the rest of it with its input."""
    if not isinstance(model, NetModel) or not model.noises:
        return model, x
    shared, steps = forward.split_at_noise(model.steps)
    layers, params = nested.unpair(steps)
    return NetModel(Net(layers, model.head), params), forward.run(shared, model.as_input(x))


def piece_sizes(model: Model, rows: int, width: int) -> tuple[int, ...]:
    """Return how many of these rows to sample together, when only some of them are wanted.

    Small pieces waste little on rows that are not wanted. A large one repays gathering weights.
    """
    small = min(rows, max(CELLS // 8 // width, 1), _SMALL_PIECE)
    is_wide = isinstance(model, NetModel) and _WIDE <= width <= CELLS // _LARGE_PIECE
    return (_LARGE_PIECE, small) if is_wide and rows >= _LARGE_PIECE else (small,)


def sub_network(model: Model, x: PyTree, cells: int) -> SubNetwork:
    """Do the work that all sub-networks share. `cells` is the size of the plain largest array."""
    if not isinstance(model, NetModel):
        return SubNetwork(functools.partial(model.outputs, x), cells)
    shared, steps = forward.split_at_noise(model.steps)
    x = forward.run(shared, model.as_input(x))
    shapes = forward.shapes(steps, x)
    sizes = list(map(math.prod, shapes))
    if multiplies_into_dense(steps, x.shape) and shapes[2][1] <= min(len(x) // 2, _NARROW):
        return SubNetwork(_mask_on_weights(steps, x), max(*sizes[2:], x.shape[1] * shapes[2][1]))
    if cpu.is_backend() and (capacities := choose_capacities(steps, shapes)):
        return SubNetwork(gather_kept_units(steps, x, capacities), math.inf)
    return SubNetwork(functools.partial(forward.run, steps, x), max(sizes))


def multiplies_into_dense(steps: Sequence[Step], shape: Shape) -> bool:
    """Return whether the steps start with a plain mask on vectors, and a dense layer."""
    if len(steps) < 2 or len(shape) != 2 or not is_dense(steps[1].layer):
        return False
    kind = type(steps[0].layer)
    return issubclass(kind, Noise) and (kind.multiply, kind.forward) == (
        Noise.multiply,
        Noise.forward,
    )


def outputs_by_mask(
    dense: Step, x: Float[Array, "rows units"], masks: Float[Array, "masks units"]
) -> Float[Array, "outputs rows masks"]:
    """Return a dense layer's outputs under all these masks, from one product."""
    contributions = dense.weights["w"].T[:, None, :] * _finite(x)
    bias = jnp.maximum(dense.weights["b"], VETO)
    bias = jnp.broadcast_to(bias[:, None, None], (*contributions.shape[:2], 1))
    # The bias joins as a unit that is always kept, which saves a pass over the result.
    terms = jax.lax.collapse(jnp.concatenate([contributions, bias], axis=-1), 0, 2)
    outputs = terms @ jnp.pad(masks.astype(x.dtype), ((0, 0), (0, 1)), constant_values=1).T
    return outputs.reshape(-1, len(x), len(masks))


def _mask_on_weights(steps: Sequence[Step], x: Array) -> Callable[[Masks], Array]:
    """Mask a narrow layer's weights in place of its inputs, so all members are one product."""
    (dense, weights), x = steps[1], _finite(x)

    def outputs(masks: Masks) -> Array:
        masked = {**weights, "w": weights["w"] * masks[0].reshape(-1, 1).astype(x.dtype)}
        return forward.run(steps[2:], dense(masked, x), masks[1:])

    return outputs


def _finite(x: Array) -> Array:
    """A dropped unit must contribute 0, but 0 * inf is NaN."""
    return jnp.clip(x, jnp.finfo(x.dtype).min, jnp.finfo(x.dtype).max)


def choose_capacities(steps: Sequence[Step], shapes: Sequence[Shape]) -> dict[int, int]:
    """Return how many units to gather for each dropout step, or nothing if that would not pay."""
    layers, rows, chosen, columns = [step.layer for step in steps], shapes[0][0], {}, {}
    for index, (layer, following) in enumerate(itertools.pairwise(layers)):
        if not is_gatherable(layer, following, shapes[index]):
            continue
        units, rate = shapes[index][-1], float(cast(Dropout, layer).rate)
        share = rate if index == 0 and _subtracts(rate) else 1 - rate
        spread = math.sqrt(units * rate * (1 - rate))
        capacity = 16 * math.ceil((units * share + 2.5 * spread + 1) / 16)
        source = find_source(steps, index, units)
        if capacity < units and (index == 0 or source is not None):
            chosen[index] = columns[source] = capacity

    plain, gathered = 0, _PER_MEMBER + rows * _GATHER_INPUT * chosen.get(0, 0)
    for index in (i for i, layer in enumerate(layers) if is_dense(layer)):
        inputs, outputs = shapes[index][-1], shapes[index + 1][-1]
        plain += rows * inputs * outputs
        size = chosen.get(index - 1, inputs) * columns.get(index, outputs)
        gathered += (rows + _GATHER_WEIGHT) * size
    return chosen if gathered < plain else {}


def gather_kept_units(
    steps: Sequence[Step], x: Array, capacities: dict[int, int]
) -> Callable[[Masks], Array]:
    """Gather up to `capacities[i]` units for dropout step i. A mask with more is not gathered."""
    mask_of = {index: forward.count_noise(steps[:index]) for index in capacities}
    dropouts = {index: cast(Dropout, steps[index].layer) for index in capacities}
    scales = {index: dropout.scale for index, dropout in dropouts.items()}
    by_unit, changed, safe = x.T, list(steps), jnp.bool(True)
    subtracts = 0 in capacities and _subtracts(dropouts[0].rate)
    if subtracts:
        # The sums with every unit kept act as a bias, and the dropped units are taken away.
        dense, weights = steps[1]
        sums = dense(weights, x * scales[0])
        changed[1], scales[0] = Step(dense, {**weights, "b": sums.T}), -scales[0]
        safe = jnp.abs(sums).max() < _SAFE_TO_SUBTRACT

    def gathered(wanted: dict[int, Array], masks: Masks) -> Array:
        selections = {
            index: _select(
                units, capacities[index], scales[index], find_source(steps, index, units.size)
            )
            for index, units in wanted.items()
        }
        narrowed, others = (
            narrow(changed, selections),
            [mask for i, mask in enumerate(masks) if i not in mask_of.values()],
        )
        if 0 not in selections:
            return forward.run(narrowed, x, others)
        # Units are cheap to gather when each one's values lie together.
        return forward.run(narrowed[1:], selections[0].take(by_unit, 0).T, others)

    def outputs(masks: Masks) -> Array:
        wanted = {i: (masks[m].ravel() != 0) ^ (subtracts and i == 0) for i, m in mask_of.items()}
        fits = safe
        for index, units in wanted.items():
            fits &= (units.sum() > 0) & (units.sum() <= capacities[index])
        return jax.lax.cond(
            fits, lambda: gathered(wanted, masks), lambda: forward.run(steps, x, masks)
        )

    return outputs


def _subtracts(first_rate: Scalar) -> bool:
    """All members share the first layer's input, so they can subtract its few dropped units."""
    return float(first_rate) < 0.4


def _select(
    wanted: Bool[Array, " units"], capacity: int, scale: Scalar, source: int | None
) -> Selection:
    """Spare slots repeat a wanted unit at scale 0, because the other units may be infinite."""
    slots = jnp.where(wanted, jnp.cumsum(wanted) - 1, capacity)
    units = jnp.full(capacity, wanted.argmax()).at[slots].set(jnp.arange(len(wanted)), mode="drop")
    scales = jnp.where(jnp.arange(capacity) < wanted.sum(), scale, 0.0)
    return Selection(lambda array, axis: jnp.take(array, units, axis, mode="clip"), scales, source)
