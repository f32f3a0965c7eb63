"""The protocol that training and sampling work with, and the two kinds of model that meet it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, PRNGKeyArray, PyTree

from jaxdrop.checks import Scalar
from jaxdrop.cpu import materialize
from jaxdrop.heads import Head
from jaxdrop.nets import forward, nested
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net
from jaxdrop.nets.noise import Noise
from jaxdrop.runner.streams import count_rows, with_rows

Function = Callable[[PRNGKeyArray | None, PyTree, PyTree], Array]


class Model(Protocol):
    """A deterministic function of parameters, inputs and masks."""

    @property
    def params(self) -> PyTree: ...

    @property
    def head(self) -> Head: ...

    def outputs(self, x: PyTree, masks: PyTree | None = None) -> Array:
        """Return the outputs under these masks, or the mean net's for None."""

    def member_masks(self, key: PRNGKeyArray, x: PyTree) -> PyTree:
        """Draw the masks of one sub-network, which all rows share."""

    def training_masks(self, key: PRNGKeyArray, update: int | Array, x: PyTree) -> PyTree:
        """Draw fresh masks for each row, for the update of this number in the epoch."""

    def penalty(self, x: PyTree) -> Scalar:
        """Return what the noise adds to the summed loss of the whole training set."""

    def after_update(self, updated: PyTree) -> PyTree:
        """Return the parameters to go on training with, from those that the optimiser gave."""

    def with_params(self, params: PyTree) -> Self: ...


class NetModel(NamedTuple):
    """A net. Its masks are a list, with an array for each noise layer."""

    net: Net
    params: Params

    @property
    def head(self) -> Head:
        return self.net.head

    @property
    def noises(self) -> tuple[Noise, ...]:
        return tuple(noise for layer in self.net.layers for noise in layer.noises)

    @property
    def steps(self) -> list[forward.Step]:
        return self.net.steps(self.params)

    def as_input(self, x: Array) -> Array:
        """Return `x` as floats that are at least as wide as the weights."""
        x = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)
        weights = [a for a in jax.tree.leaves(self.params) if getattr(a, "ndim", 0) > 1]
        return x.astype(jnp.result_type(x, *weights))

    def sites(self, x: forward.Shaped) -> list[forward.Site]:
        return forward.find_sites(self.steps, jax.eval_shape(self.as_input, x))

    def outputs(self, x: Array, masks: forward.Masks | None = None) -> Array:
        return forward.run(self.steps, self.as_input(x), masks)

    def member_masks(self, key: PRNGKeyArray, x: forward.Shaped) -> forward.Masks:
        sites = self.sites(with_rows(x, 1))
        return materialize(forward.draw(jax.random.split(key, len(sites)), sites))

    def training_masks(
        self, key: PRNGKeyArray, update: int | Array, x: forward.Shaped
    ) -> forward.Masks:
        sites = self.sites(x)
        numbers = update * len(sites) + jnp.arange(len(sites))
        return materialize(
            forward.draw(jax.vmap(jax.random.fold_in, (None, 0))(key, numbers), sites)
        )

    @property
    def has_penalty(self) -> bool:
        return any(type(noise).penalty is not Noise.penalty for noise in self.noises)

    def penalty(self, x: Array) -> Scalar:
        sites = self.sites(x) if self.has_penalty else []
        return sum(noise.penalty(weights, shape) for noise, weights, shape in sites)

    def after_update(self, updated: Params) -> Params:
        return nested.after_update(self.net.layers, self.params, updated)

    def with_params(self, params: Params) -> Self:
        return self._replace(params=params)


class FunctionModel(NamedTuple):
    """A function `fn(key, params, row)`. It draws its own masks, so a key stands for them."""

    fn: Function
    params: PyTree
    head: Head

    def outputs(self, x: PyTree, masks: Key[Array, "*rows"] | None = None) -> Array:
        key_axis = 0 if masks is not None and masks.ndim else None
        outputs = jax.vmap(lambda key, row: self.on_row(key, row), (key_axis, 0))(masks, x)
        return outputs[:, None] if outputs.ndim == 1 else outputs

    def on_row(self, key: PRNGKeyArray | None, row: PyTree) -> Array:
        try:
            outputs = self.fn(key, self.params, row)
        except Exception as error:
            if key is None:
                error.add_note("fn(None, params, row) must give the mean net, with dropout off")
            raise
        if not isinstance(outputs, jax.Array):
            got = jax.tree.map(jnp.shape, outputs)
            raise ValueError(f"fn must return one array with its outputs last, got shape {got}")
        return outputs

    def member_masks(self, key: PRNGKeyArray, x: PyTree) -> PRNGKeyArray:
        return key

    def training_masks(self, key: PRNGKeyArray, update: int | Array, x: PyTree) -> Array:
        return jax.random.split(jax.random.fold_in(key, update), count_rows(x))

    def penalty(self, x: PyTree) -> Scalar:
        return 0.0

    def after_update(self, updated: PyTree) -> PyTree:
        return updated

    def with_params(self, params: PyTree) -> Self:
        return self._replace(params=params)
