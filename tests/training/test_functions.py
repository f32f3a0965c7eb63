"""`train` and `sweep` on a function `fn(key, params, row)`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close
from scipy import special

import jaxdrop as jd

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 4)), RNG.integers(3, size=12)
SGD = optax.sgd(1.0)


def linear(key, params, row):
    return params["finish"](row["x"][params["order"]] @ params["w"])


PARAMS = {"w": RNG.normal(size=(4, 3)), "order": np.arange(4), "finish": jnp.negative}


def test_one_update_by_hand_leaves_all_but_arrays_of_floats_alone():
    state, _ = jd.train(KEY, linear, PARAMS, ({"x": X}, Y), optimizer=SGD, epochs=1, l2=0.1)
    slope = -X.T @ (special.softmax(-X @ PARAMS["w"], 1) - np.eye(3)[Y]) / 12
    assert_trees_close(state.params["w"], 0.8 * PARAMS["w"] - slope, 1e-5)
    assert state.params["finish"] is jnp.negative
    np.testing.assert_array_equal(state.params["order"], np.arange(4))


@pytest.mark.parametrize(("shared_masks", "distinct"), [(False, 24), (True, 2)])
def test_every_row_gets_a_fresh_key(shared_masks, distinct):
    def lookup(key, table, row):
        return table[jax.random.randint(key, (), 0, len(table))]

    options = {"optimizer": SGD, "epochs": 2, "shared_masks": shared_masks}
    state, _ = jd.train(KEY, lookup, jnp.zeros((50_000, 3)), (X, Y), **options)
    assert np.any(state.params, axis=1).sum() == distinct


class Recurrent(eqx.Module):
    cell: eqx.nn.GRUCell
    dropout: eqx.nn.Dropout
    last: eqx.nn.Linear


def recurrent(key, model, sequence):
    h, _ = jax.lax.scan(lambda h, x: (model.cell(x, h), None), jnp.zeros(8), sequence)
    return model.last(model.dropout(h, key=key, inference=key is None))


@pytest.mark.slow
def test_a_gru_learns_and_resumes_from_its_checkpoint(tmp_path):
    model = Recurrent(
        eqx.nn.GRUCell(1, 8, key=KEY), eqx.nn.Dropout(0.2), eqx.nn.Linear(8, 1, key=KEY)
    )
    x = RNG.normal(size=(300, 5, 1))
    data, held_out = jd.data.split(0, (x, x.sum(1) > 0), 100)
    options = {"optimizer": optax.adam(0.05), "head": jd.Bernoulli(), "validation": held_out}
    options |= {"checkpoint": tmp_path / "run"}
    jd.train(KEY, recurrent, model, data, epochs=10, **options)
    state, history = jd.train(KEY, recurrent, model, data, epochs=20, **options)
    assert len(history.loss) == 20
    assert history.validation_error[-1] < 0.1
    assert state.params.dropout.p == 0.2


def test_a_sweep_over_a_convolutional_function_equals_plain_gradient_steps():
    x, y = RNG.normal(size=(6, 2, 5, 5)), RNG.integers(3, size=(6, 3, 3))
    start = jnp.asarray(RNG.normal(size=(3, 2, 3, 3)))

    def segment(key, w, image):
        return jax.lax.conv(image[None], w, (2, 2), "SAME")[0]

    def run(rate):
        options = {"optimizer": optax.sgd(rate), "epochs": 1, "head": jd.Softmax(axis=1)}
        return jd.train(KEY, segment, start, (x, y), **options)[0].params

    def loss(w):
        logits = jax.lax.conv(jnp.asarray(x), w, (2, 2), "SAME")
        return optax.softmax_cross_entropy_with_integer_labels(logits, y, axis=1).mean()

    slope = jax.jit(jax.grad(loss))(start)
    assert_trees_close(
        jd.sweep(run, [0.5, 2.0]), np.stack([start - slope / 2, start - 2 * slope]), 1e-5
    )


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"kernel": np.eye(4)}, {"l2": 0.1}, 'entries "w"'),
        ({"kernel": np.eye(4, dtype=int)}, {}, "no array of floats"),
    ],
)
def test_options_that_would_do_nothing_are_refused(params, options, message):
    with pytest.raises(ValueError, match=message):
        jd.train(
            KEY,
            lambda _, p, row: row @ p["kernel"],
            params,
            (X, Y),
            optimizer=SGD,
            epochs=1,
            **options,
        )
