"""Equinox models behave as they do when they are called."""

import equinox as eqx
import jax
import jax.numpy as jnp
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

slow = pytest.mark.slow


def own_loop(call, x):
    keys = jax.random.split(jax.random.key(1), DRAWS)
    return jax.jit(jax.vmap(lambda key: jax.vmap(lambda row: call(row, key))(x)))(keys)


class Normalised(eqx.Module):
    first: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout

    def __init__(self):
        self.first, self.dropout = eqx.nn.Linear(4, 6, key=KEY), eqx.nn.Dropout(jnp.array(0.3))
        self.norm = eqx.nn.BatchNorm(6, "batch", mode="ema")

    def __call__(self, x, state, inference, key=None, stored=False):
        h, state = self.norm(self.first(x), state, inference=stored or inference)
        return self.dropout(h, key=key, inference=inference), state


def test_one_flag_turns_dropout_on_and_keeps_the_stored_statistics():
    x, model = normal(3, 4), Normalised()
    state = eqx.nn.State(model).set(model.norm.ema_state_index, (normal(6), 1 + normal(6) ** 2))
    fn, params = jd.adapt(model, state)
    assert_mean_net(fn, params, x, jax.vmap(lambda row: model(row, state, True)[0])(x))
    assert_members(
        fn, params, x, own_loop(lambda row, key: model(row, state, False, key, True)[0], x)
    )
    assert_only_weights(params, 30 + 12)
    assert_trainable(fn, params, x[0])
    assert not model.norm.inference
    assert type(model.norm) is eqx.nn.BatchNorm
    with pytest.raises(ValueError, match=r"adapt\(model, state\)"):
        jd.adapt(model)


@slow
def test_a_sequence_with_batch_normalisation():
    def build():
        norm = eqx.nn.BatchNorm(4, "batch", mode="batch")
        return eqx.nn.Sequential([norm, eqx.nn.Lambda(jax.nn.tanh), eqx.nn.Dropout(0.3)])

    def in_batch(row, key):
        return model(row, state, key=key)

    x, (model, state) = normal(3, 4), eqx.nn.make_with_state(build)()
    _, state = jax.vmap(in_batch, (0, None), (0, None), "batch")(2 + normal(9, 4), KEY)
    fn, params = jd.adapt(model, state)
    model = eqx.nn.inference_mode(model)
    assert_mean_net(fn, params, x, jax.vmap(lambda row: in_batch(row, None)[0])(x))
    model = eqx.tree_at(lambda model: model[2].inference, model, False)
    assert_members(fn, params, x, own_loop(lambda row, key: in_batch(row, key)[0], x))


class Attention(eqx.Module):
    attention: eqx.nn.MultiheadAttention

    def __init__(self):
        self.attention = eqx.nn.MultiheadAttention(2, 4, dropout_p=0.3, key=KEY)

    def __call__(self, x, key):
        return self.attention(x, x, x, key=key)


class Stack(eqx.Module):
    blocks: eqx.Module

    def __init__(self, layer=None):
        def block(key):
            return eqx.nn.Sequential([eqx.nn.Linear(4, 4, key=key), eqx.nn.Dropout(0.2)])

        self.blocks = eqx.filter_vmap(layer or block)(jax.random.split(KEY, 3))

    def __call__(self, x, key):
        arrays, static = eqx.partition(self.blocks, eqx.is_array)

        def step(x, inputs):
            return eqx.combine(inputs[0], static)(x, key=inputs[1]), None

        return jax.lax.scan(step, x, (arrays, jax.random.split(key, 3)))[0]


@slow
@pytest.mark.parametrize("inference", [True, False])
@pytest.mark.parametrize(("build", "x"), [(Attention, normal(2, 3, 4)), (Stack, normal(2, 4))])
def test_a_model_samples_as_in_training_mode(build, x, inference):
    model = build()
    fn, params = jd.adapt(eqx.nn.inference_mode(model, inference))
    assert_mean_net(fn, params, x, jax.vmap(eqx.nn.inference_mode(model), (0, None))(x, KEY))
    assert_members(fn, params, x, own_loop(model, x))


@slow
def test_each_layer_has_its_own_mask():
    assert_masks_differ(*jd.adapt(Stack(lambda key: eqx.nn.Dropout(0.5))), layers=3)


class ByHand(eqx.Module):
    def __call__(self, x, key=None):
        return x if key is None else 2 * x * jax.random.bernoulli(key, 0.5, x.shape)


def test_a_missing_key_may_mean_evaluation():
    assert_mean_net(*jd.adapt(ByHand()), normal(2, 4), normal(2, 4))
