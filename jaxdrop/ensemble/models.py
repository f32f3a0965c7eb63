"""One face for the two kinds of model that can be sampled: our nets and users' functions."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdrop.checks import as_batch, as_rows
from jaxdrop.engine.costs import FULL_CHUNK, PER_VALUE, Cost, Footprint, footprint
from jaxdrop.engine.rows import CELLS, count_cells, even_chunk
from jaxdrop.engine.streams import as_stream, is_batched, known_rows, like
from jaxdrop.engine.xla import materialize
from jaxdrop.ensemble import kept
from jaxdrop.ensemble.summary import outputs_first
from jaxdrop.nets import forward
from jaxdrop.nets.heads import Gaussian, Head, Softmax, check_head
from jaxdrop.nets.net import Net, Params

Evaluate = Callable[[PRNGKeyArray], Float[Array, "width members rows ..."]]


class Plan(NamedTuple):
    """How to evaluate members: `prepare` does the work they share on a chunk of rows."""

    prepare: Callable[[Any], Evaluate]
    chunk: int
    at_once: int  # how many members fit the memory budget together


class NetModel(NamedTuple):
    net: Net
    params: Params

    @property
    def head(self) -> Head:
        return self.net.head

    def mean_outputs(self, x: Array) -> Array:
        return forward.mean_outputs(x, *self)

    def footprint(self, x: Any) -> Footprint:
        return footprint(forward.mean_outputs, x, *self)

    def plan(self, x: Array, rows: int) -> Plan:
        shared, noisy = forward.split_at_noise(self.net.steps(self.params))
        shapes = forward.shapes([*shared, *noisy], x[:1])
        chunk = _chunk(rows, max(map(math.prod, shapes[1:])), math.prod(shapes[-1]))
        noisy_shapes = shapes[len(shared) :]
        if kept.masks_weights(noisy, noisy_shapes, chunk):
            method, alone = kept.on_weights, False
            inputs, _, *later = map(math.prod, noisy_shapes)
            cells = max(chunk * max(later), inputs * later[0])
        else:
            capacities = kept.capacities(noisy, noisy_shapes, chunk)
            method, alone = functools.partial(kept.prepare, capacities=capacities), bool(capacities)
            cells = chunk * max(map(math.prod, noisy_shapes))
        alone = alone or _works_alone(chunk, cells)

        def prepare(x: Array) -> Evaluate:
            h = forward.run(shared, x)
            evaluate = method(noisy, h)

            def members(keys: PRNGKeyArray) -> Array:
                masks = materialize(jax.vmap(lambda key: forward.draw(key, noisy, h[:1]))(keys))
                return _each(lambda pair: evaluate(pair[1]), (keys, masks), alone)

            return members

        return Plan(
            prepare, chunk, CELLS // (4 * chunk * math.prod(shapes[-1]) if alone else cells)
        )


class FunctionModel(NamedTuple):
    fn: Callable[..., Array]
    params: Any
    head: Head

    def outputs(self, key: PRNGKeyArray | None, x: Any) -> Array:
        outputs = jax.vmap(lambda row: self.fn(key, self.params, row))(x)
        if isinstance(self.head, Gaussian) and getattr(outputs, "ndim", 0) == 1:
            return outputs[:, None]  # a single target
        if not isinstance(outputs, jax.Array) or outputs.ndim < 2:
            got = jax.tree.map(lambda part: part.shape[1:], outputs)
            raise ValueError(f"fn must return one array with its outputs last, got shape {got}")
        return outputs

    def mean_outputs(self, x: Any) -> Array:
        try:
            return self.outputs(None, x)
        except Exception as error:
            error.add_note("compare calls fn(None, params, row) for the mean net: dropout off")
            raise

    def check_noise(self, x: Any) -> None:
        # vmap refuses out_axes=None exactly when the output depends on the mapped argument.
        over_keys = jax.vmap(self.outputs, in_axes=(0, None), out_axes=None)
        try:
            jax.eval_shape(lambda x: over_keys(jax.random.split(jax.random.key(0)), x), x)
        except ValueError:
            return
        raise ValueError(
            "no noise was found: fn's output does not depend on its key. Turn dropout on, "
            "and pass the key to the model"
        )

    def footprint(self, x: Any) -> Footprint:
        return footprint(_some_member, x, self)

    def plan(self, x: Any, rows: int) -> Plan:
        shape, width, _ = self.footprint(x)
        size = math.prod(shape)
        chunk = _chunk(rows, width, size)
        alone = _works_alone(chunk, chunk * width)
        self.check_noise(x)

        def prepare(x: Any) -> Evaluate:
            return lambda keys: _each(lambda key: self.outputs(key, x), keys, alone)

        return Plan(prepare, chunk, CELLS // (chunk * (4 * size if alone else width)))


Model = NetModel | FunctionModel


def as_model(model: Any, params: Any, x: Any, head: Head | None) -> tuple[Model, Any]:
    """Wrap a net or a function, and check its inputs."""
    if isinstance(model, Net):
        if head is not None and head != model.head:
            raise ValueError(f"head is {head}, but the net has its own, {model.head}")
        return NetModel(model, params), as_stream("x", x, as_batch)
    if not callable(model):
        raise ValueError(f"model must be a Net or a function fn(key, params, row), got {model!r}")
    head = Softmax() if head is None else head
    check_head(head)
    if isinstance(x, list) and is_batched(x):
        raise ValueError(
            "x is a list of arrays, which could be rows or batches; pass np.stack(x) or iter(x)"
        )
    return FunctionModel(model, params, head), as_stream("x", x, _as_row_tree)


def as_targets(model: Model, x: Any, y: Any) -> Array | None:
    if y is None:
        return None
    rows = known_rows(x) or len(as_rows("y", y))
    return model.head.targets("y", y, (rows, *model.footprint(x).shape))


def cost(model: Model, x: Any, members: float, copies: int = 4) -> Cost:
    """Of evaluating so many members, and of holding so many `copies` of the outputs."""
    shape, _, work = model.footprint(x)
    outputs = math.prod(shape)
    cells = max(count_cells(like(x)), copies * outputs, CELLS // FULL_CHUNK)
    return Cost(members * (work + 5 * PER_VALUE * outputs), cells)


def _some_member(x: Any, model: FunctionModel) -> Array:
    return model.outputs(jax.random.key(0), x)


def _as_row_tree(name: str, x: Any) -> Any:
    def is_array(node: Any) -> bool:  # a list of rows is one array, not a tree
        return isinstance(node, list)

    def check(path: Any, part: Any) -> Any:
        return as_rows(f"{name}{jax.tree_util.keystr(path)}", part)

    x = jax.tree.map_with_path(check, x, is_leaf=is_array)
    if len({len(part) for part in jax.tree.leaves(x)}) != 1:
        raise ValueError(
            f"{name} must hold arrays with equally many rows, got {jax.tree.map(len, x)}"
        )
    return x


def _chunk(rows: int, width: int, outputs: int) -> int:
    return even_chunk(rows, min(FULL_CHUNK, CELLS // width, CELLS // (16 * outputs)))


def _works_alone(rows: int, cells: int) -> bool:
    """Whether one member keeps the processor busy, and repays the reading of the weights."""
    return cells >= CELLS // (32 if rows >= 256 else 8)


def _each(member: Callable[[Any], Array], inputs: Any, alone: bool) -> Array:
    """Evaluate members one after another or all together, and put the outputs' axis first."""
    return outputs_first(jax.lax.map(member, inputs) if alone else jax.vmap(member)(inputs))
