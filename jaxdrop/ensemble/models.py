"""One face for the two kinds of model that can be sampled: our nets and users' functions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdrop.checks import as_batch, as_rows
from jaxdrop.ensemble import kept
from jaxdrop.nets import forward
from jaxdrop.nets.heads import Head, Softmax, check_head
from jaxdrop.nets.net import Net, Params
from jaxdrop.rows import CELLS, even_chunk
from jaxdrop.xla import materialize

Evaluate = Callable[[PRNGKeyArray], Float[Array, "width members rows ..."]]

MAX_CHUNK = 2048  # rows: enough to pay for making a member's masks and weights


class Plan(NamedTuple):
    """How to evaluate members: `prepare` does the work they share on a chunk of rows."""

    prepare: Callable[[Any], Evaluate]
    chunk: int
    at_once: int  # how many members fit the memory budget together


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NetModel:
    net: Net
    params: Params

    @property
    def head(self) -> Head:
        return self.net.head

    def mean_outputs(self, x: Array) -> Array:
        return forward.run(self.net.steps(self.params), x)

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FunctionModel:
    """`fn(key, params, row)`. Arrays in `fn` and `params` are traced, and all else is static."""

    arrays: list[Any]
    others: tuple[Any, ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})
    head: Head

    def outputs(self, key: PRNGKeyArray | None, x: Any) -> Array:
        pairs = zip(self.arrays, self.others, strict=True)
        fn, params = self.structure.unflatten(b if a is None else a for a, b in pairs)
        outputs = jax.vmap(lambda row: fn(key, params, row))(x)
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

    def plan(self, x: Any, rows: int) -> Plan:
        many = 2**16  # with this many rows, the arrays that do not grow with them are negligible
        batch = jax.tree.map(lambda a: jax.ShapeDtypeStruct((many, *a.shape[1:]), a.dtype), x)
        traced, out = jax.make_jaxpr(self.outputs, return_shape=True)(jax.random.key(0), batch)
        width, size = math.ceil(_largest(traced.jaxpr) / many), out.size // many
        chunk = _chunk(rows, max(width, size), size)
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
        return NetModel(model, params), as_batch("x", x)
    if not callable(model):
        raise ValueError(f"model must be a Net or a function fn(key, params, row), got {model!r}")
    head = Softmax() if head is None else head
    check_head(head)
    leaves, structure = jax.tree.flatten((model, params))
    arrays = [a if isinstance(a, jax.Array | np.ndarray | np.generic) else None for a in leaves]
    others = tuple(leaf if a is None else None for a, leaf in zip(arrays, leaves, strict=True))
    return FunctionModel(arrays, others, structure, head), _as_row_tree(x)


def as_targets(model: Model, x: Any, y: Any) -> Array | None:
    if y is None:
        return None
    return model.head.targets("y", y, _output_shape.eval_shape(model, x).shape)


@jax.jit
def _output_shape(model: Model, x: Any) -> Array:
    return (
        model.mean_outputs(x)
        if isinstance(model, NetModel)
        else model.outputs(jax.random.key(0), x)
    )


def _as_row_tree(x: Any) -> Any:
    def is_array(node: Any) -> bool:  # a nested list of numbers is one array, not a tree
        return isinstance(node, list) and all(map(np.isscalar, jax.tree.leaves(node)))

    def check(path: Any, part: Any) -> Any:
        return as_rows(f"x{jax.tree_util.keystr(path)}", part)

    x = jax.tree.map_with_path(check, x, is_leaf=is_array)
    if len({len(part) for part in jax.tree.leaves(x)}) != 1:
        raise ValueError(f"x must hold arrays with equally many rows, got {jax.tree.map(len, x)}")
    return x


def _chunk(rows: int, width: int, outputs: int) -> int:
    return even_chunk(rows, min(MAX_CHUNK, CELLS // width, CELLS // (16 * outputs)))


def _works_alone(rows: int, cells: int) -> bool:
    """Whether one member keeps the processor busy, and repays the reading of the weights."""
    return cells >= CELLS // (32 if rows >= 256 else 8)


def _each(member: Callable[[Any], Array], inputs: Any, alone: bool) -> Array:
    """Evaluate members one after another or all together, and put the outputs' axis first."""
    outputs = jax.lax.map(member, inputs) if alone else jax.vmap(member)(inputs)
    outputs = outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
    return jnp.moveaxis(outputs, -1, 0)


def _largest(jaxpr: Any) -> int:
    """The number of values in the largest array that a traced function makes."""
    sizes = [1]
    for equation in jaxpr.eqns:
        sizes += [getattr(variable.aval, "size", 1) for variable in equation.outvars]
        inner = jax.tree.leaves(list(equation.params.values()))
        sizes += [_largest(part) for part in inner if hasattr(part, "eqns")]
    return max(sizes)
