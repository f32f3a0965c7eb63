"""Replace some of the operations in a function, wherever in its jaxpr they are."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

#: A rule returns the jitted function that takes an operation's place, or None to leave it.
Rule = Callable[[JaxprEqn], Callable[..., Array] | None]

WIDE = 64  # In products of fewer units, saving arithmetic costs more than it gains.


def run_rewritten(rule: Rule, function: Callable[[], PyTree]) -> PyTree:
    """Return `function()`, computed with the operations that `rule` gives."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(_rewrite(rule, jaxpr))())


def wide_product(
    equation: JaxprEqn, dtype: DTypeLike, multiply: Callable[[str, Array, Array], Array]
) -> Callable[[Array, Array], Array] | None:
    """For a wide product in this dtype, return the same one by `multiply` of two matrices."""
    if equation.primitive.name != "dot_general":
        return None
    (left_axes, right_axes), (batch_axes, _) = equation.params["dimension_numbers"]
    types: list[Array] = [v.aval for v in (*equation.invars, *equation.outvars)]  # type: ignore[misc]
    terms = math.prod(types[0].shape[axis] for axis in left_axes)
    is_wide = terms >= WIDE and max(types[0].size, types[1].size) >= WIDE * terms
    if batch_axes or not is_wide or any(each.dtype != dtype for each in types):
        return None

    def product(left: Array, right: Array) -> Array:
        left = jnp.moveaxis(left, left_axes, range(-len(left_axes), 0)).reshape(-1, terms)
        if tuple(right_axes) == (right.ndim - 1,):  # Weights in PyTorch's layout need no copy.
            result = multiply("ri,oi->ro", left, right.reshape(-1, terms))
        else:
            right = jnp.moveaxis(right, right_axes, range(len(right_axes)))
            result = multiply("ri,io->ro", left, right.reshape(terms, -1))
        return result.reshape(types[2].shape).astype(dtype)

    return jax.jit(product)


def _rewrite(rule: Rule, value: PyTree) -> PyTree:
    """Rewrite a jaxpr, or those in the options of an operation."""
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[_rewrite_equation(rule, equation) for equation in value.eqns])
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(rule, value.jaxpr))
    return tuple(_rewrite(rule, part) for part in value) if type(value) is tuple else value


def _rewrite_equation(rule: Rule, equation: JaxprEqn) -> JaxprEqn:
    jitted = rule(equation)
    if jitted is None:
        return equation.replace(params={k: _rewrite(rule, v) for k, v in equation.params.items()})
    with equation.ctx.manager:
        (call,) = jax.make_jaxpr(jitted)(*(variable.aval for variable in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
