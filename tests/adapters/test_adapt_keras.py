"""Keras models behave as they do when they are called."""

import jax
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

keras = pytest.importorskip("keras")
layers = keras.layers
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def own_loop(model, x):
    """Call the model in training mode again and again, so that its own seeds advance."""
    weights = [variable.value for variable in model.trainable_variables]

    def step(state, _):
        return model.stateless_call(weights, state, x, training=True)[::-1]

    state = [variable.value for variable in model.non_trainable_variables]
    return jax.lax.scan(step, state, length=DRAWS)[1]


def test_dropout_is_on_and_batch_normalisation_keeps_its_statistics():
    x, norm, dropout = normal(3, 4), layers.BatchNormalization(), layers.Dropout(0.3)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(6), norm, dropout, layers.Dense(3)])
    norm.moving_mean.assign(normal(6))
    norm.moving_variance.assign(1 + normal(6) ** 2)
    fn, params = jd.adapt(model)
    norm.trainable = False  # Keras then uses the stored statistics in training mode too.
    evaluation, members = model(x), own_loop(model, x)
    norm.moving_mean.assign(np.zeros(6))
    dropout.rate = 0.9
    before = [variable.numpy() for variable in model.variables]
    assert_mean_net(fn, params, x, evaluation)
    assert_members(fn, params, x, members)
    assert_only_weights(params, 30 + 12 + 21)
    assert_trainable(fn, params, x[0])
    np.testing.assert_equal([variable.numpy() for variable in model.variables], before)
    assert dropout.rate == 0.9
    assert "call" not in vars(dropout)


class StochasticDepth(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.seeds = layers.Dense(4), keras.random.SeedGenerator(3)

    def call(self, x, training=False):
        if not training:
            return x + self.dense(x)
        return x + self.dense(x) * keras.ops.floor(0.7 + keras.random.uniform((), seed=self.seeds))


SITES = {
    "attention": lambda x: layers.MultiHeadAttention(2, 4, dropout=0.3)(x, x),
    "grouped attention": lambda x: layers.GroupQueryAttention(2, 2, 1, dropout=0.3)(x, x),
    "plain attention": lambda x: layers.Attention(dropout=0.3)([x, x]),
    "spatial": lambda x: layers.GlobalAveragePooling1D()(layers.SpatialDropout1D(0.3)(x)),
    "gaussian": lambda x: layers.GaussianDropout(0.3)(x),
    "alpha": lambda x: layers.AlphaDropout(0.3)(x),
    "lstm inputs": lambda x: layers.LSTM(3, dropout=0.3)(x),
    "lstm state": lambda x: layers.LSTM(3, recurrent_dropout=0.3)(x),
    "two-way gru": lambda x: layers.Bidirectional(layers.GRU(3, dropout=0.3))(x),
    "each step": lambda x: layers.TimeDistributed(layers.Dropout(0.3))(x),
    "stochastic depth": lambda x: StochasticDepth()(x),
}


@slow
@pytest.mark.filterwarnings("ignore:`build\\(\\)` was called")
@pytest.mark.parametrize("site", SITES)
def test_each_kind_of_dropout_samples_as_in_training_mode(site):
    x, inputs = normal(2, 3, 4), keras.Input((3, 4))
    model = keras.Model(inputs, SITES[site](inputs))
    fn, params = jd.adapt(model)
    assert_mean_net(fn, params, x, model(x))
    assert_members(fn, params, x, own_loop(model, x))


@slow
def test_each_layer_has_its_own_mask_whatever_flag_it_was_built_with():
    inputs, shared = keras.Input((4096,)), layers.Dropout(0.5, seed=1)
    outputs = layers.Dropout(0.5, seed=1)(shared(shared(inputs), training=False), training=True)
    fn, params = jd.adapt(keras.Model(inputs, outputs))
    assert_masks_differ(fn, params, layers=3)
    assert_mean_net(fn, params, normal(1, 4096), normal(1, 4096))


@slow
def test_augmentation_is_not_dropout():
    augment = [layers.RandomFlip(), layers.RandomRotation(0.3), layers.Rescaling(2.0)]
    x, model = normal(2, 4, 4, 3), keras.Sequential([keras.Input((4, 4, 3)), *augment])
    assert_mean_net(*jd.adapt(model), x, 2 * x)
    with pytest.raises(ValueError, match="no noise was found"):
        jd.sample_ensemble(KEY, *jd.adapt(model), x)


@slow
def test_named_inputs_and_outputs_outlive_further_training():
    inputs = {name: keras.Input((2,), name=name) for name in "ab"}
    total = layers.Dense(2)(inputs["a"] - inputs["b"])
    model = keras.Model(inputs, {"once": total, "twice": 2 * total})
    x = {"a": normal(3, 2), "b": normal(3, 2, seed=1)}
    (fn, params), expected = jd.adapt(model, output="twice"), np.array(model(x)["twice"])
    model.compile("sgd", "mse")
    model.fit(x, {"once": x["a"], "twice": x["a"]}, verbose=0)
    assert_mean_net(fn, params, x, expected)


def test_another_backend_and_an_unbuilt_model_are_refused(monkeypatch):
    model = keras.Sequential([layers.Dense(2)])
    with pytest.raises(ValueError, match="no weights yet"):
        jd.adapt(model)
    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    with pytest.raises(ValueError, match="runs on tensorflow"):
        jd.adapt(model)
