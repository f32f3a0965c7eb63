"""The base of every description of a net: layers, heads and the net itself."""

from typing import Any, Self

import jax


def _is_static(value: Any) -> bool:
    if isinstance(value, int | float | str):  # the usual case, which every call meets many times
        return True
    leaves = jax.tree.leaves(value)
    return all(isinstance(leaf, int | float | str) or callable(leaf) for leaf in leaves)


class Spec:
    """A frozen dataclass that is a pytree: arrays in it are traced, Python values are static.

    So `Dropout(0.5)` is compiled for its rate, and `Dropout(jnp.array(0.5))` for any rate.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[Any], Any]:
        static = {name: value for name, value in vars(self).items() if _is_static(value)}
        traced = {name: value for name, value in vars(self).items() if name not in static}
        return list(traced.values()), (tuple(traced), tuple(static.items()))

    @classmethod
    def tree_unflatten(cls, layout: Any, children: Any) -> Self:
        traced, static = layout
        spec = object.__new__(cls)  # JAX passes placeholders, which must skip the checks
        vars(spec).update(static, **dict(zip(traced, children, strict=True)))
        return spec
