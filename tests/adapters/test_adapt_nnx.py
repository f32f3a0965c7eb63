"""Flax NNX models behave as they do when they are called."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import (
    DRAWS,
    KEY,
    assert_masks_differ,
    assert_mean_net,
    assert_members,
    assert_only_weights,
    assert_trainable,
    normal,
)

import jaxdrop as jd

try:
    from flax import nnx
except (ImportError, AttributeError) as error:
    pytest.skip(f"NNX does not import on JAX {jax.__version__}: {error}", allow_module_level=True)

slow = pytest.mark.slow


def own_loop(model, call):
    """Call a copy of the model again and again, so that its own counters advance."""
    graph, state = nnx.split(model)

    def step(state, _):
        copy = nnx.merge(graph, state, copy=True)
        outputs = call(copy)
        return nnx.state(copy), outputs

    return jax.lax.scan(step, state, length=DRAWS)[1]


class Normalised(nnx.Module):
    def __init__(self, rngs):
        self.first, self.last = nnx.Linear(4, 6, rngs=rngs), nnx.Linear(6, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
        self.norm.mean[...], self.norm.var[...] = normal(6), 1 + normal(6) ** 2

    def __call__(self, x, train, stored=False):
        h = self.norm(self.first(x), use_running_average=stored or not train)
        return self.last(self.dropout(nnx.tanh(h), deterministic=not train))


def test_one_flag_turns_dropout_on_and_keeps_the_stored_statistics():
    x, model = normal(3, 4), Normalised(nnx.Rngs(0))
    evaluation, members = model(x, False), own_loop(model, lambda copy: copy(x, True, True))
    fn, params = jd.adapt(model)
    model.norm.mean[...], model.last.bias[...], model.dropout.rate = jnp.ones(6), jnp.ones(3), 0.9
    assert_mean_net(fn, params, x, evaluation)
    assert_members(fn, params, x, members)
    assert_only_weights(params, 30 + 12 + 21)
    assert_trainable(fn, params, x[0])
    assert type(model.dropout) is nnx.Dropout
    assert model.dropout.rngs.count[...] == 0
    assert not model.norm.use_running_average


def mlp(rngs):
    layers = nnx.Linear(4, 8, rngs=rngs), nnx.relu, nnx.Dropout(0.5, rngs=rngs)
    return nnx.Sequential(*layers, nnx.Linear(8, 3, rngs=rngs))


def attention(rngs):
    return nnx.MultiHeadAttention(2, 4, dropout_rate=0.3, decode=False, rngs=rngs)


class Stack(nnx.Module):
    def __init__(self, rngs, layer=None):
        def block(rngs):
            return nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.2, rngs=rngs))

        self.blocks = nnx.split_rngs(splits=3)(nnx.vmap(layer or block))(rngs)

    def __call__(self, x):
        return nnx.scan(lambda x, block: block(x), out_axes=nnx.Carry)(x, self.blocks)


@slow
@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("build", [mlp, attention, Stack])
def test_a_model_samples_as_in_training_mode(build, mode):
    x, model = normal(2, 3, 4), build(nnx.Rngs(0))
    getattr(model, mode)()
    fn, params = jd.adapt(model)
    model.eval()
    assert_mean_net(fn, params, x, model(x))
    model.train()
    assert_members(fn, params, x, own_loop(model, lambda copy: copy(x)))


class GivenKeys(nnx.Module):
    def __init__(self):
        self.dropout = nnx.Dropout(0.5)

    def __call__(self, x, rngs):
        return self.dropout(self.dropout(x, rngs=rngs), rngs=rngs)


@slow
def test_each_layer_has_its_own_mask():
    stack = Stack(nnx.Rngs(0), lambda rngs: nnx.Dropout(0.5, rngs=rngs))
    twins = nnx.Sequential(*(nnx.Dropout(0.5, rngs=nnx.Rngs(0)) for _ in range(2)))
    assert_masks_differ(*jd.adapt(stack), layers=3)
    assert_masks_differ(*jd.adapt(twins), layers=2)
    assert_masks_differ(*jd.adapt(GivenKeys()), layers=2)


@slow
def test_the_geometric_mean_of_a_last_layer_is_the_mean_net():
    x, model = normal(5, 4), mlp(nnx.Rngs(0))
    ensemble = jd.sample_ensemble(KEY, *jd.adapt(model), x)
    model.eval()
    np.testing.assert_allclose(ensemble.geometric, jax.nn.softmax(model(x)), atol=0.01)


def test_a_model_without_dropout_has_a_mean_net_and_no_ensemble():
    x, model = normal(2, 4), nnx.Linear(4, 3, rngs=nnx.Rngs(0))
    assert_mean_net(*jd.adapt(model), x, model(x))
    with pytest.raises(ValueError, match="no noise was found"):
        jd.sample_ensemble(KEY, *jd.adapt(model), x)
