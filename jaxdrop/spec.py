"""The base of every description of a model: layers, heads and the net itself."""

from typing import Self

import jax

Layout = tuple[tuple[str, ...], tuple[tuple[str, object], ...]]


class Spec:
    """A frozen dataclass that is a pytree: arrays in it are traced, Python values are static.

    So `Dropout(0.5)` is compiled for its rate, and `Dropout(jnp.array(0.5))` for any rate.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[object], Layout]:
        static = {name: _copy(value) for name, value in vars(self).items() if _is_static(value)}
        traced = {name: value for name, value in vars(self).items() if name not in static}
        return list(traced.values()), (tuple(traced), tuple(static.items()))

    @classmethod
    def tree_unflatten(cls, layout: Layout, children: list[object]) -> Self:
        traced, static = layout
        spec = object.__new__(cls)  # JAX passes placeholders, which must skip the checks.
        vars(spec).update(static, **dict(zip(traced, children, strict=True)))
        return spec


def _is_static(value: object) -> bool:
    leaves = [value] if isinstance(value, int | float | str) else jax.tree.leaves(value)
    return all(isinstance(leaf, int | float | str) or callable(leaf) for leaf in leaves)


def _copy(value: object) -> object:
    """A list may be changed later, and a cache that holds it would then not see the change."""
    is_container = isinstance(value, tuple | list | dict | Spec)
    return jax.tree.map(lambda leaf: leaf, value) if is_container else value
