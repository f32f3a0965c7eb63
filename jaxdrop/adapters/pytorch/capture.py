"""Recording a PyTorch model, with its dropout on or off, by `torch.export`."""

import contextlib
import copy
import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.utils._pytree import tree_map_only

from jaxdrop.adapters import calls
from jaxdrop.adapters.flags import flag_values, set_arguments

# In training mode these layers would update their statistics.
_STAY_OFF = (_NormBase, _SpectralNorm)

_KEPT_WHOLE = (
    # These are faster or simpler whole than in the parts that PyTorch would break them into.
    torch.ops.aten.adaptive_avg_pool1d.default,
    torch.ops.aten.adaptive_avg_pool2d.default,
    torch.ops.aten.adaptive_avg_pool3d.default,
    torch.ops.aten.linear.default,
    torch.ops.aten.scaled_dot_product_attention.default,
    # This would become a plain copy, through which gradients pass.
    torch.ops.aten.detach.default,
    # The parts of a recurrent layer would lack its dropout.
    torch.ops.aten.gru.input,
    torch.ops.aten.lstm.input,
    torch.ops.aten.rnn_relu.input,
    torch.ops.aten.rnn_tanh.input,
)


class Graph(NamedTuple):
    """A model as operations on tensors, none of which works in place."""

    program: torch.export.ExportedProgram
    weight_names: dict[str, str]  # The program's name for each weight, and then the model's.


def without_weights(model: nn.Module) -> nn.Module:
    """Copy a model to the CPU. Each weight keeps its shape, but takes the memory of one number."""
    stand_ins: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError("adapt cannot switch dropout in TorchScript: pass the plain module")
        for value in vars(module).values():
            if isinstance(value, torch.Tensor):
                stand_ins[id(value)] = value.detach().to("cpu", copy=True)
    for buffer in model.buffers():
        stand_ins[id(buffer)] = buffer.detach().to("cpu", copy=True)
    for weight in model.parameters():
        zeros = torch.zeros((), dtype=weight.dtype, device="cpu").expand(weight.shape)
        stand_ins[id(weight)] = nn.Parameter(zeros, requires_grad=False)
    return copy.deepcopy(model, stand_ins)


def capture(
    request: calls.Request,
    structure: jax.tree_util.PyTreeDef,
    types: tuple[jax.ShapeDtypeStruct, ...],
    noisy: bool,
) -> Graph:
    """Record the model for inputs of this structure and these types."""
    caller = _Caller(request._replace(model=without_weights(request.model)), structure, noisy)
    floats = (weight.dtype for weight in caller.parameters() if weight.is_floating_point())
    float_type = next(floats, torch.float32)
    examples = tuple(_example(each, float_type) for each in types)
    decompositions = torch.export.default_decompositions()
    for operation in _KEPT_WHOLE:
        if operation in decompositions:
            del decompositions[operation]
    # With gradients on, the model's own `no_grad` blocks can be told from the rest.
    with torch.enable_grad(), warnings.catch_warnings():
        # The exporter warns of its own internals, about which a user can do nothing.
        warnings.filterwarnings("ignore", module=r"torch\.|copyreg|contextlib")
        try:
            program = torch.export.export(caller, examples, strict=False)
        except torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode as error:
            raise NotImplementedError(
                f"{type(request.model).__name__} branches on the values in a tensor, which JAX "
                "cannot follow; the error above shows where. Write the branch with torch.where, "
                "or turn it off (for LayerDrop, set layerdrop=0)"
            ) from error
        return Graph(program.run_decompositions(decompositions), _weight_names(caller.model))


class _Caller(nn.Module):
    """Calls a model in the chosen mode with flat inputs, and returns its chosen output."""

    def __init__(
        self, request: calls.Request, structure: jax.tree_util.PyTreeDef, noisy: bool
    ) -> None:
        super().__init__()
        self.model, self.structure, self.noisy = request.model, structure, noisy
        self.output, self.arguments = request.output, request.arguments
        # A model's own `train` method may do more than set the flags, or may leave some unset.
        self.model.train(noisy)
        for module in self.model.modules():
            module.training = noisy and not isinstance(module, _STAY_OFF)
            if getattr(module, "layerdrop", None) == 0:
                module.layerdrop = _Never()

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        forward = self.model.forward
        args, kwargs = calls.as_arguments(forward, self.structure.unflatten(tensors))
        kwargs = calls.accepted(forward, {"use_cache": False}) | kwargs | self.arguments
        args, kwargs = set_arguments(forward, args, kwargs, flag_values(self.noisy))
        with _FunctionalFlags(self.noisy), _Detaching(), _no_other_generators():
            return calls.choose_output(self.model(*args, **kwargs), self.output)


class _Never:
    """A LayerDrop rate of zero, for which `torch.rand([]) < rate` needs no values."""

    def __gt__(self, draw: object) -> bool:
        return False

    def __lt__(self, draw: object) -> bool:
        return isinstance(draw, torch.Tensor)


class _FunctionalFlags(torch.overrides.TorchFunctionMode):
    """Overrules the `training` flag of functional calls, and refuses those that cannot work."""

    _DROPOUTS = (
        functional.dropout,
        functional.dropout1d,
        functional.dropout2d,
        functional.dropout3d,
        functional.alpha_dropout,
        functional.feature_alpha_dropout,
    )

    def __init__(self, noisy: bool) -> None:
        super().__init__()
        self.noisy = noisy

    def __torch_function__(
        self, function: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in self._DROPOUTS:
            args, kwargs = set_arguments(function, args, kwargs, {"training": self.noisy})
        elif function is functional.batch_norm:
            if args[1] is None:
                raise NotImplementedError(
                    "batch normalisation without stored statistics (track_running_stats=False) "
                    "makes each row depend on the rest of its batch"
                )
            args, kwargs = set_arguments(function, args, kwargs, {"training": False})
        elif function is torch._pack_padded_sequence:
            raise NotImplementedError("packed sequences take their shape from a tensor's values")
        return function(*args, **kwargs)


class _Detaching(torch.overrides.TorchFunctionMode):
    """Writes `no_grad` and `.data` as `detach`, which is the only one that a graph can hold."""

    in_no_grad = False

    def __torch_function__(
        self, function: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        # An `autograd.Function` runs with gradients off too, but does not come through here.
        if function is torch._C._set_grad_enabled and args[0] != torch.is_grad_enabled():
            self.in_no_grad = not args[0]
        result = function(*args, **(kwargs or {}))
        if not self.in_no_grad:
            return result
        return tree_map_only(torch.Tensor, torch.Tensor.detach, result)


def _example(like: jax.ShapeDtypeStruct, float_type: torch.dtype) -> torch.Tensor:
    """Make an input of the type that PyTorch expects, which JAX may have narrowed."""
    if jnp.issubdtype(like.dtype, jnp.floating):
        dtype = float_type
    else:
        dtype = torch.int64 if like.dtype == jnp.int32 else getattr(torch, like.dtype.name)
    return torch.zeros(like.shape, dtype=dtype, device="cpu")


def _weight_names(model: nn.Module) -> dict[str, str]:
    """A tied weight has several names, and `params` holds it under the first."""
    first: dict[int, str] = {}
    named = [
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    ]
    return {f"model.{name}": first.setdefault(id(tensor), name) for name, tensor in named}


@contextlib.contextmanager
def _no_other_generators() -> Iterator[None]:
    """Refuse draws from Python and NumPy, which would be recorded as constants."""
    before = random.getstate(), np.random.get_state()
    yield
    if pickle.dumps((random.getstate(), np.random.get_state())) != pickle.dumps(before):
        random.setstate(before[0])
        np.random.set_state(before[1])
        raise NotImplementedError(
            "the model draws from `random` or `numpy.random`, so all members would share the "
            "draw. Use torch.rand, or turn that noise off"
        )
