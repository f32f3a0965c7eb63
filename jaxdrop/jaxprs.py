"""Facts about a function that are proved from its jaxpr, the list of operations that JAX traces."""

import enum
from collections.abc import Callable, Hashable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxdrop.checks import Shape

_WITH_GRADIENT_RULES = {"custom_jvp_call", "custom_vjp_call"}
_CALLS = {"jit", "closed_call", "checkpoint", "remat2", *_WITH_GRADIENT_RULES}
_ELEMENTWISE_NAMES = """
    abs add and atan ceil clamp convert_element_type copy cos cosh div eq erf erfc exp exp2 expm1
    floor ge gt integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow rem
    round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh
"""
# These give no negative value unless they get one.
_SIGN_KEEPING_NAMES = """
    add broadcast_in_dim concatenate convert_element_type copy div dot_general max min mul name
    pad reduce_max reduce_sum reshape rev slice squeeze stack stop_gradient transpose
"""
_SQUASHING = ("softplus", "hard_sigmoid")
_ELEMENTWISE, _KEEP_SIGN = _CALLS | {*_ELEMENTWISE_NAMES.split()}, {*_SIGN_KEEPING_NAMES.split()}


def equations(jaxpr: Jaxpr | ClosedJaxpr) -> Iterator[JaxprEqn]:
    """Yield every operation, including those inside calls, loops and conditions."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in _inner_jaxprs(equation):
            yield from equations(inner)


def input_shape(equation: JaxprEqn) -> Shape:
    """Return the shape of an operation's first input."""
    return getattr(equation.invars[0].aval, "shape", ())


def structure(value: object) -> Hashable:
    """Return a jaxpr as nested tuples, which are equal only if the operations are the same."""
    if type(value) is tuple:
        return tuple(map(structure, value))
    if not isinstance(value, Jaxpr | ClosedJaxpr) or len(getattr(value, "consts", ())):
        return value  # So a jaxpr that holds arrays equals only itself.
    jaxpr = getattr(value, "jaxpr", value)
    numbers: dict[object, int] = {}

    def name(atom: Literal | Var) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def operation(equation: JaxprEqn) -> Hashable:
        options = equation.params
        if equation.primitive.name in _WITH_GRADIENT_RULES:  # Those rules are new on each trace.
            options = {"call_jaxpr": options["call_jaxpr"]}
        atoms = tuple(map(name, (*equation.invars, *equation.outvars)))
        return equation.primitive, structure(tuple(options.items())), repr(equation.ctx), atoms

    inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
    return inputs, tuple(map(operation, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))


def largest_array(jaxpr: ClosedJaxpr) -> int:
    """Return the number of values in the largest array that the function makes."""
    made = (variable.aval for equation in equations(jaxpr) for variable in equation.outvars)
    return max((getattr(array, "size", 1) for array in made), default=1)


def coarsest_epsilon(jaxpr: ClosedJaxpr) -> float:
    """Return the relative rounding error of the narrowest float that the function computes in."""
    made = [v.aval for equation in equations(jaxpr) for v in equation.outvars]
    arrays = [*(a for a in made if getattr(a, "size", 1) > 1), *jaxpr.out_avals]
    dtypes = {getattr(array, "dtype", bool) for array in arrays}
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return max(float(jnp.finfo(dtype).eps) for dtype in floats or [jnp.float32])


def is_elementwise(function: Callable[[jax.Array], jax.Array], units: int) -> bool:
    """Return whether `function` does the same to each value alone, however many units there are."""

    def operations(shape: Shape) -> list[object] | None:
        jaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(shape, jnp.float32))
        if [out.shape for out in jaxpr.out_avals] != [shape] or any(map(np.ndim, jaxpr.consts)):
            return None
        found: list[object] = []
        for equation in equations(jaxpr):
            name, inputs = equation.primitive.name, equation.invars
            spreads_a_number = name == "broadcast_in_dim" and not input_shape(equation)
            hides_arrays = any(getattr(inner, "consts", ()) for inner in _inner_jaxprs(equation))
            if hides_arrays or not (name in _ELEMENTWISE or spreads_a_number):
                return None
            numbers = [str(v.val) for v in inputs if isinstance(v, Literal)]
            found.append((name, numbers, equation.params.get("y")))
        return found

    # A function can read its input's shape, so the operations must be the same for another one.
    found = operations((2, units))
    return found is not None and found == operations((1, 1))


def combines_along(jaxpr: ClosedJaxpr, length: int) -> bool:
    """Return whether the function sums, sorts or searches along an axis of this prime length."""

    def axes(equation: JaxprEqn) -> Shape:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            return options["dimension_numbers"][0][0]
        if name == "sort" or name.startswith("cum"):
            return (options["dimension" if name == "sort" else "axis"],)
        return options.get("axes", ())

    sizes = (input_shape(e)[axis] for e in equations(jaxpr) for axis in axes(e))
    return any(size % length == 0 for size in sizes)


class _Sign(enum.IntEnum):
    UNKNOWN = 0
    NOT_NEGATIVE = 1
    EXPONENTIAL = 2


def ends_in_exponential(jaxpr: ClosedJaxpr) -> bool:
    """Return whether the result comes from a softmax, a sigmoid, softplus or exp."""
    return _signs(jaxpr, [_Sign.UNKNOWN] * len(jaxpr.in_avals)) == [_Sign.EXPONENTIAL]


def _signs(closed: Jaxpr | ClosedJaxpr, of_inputs: list[_Sign]) -> list[_Sign]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, of_inputs, strict=False))

    def sign(value: object) -> _Sign:
        if isinstance(value, Literal):
            return _Sign(int(np.all(np.asarray(value.val) >= 0)))
        return known.get(value, _Sign.UNKNOWN)

    for equation in jaxpr.eqns:
        name, signs = equation.primitive.name, list(map(sign, equation.invars))
        if name == "select_n":  # Its first input only chooses among the others.
            name, signs = "copy", signs[1:]
        if name in ("gather", "dynamic_slice"):  # Their other inputs only say where to read.
            name, signs = "copy", signs[:1]
        if name in ("exp", "logistic") or equation.params.get("name") in _SQUASHING:
            signs = [_Sign.EXPONENTIAL]
        elif name == "sub" and _is_one(equation.invars[0]):  # This is 1 - p.
            signs = [_Sign.EXPONENTIAL] if signs[1] == _Sign.EXPONENTIAL else []
        elif name in _CALLS:
            signs = _signs(_inner_jaxprs(equation)[0], signs)
        elif name in ("scan", "cond"):
            branches = [_signs(inner, []) for inner in _inner_jaxprs(equation)]
            signs = [min(each) for each in zip(*branches, strict=True)]
        else:
            signs = [max(signs)] if name in _KEEP_SIGN and all(signs) else []
        known.update(zip(equation.outvars, signs, strict=False))
    return list(map(sign, jaxpr.outvars))


def _is_one(value: object) -> bool:
    return isinstance(value, Literal) and bool(np.all(np.asarray(value.val) == 1))


def _inner_jaxprs(equation: JaxprEqn) -> list[Jaxpr | ClosedJaxpr]:
    values = (v for p in equation.params.values() for v in (p if type(p) is tuple else [p]))
    return [value for value in values if isinstance(value, Jaxpr | ClosedJaxpr)]
