"""What tells one run from another: digests of its settings, its data and its code.

The digest of the code is exact, but it changes when a library is upgraded. The code is then known
by what it returns in a trial.
"""

import functools
import hashlib
import operator
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxdrop.keys import plain_key
from jaxdrop.models.model import NetModel
from jaxdrop.runner import streams
from jaxdrop.runner.compiling import compiled
from jaxdrop.runner.programs import Program, split_arrays
from jaxdrop.runner.streams import Batches
from jaxdrop.training.loop import Settings
from jaxdrop.training.step import Batch, Recipe, TrainState, mean_loss, update

Data = Batch | Batches | None
Identity = dict[str, PyTree]

_PROBED_ROWS, _TRIAL_UPDATES = 16, 32


def identify(
    settings: Settings, options: tuple[bool, ...], start: TrainState, data: Data, validation: Data
) -> Identity:
    """Return what a checkpoint stores to know its run by."""
    recipe, first = settings.recipe, streams.first_batch(data)
    if isinstance(data, Batches):  # A loader's first rows can differ from run to run.
        probed = spread = jax.tree.map(lambda a: np.ones((1, *a.shape[1:]), a.dtype), first)
    else:
        rows, arrays = streams.count_rows(data), jax.tree.map(np.asarray, data)
        probed = streams.take_rows(arrays, slice(_PROBED_ROWS))
        spread = streams.take_rows(arrays, np.linspace(0, rows - 1, settings.batch_size, dtype=int))
    probe, trial = compiled(_try_out, settings._replace(mesh=None), start, probed, spread)()
    step = Program.trace(_one_update, recipe, settings.key, start, streams.with_rows(spread, 2))
    programs = [step]
    if validation is not None:  # Validation runs the mean net, which a function writes apart.
        programs.append(Program.trace(_mean_net_loss, settings, start.params, probed))
        alone = settings._replace(mesh=None)
        trial = jnp.append(trial, compiled(_mean_net_loss, alone, start.params, spread)())
    texts = [program.code.digest for program in programs]
    values = split_arrays(([program.constants for program in programs], recipe))[1]
    return {
        "digest": _digest_inputs(settings, options, start, data, validation),
        "probe": np.asarray(probe),
        "trial": np.asarray(trial),
        "code": _digest([*texts, *values]) if all(texts) else None,
        "versions": _versions(),
    }


def is_same_run(saved: Identity, ours: Identity) -> bool:
    """Compare two identities. One that was stored by version 0.1.0 has no trial and no code."""
    if saved.get("digest") != ours["digest"] or not _close(saved["probe"], ours["probe"], 1e-3):
        return False
    if "code" not in saved:
        return True
    shared = saved["versions"].keys() & ours["versions"].keys()
    if saved["code"] and all(saved["versions"][name] == ours["versions"][name] for name in shared):
        return saved["code"] == ours["code"]
    return _close(saved["trial"], ours["trial"], 1e-4)


def is_loader(data: Data) -> TypeGuard[Batches]:
    """Return whether the rows can be known only by reading them, as training does."""
    return isinstance(data, Batches) and not isinstance(data.source, list)


def _digest_inputs(
    settings: Settings, options: tuple[bool, ...], start: TrainState, *data: Data
) -> str:
    """Stored checkpoints hold this digest, so what goes into it must not change."""
    model, recipe = settings.model, settings.recipe
    specs = [*(model.net.layers if isinstance(model, NetModel) else ()), model.head]
    fields = [(type(spec).__name__, vars(spec)) for spec in specs]
    fields[-1] = fields[-1][0], {name: v for name, v in fields[-1][1].items() if name != "axis"}
    numbers = recipe.l1, recipe.l2, recipe.max_norm, settings.patience, settings.batch_size

    def parts() -> Iterator[PyTree]:
        yield fields, numbers, options, plain_key(settings.key), start.params, start.epoch
        for each in data:
            if each is None:
                yield None
            elif is_loader(each):
                shapes = [(1, *shape) for shape in streams.row_shapes(each.first)]
                yield (
                    operator.length_hint(each.source),
                    shapes if isinstance(model, NetModel) else (),
                )
            else:
                batches = each if isinstance(each, Batches) else [each]
                yield from map(jax.tree.leaves, streams.chunks(batches, 4096))

    return _digest(parts())


def _digest(trees: Iterable[PyTree]) -> str:
    digest = hashlib.sha256()
    for tree in trees:
        for leaf in jax.tree.leaves(tree, is_leaf=lambda leaf: leaf is None):
            if jnp.issubdtype(getattr(leaf, "dtype", bool), jax.dtypes.prng_key):
                leaf = jax.random.key_data(leaf)
            array = np.ascontiguousarray("" if leaf is None else leaf)
            if array.dtype != object:  # Functions and other objects are part of the code.
                digest.update(array.view(np.uint8).data)
    return digest.hexdigest()


def _one_update(recipe: Recipe, key: PRNGKeyArray, state: TrainState, batch: Batch) -> PyTree:
    key = plain_key(key)
    return update(recipe, state, batch, lambda model: model.training_masks(key, 0, batch.x))


def _mean_net_loss(settings: Settings, params: PyTree, batch: Batch) -> Array:
    model = settings.model.with_params(params)
    return mean_loss(model.head, settings.recipe.loss, model.outputs(batch.x), batch)


def _try_out(
    settings: Settings, start: TrainState, probed: Batch, spread: Batch
) -> tuple[Array, Array]:
    """Return a short and a long list of what the loss and the optimiser give for made-up inputs."""
    model, recipe = settings.model, settings.recipe
    masks = None if isinstance(model, NetModel) else plain_key(settings.key)

    def loss(params: PyTree) -> Array:
        outputs = model.with_params(params).outputs(probed.x, masks)
        return mean_loss(model.head, recipe.loss, outputs, probed)

    def one_step(state: PyTree, step: Array) -> tuple[PyTree, Array]:
        # After three plain steps, the counts leap ahead and the gradients take many sizes.
        late, scale = step >= 3, jnp.where(step >= 3, 10.0 ** (step % 9 - 5), 1)
        count = jnp.int32(1.6 ** (step * 1.0))
        is_count = lambda a: a.shape == () and a.dtype == jnp.int32  # noqa: E731
        state = jax.tree.map(lambda a: jnp.where(late, count, a) if is_count(a) else a, state)
        grads = jax.tree.map(lambda w: (scale * jnp.cos(w + step)).astype(w.dtype), start.params)
        updates, state = recipe.optimizer(grads, state, start.params, value.astype(float), loss)
        return state, jnp.array([jnp.abs(leaf).sum() for leaf in jax.tree.leaves(updates)]).sum()

    value = loss(start.params)
    sizes = jax.lax.scan(one_step, start.optimizer_state, jnp.arange(_TRIAL_UPDATES))[1]
    under_masks = _one_update(recipe, settings.key, start, spread)[1]
    return jnp.append(sizes[:3], value), jnp.append(sizes, under_masks)


def _close(saved: np.ndarray, ours: np.ndarray, tolerance: float) -> bool:
    return np.allclose(saved, ours, rtol=tolerance, atol=0, equal_nan=True)


def _versions() -> dict[str, str]:
    """Return what the text of a lowered program may depend on."""
    modules = {name: module for name, module in list(sys.modules.items()) if "." not in name}
    found = {
        name: getattr(module, "__dict__", {}).get("__version__") for name, module in modules.items()
    }
    versions = {name: str(version) for name, version in found.items() if isinstance(version, str)}
    return versions | {
        "jaxdrop": _digest_source(),
        "backend": jax.default_backend(),
        "precision": str(jax.config.values["jax_default_matmul_precision"]),
    }


@functools.cache
def _digest_source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
