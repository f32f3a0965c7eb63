"""Sample in stages, and stop each row once its standard errors are small enough."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from jaxdrop.ensemble import errors
from jaxdrop.ensemble.blocks import Sampling, block_summarizer, with_errors
from jaxdrop.ensemble.members import split_evenly
from jaxdrop.ensemble.result import Blocks, Ensemble
from jaxdrop.ensemble.summary import Summary, merge, places_last, pool, rows_first
from jaxdrop.heads.targets import Targets, with_ndim
from jaxdrop.models.footprint import Footprint
from jaxdrop.models.model import Model
from jaxdrop.runner.devices import divide_members
from jaxdrop.runner.streams import count_rows, take_rows
from jaxdrop.speed.sub_networks import piece_sizes, run_shared_layers

# Ten members drop each unit equally often at any rate that is a multiple of 0.1.
FIRST_STAGE = 10


def plan_stages(most: int) -> Int[np.ndarray, "stages blocks"]:
    """Return the sizes of the blocks in each stage. A stage adds up to half as many members again.

    >>> plan_stages(100).sum(1).tolist()
    [10, 10, 10, 10, 20, 30, 10]
    """
    blocks, stages = min(most, FIRST_STAGE), [0]
    while (total := sum(stages)) < most:
        stages.append(min(blocks * max(total // (2 * blocks), 1), most - total))
    return np.array([split_evenly(members, blocks) for members in stages[1:]])


def sample_until(
    key: PRNGKeyArray,
    model: Model,
    footprint: Footprint,
    sampling: Sampling,
    stages: Int[Array, "stages blocks"],
    tolerance: Array,
    x: PyTree,
    targets: Targets | None,
    real: Bool[Array, " rows"],
) -> Ensemble:
    """Go through the stages, each for the rows that are still too unsure."""
    model, x = run_shared_layers(model, x)
    rows, head = count_rows(x), model.head
    shape = (rows, *footprint.shape)
    places, counts = head.places(shape), jnp.bool(True)
    if targets is not None and targets.where is not None:  # Padding keeps no row going.
        counts = jnp.moveaxis(head.arrange(targets.where, shape), 0, -1)

    @jax.jit  # Finding its shapes then costs no second trace.
    def sample_rows(stage: Array, chosen: Array) -> Summary:
        sizes = stages[stage]
        own = sampling._replace(sizes=sizes, largest=sizes.max())
        data = take_rows((x, targets), jnp.minimum(chosen, rows - 1))
        summarize = block_summarizer(jax.random.fold_in(key, stage), model, footprint, own, *data)
        blocks = divide_members(summarize, sampling.devices, -2, jnp.arange(len(sizes)), sizes)
        return rows_first(blocks, (len(chosen), *places[1:]))

    pieces = piece_sizes(model, rows, footprint.width)
    unseen = sampling.find_unseen(
        key, model, x, lambda: _probe(key, model, x, real, pieces[-1], places)
    )

    @jax.jit
    def conclude(blocks: Summary, sizes: Array) -> Ensemble:
        blocks = places_last(blocks, places)
        total = pool(blocks.as_groups(), sizes, axis=-2)
        return with_errors(head, total, blocks, sizes, places, unseen)

    def run_stage(state: tuple[Array, Array, Summary, Ensemble]) -> tuple:
        stage, active, blocks, ensemble = state
        added, used = stages[stage], stages.cumsum(0)[stage]
        new = _fill_rows(lambda chosen: sample_rows(stage, chosen), blocks, active, pieces)
        old, new = places_last((blocks, new), places)
        merged = rows_first(merge(old, used - added, new, added), places)
        blocks, ensemble = jax.tree.map(
            lambda a, b: jnp.where(with_ndim(active, a.ndim), a, b),
            (merged, conclude(merged, used)),
            (blocks, ensemble),
        )
        # A row that stops before it meets a rare flip is biased, by up to 0.37 / members. So
        # members must reach 0.5 / tolerance, less one stage, which spares a loose tolerance.
        too_few = head.has_labels & (used.sum() < 0.5 / tolerance - FIRST_STAGE)
        unsure = (counts & (ensemble.stderr > tolerance)).reshape(rows, -1).any(1)
        return stage + 1, active & (unsure | too_few), blocks, ensemble

    like = jax.eval_shape(sample_rows, jnp.int32(0), jnp.arange(pieces[-1]))
    blocks = jax.tree.map(lambda part: jnp.zeros((rows, *part.shape[1:]), part.dtype), like)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(conclude, blocks, stages[0]))
    _, _, blocks, ensemble = jax.lax.while_loop(
        lambda state: (state[0] < len(stages)) & state[1].any(),
        run_stage,
        (jnp.int32(0), real, blocks, nothing),
    )
    # A bad tolerance is NaN, and so must the results be.
    ensemble = jax.tree.map(lambda a: a if a.dtype.kind == "i" else a + 0 * tolerance, ensemble)
    return ensemble.replace(blocks=Blocks(blocks if sampling.keep_blocks else None))


def _fill_rows(
    compute: Callable[[Array], PyTree], whole: PyTree, wanted: Array, pieces: tuple[int, ...]
) -> PyTree:
    """Set the wanted rows of `whole` to `compute(their numbers)`, in pieces of these sizes."""
    # The queue is padded with a row that is out of bounds, where JAX drops all writes.
    queue = jnp.flatnonzero(wanted, size=len(wanted) + pieces[0], fill_value=len(wanted))
    done = jnp.zeros((), int)
    for size in pieces:

        def fill(number: Array, whole: PyTree, size: int = size, done: Array = done) -> PyTree:
            chosen = jax.lax.dynamic_slice_in_dim(queue, done + number * size, size)
            return jax.tree.map(lambda a, part: a.at[chosen].set(part), whole, compute(chosen))

        # A large piece is worth taking when it is half full. The smallest ones take what is left.
        spare = size - 1 if size == pieces[-1] else size // 2
        count = jnp.maximum(wanted.sum() - done + spare, 0) // size
        whole, done = jax.lax.fori_loop(0, count, fill, whole), done + count * size
    return whole


def _probe(
    key: PRNGKeyArray, model: Model, x: PyTree, real: Array, size: int, places: tuple[int, ...]
) -> Array:
    @jax.jit
    def probe(chosen: Array) -> Array:
        part = take_rows(x, jnp.minimum(chosen, len(real) - 1))
        return rows_first(errors.probe(key, model, part), (size, *places[1:]))

    like = jax.eval_shape(probe, jnp.arange(size))
    zeros = jnp.zeros((len(real), *like.shape[1:]), like.dtype)
    return places_last(_fill_rows(probe, zeros, real, (size,)), places)
