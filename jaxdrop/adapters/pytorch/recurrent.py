"""PyTorch's recurrent layers in JAX.

PyTorch can break these layers into simpler operations, but it then loses their dropout.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdrop.adapters.pytorch.noise import dropout
from jaxdrop.adapters.pytorch.operations import linear

# A cell gets what the input and the last output add to its gates, and the state. Its output is
# the first part of the new state.
State = tuple[Array, ...]
Cell = Callable[[Array, Array, State], State]


def _lstm(from_input: Array, from_output: Array, state: State) -> State:
    write, keep, candidate, read = jnp.split(from_input + from_output, 4, -1)
    memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jax.nn.sigmoid(read) * jnp.tanh(memory), memory


def _gru(from_input: Array, from_output: Array, state: State) -> State:
    reset, keep, _ = jnp.split(jax.nn.sigmoid(from_input + from_output), 3, -1)
    candidate = jnp.tanh(jnp.split(from_input, 3, -1)[2] + reset * jnp.split(from_output, 3, -1)[2])
    return (keep * state[0] + (1 - keep) * candidate,)


def _sweep(
    cell: Cell, x: Array, state: State, weights: Sequence[Array], biased: bool, backwards: bool
) -> tuple[State, Array]:
    """Run one layer in one direction. An LSTM may have a projection as its last weight."""
    input_weight, output_weight, *others = weights
    input_bias, output_bias, *projection = others if biased else (None, None, *others)

    def step(state: State, from_input: Array) -> tuple[State, Array]:
        output, *rest = cell(from_input, linear(state[0], output_weight, output_bias), state)
        output = linear(output, weights[-1]) if projection else output
        return (output, *rest), output

    return jax.lax.scan(step, state, linear(x, input_weight, input_bias), reverse=backwards)


def _layers(
    cell: Cell,
    key: PRNGKeyArray,
    x: Array,
    initial: Array | list[Array],
    weights: Sequence[Array],
    biased: bool,
    layers: int,
    rate: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    """Run a stack of layers with dropout between them. Return the outputs and the last states."""
    parts = initial if isinstance(initial, list) else [initial]
    directions = (False, True) if bidirectional else (False,)
    each = len(weights) // (layers * len(directions))
    x, finals = x.swapaxes(0, 1) if batch_first else x, []
    for layer in range(layers):
        if layer > 0:
            x, _ = dropout(jax.random.fold_in(key, layer), x, rate, train)
        outputs = []
        for number, backwards in enumerate(directions, layer * len(directions)):
            state = tuple(part[number] for part in parts)
            own = weights[number * each : (number + 1) * each]
            final, output = _sweep(cell, x, state, own, biased, backwards)
            finals.append(final)
            outputs.append(output)
        x = jnp.concatenate(outputs, -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(jnp.stack, zip(*finals, strict=True))


OPERATIONS: dict[str, Callable] = {
    "gru": functools.partial(_layers, _gru),
    "lstm": functools.partial(_layers, _lstm),
    "rnn_relu": functools.partial(_layers, lambda a, b, state: (jax.nn.relu(a + b),)),
    "rnn_tanh": functools.partial(_layers, lambda a, b, state: (jnp.tanh(a + b),)),
}
