"""Flax Linen modules behave as they do under `apply`."""

import flax.linen as nn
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

slow = pytest.mark.slow


def own_loop(module, variables, x, streams=("dropout",), **flags):
    def member(key):
        rngs = dict(zip(streams, jax.random.split(key, len(streams)), strict=True))
        return module.apply(variables, x, rngs=rngs, **flags)

    return jax.jit(jax.vmap(member))(jax.random.split(jax.random.key(1), DRAWS))


class Normalised(nn.Module):
    """One flag drives both layers, unless `stored` is set for the reference."""

    stored: bool = False

    @nn.compact
    def __call__(self, x, train):
        h = nn.BatchNorm(use_running_average=self.stored or not train)(nn.Dense(6)(x))
        h = nn.Dropout(0.3, deterministic=not train)(nn.tanh(h))
        return nn.Dense(3)(h.reshape(len(h), -1))


def test_one_flag_turns_dropout_on_and_keeps_the_stored_statistics():
    x = normal(3, 4)
    variables = jax.jit(lambda: Normalised().init(KEY, x, False))()
    variables["batch_stats"] = {"BatchNorm_0": {"mean": normal(6), "var": 1 + normal(6) ** 2}}
    fn, params = jd.adapt(Normalised(), variables)
    assert_mean_net(fn, params, x, Normalised().apply(variables, x, False))
    assert_members(fn, params, x, own_loop(Normalised(stored=True), variables, x, train=True))
    assert_only_weights(params, 30 + 12 + 21)
    assert_trainable(fn, params, x[0])


class Attention(nn.Module):
    deterministic: bool

    def setup(self):
        self.attention = nn.MultiHeadDotProductAttention(
            2, dropout_rate=0.3, deterministic=self.deterministic
        )

    def __call__(self, x):
        return self.attention(x)


@slow
@pytest.mark.parametrize("deterministic", [True, False])
def test_attention_dropout_is_on_whatever_the_field_says(deterministic):
    x, module = normal(2, 3, 4), Attention(deterministic)
    variables = Attention(True).init(KEY, x)
    fn, params = jd.adapt(module, variables)
    assert_mean_net(fn, params, x, Attention(True).apply(variables, x))
    assert_members(fn, params, x, own_loop(Attention(False), variables, x))
    assert module.deterministic is deterministic


class DropPath(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic=True):
        if deterministic:
            return x
        return x * jax.random.bernoulli(self.make_rng("drop_path"), 0.7, (len(x), 1)) / 0.7


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic):
        return x + DropPath()(nn.tanh(nn.Dense(4)(x)), deterministic), None


class Deep(nn.Module):
    @nn.compact
    def __call__(self, x, *, training=False):
        stack = nn.scan(
            nn.remat(Block, static_argnums=(2,)),
            variable_axes={"params": 0},
            split_rngs={"params": True, "drop_path": True},
            in_axes=nn.broadcast,
            length=3,
        )
        return stack()(x, not training)[0]


@slow
def test_scanned_stochastic_depth_with_a_stream_of_its_own():
    x = normal(2, 4)
    variables = Deep().init(KEY, x)
    fn, params = jd.adapt(Deep().bind(variables))
    assert_mean_net(fn, params, x, Deep().apply(variables, x))
    assert_members(fn, params, x, own_loop(Deep(), variables, x, ["drop_path"], training=True))


class Drop(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.Dropout(0.5)(x, deterministic=True), None


class Drops(nn.Module):
    @nn.compact
    def __call__(self, x):
        x, _ = nn.scan(Drop, split_rngs={"dropout": True}, length=2)()(x, None)
        return nn.Dropout(0.5)(x)


@slow
def test_each_layer_has_its_own_mask():
    assert_masks_differ(*jd.adapt(Drops(), {"params": {}}), layers=3)


class PerRow(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(2)(tokens - tokens.mean(0)).sum(0)


class Variational(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x + jax.random.normal(self.make_rng("latent"), x.shape)


def test_a_module_for_single_rows_gets_no_batch_axis():
    x = normal(2, 5, 3)
    variables = {"params": {"Dense_0": {"kernel": normal(3, 2), "bias": np.ones(2, np.float32)}}}
    assert_mean_net(*jd.adapt(PerRow(), variables, batched=False), x, np.full((2, 2), 5))
    fn, params = jd.adapt(PerRow(), variables)
    with pytest.raises(ValueError, match="batched=False"):
        fn(None, params, x[0])


def test_noise_that_no_flag_stops_leaves_no_mean_net():
    fn, params = jd.adapt(Variational(), {"params": {}})
    with pytest.raises(ValueError, match="no mean net"):
        fn(None, params, jnp.ones(3))


def test_a_module_needs_its_variables():
    with pytest.raises(ValueError, match="needs all its variables"):
        jd.adapt(Normalised())
