import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close, problem
from scipy import special

import jaxdrop as jd

IRIS = jd.data.load("iris")
NET = jd.mlp((16,), 3)
PARAMS = jd.init(KEY, NET, IRIS.train.x)
ADAM, SGD = optax.adam(0.01), optax.sgd(1.0)
LINEAR = jd.Net([jd.Dense(3)])


def train(params=PARAMS, net=NET, data=IRIS.train, **options):
    return jd.train(
        KEY, net, params, data, **{"optimizer": ADAM, "epochs": 4, "batch_size": 32} | options
    )


def test_learns_iris_and_records_the_mean_nets_validation():
    state, history = train(epochs=150, validation=IRIS.test)
    logs = special.log_softmax(np.float64(jd.apply(NET, state.params, IRIS.test.x)), -1)
    assert len(history.loss) == state.epoch == 150
    assert history.validation_loss[-1] == pytest.approx(
        -logs[np.arange(30), IRIS.test.y].mean(), 1e-4
    )
    assert history.validation_error[-1] == pytest.approx(np.mean(logs.argmax(1) != IRIS.test.y))
    assert history.validation_error[-1] <= 0.1


def test_one_update_with_penalties_and_max_norm_by_hand():
    (weights,), x = problem(LINEAR, (5, 4))
    y, w = np.array([0, 1, 2, 0, 1]), np.float64(weights["w"])
    probs = special.softmax(x @ w + weights["b"], -1)
    slope = (probs - np.eye(3)[y]) / 5
    w = w - (x.T @ slope + 0.01 * np.sign(w) + 2 * 0.02 * w)
    norms = np.linalg.norm(w, axis=0)
    limit = float(np.median(norms))
    expected = {"w": w * np.minimum(1, limit / norms), "b": weights["b"] - slope.sum(0)}
    state, history = train(
        (weights,), LINEAR, (x, y), optimizer=SGD, epochs=1, l1=0.01, l2=0.02, max_norm=limit
    )
    assert_trees_close(state.params, (expected,))
    assert history.loss[0] == pytest.approx(-np.log(probs[np.arange(5), y]).mean(), 1e-5)


@pytest.mark.parametrize("batch_size", [1, 4, 100])
def test_every_row_is_used_once_an_epoch(batch_size):
    params, data = ({"w": jnp.zeros((11, 3)), "b": jnp.zeros(3)},), (np.eye(11), np.zeros((11, 3)))
    options = {"optimizer": SGD, "epochs": 2, "batch_size": batch_size}
    state, _ = train(params, LINEAR, data, loss=lambda outputs, y: outputs.sum(), **options)
    np.testing.assert_array_equal(state.params[0]["w"], -2)


@pytest.mark.parametrize("units", [40, 400])  # masks drawn ahead, and in the step
def test_every_case_gets_a_fresh_mask(units):
    seen = []

    def spy(outputs, y):
        jax.debug.callback(lambda masked: seen.extend(map(bytes, np.asarray(masked) != 0)), outputs)
        return outputs.sum(-1)

    net = jd.Net([jd.Dense(units), jd.Dropout()])
    params, x = problem(net, (1, 2))
    train(
        params, net, (x.repeat(8, 0), np.zeros(8)), loss=spy, batch_size=8, optimizer=optax.sgd(0.0)
    )
    jax.effects_barrier()
    assert len(seen) == len(set(seen)) == 32


def test_carrying_on_equals_one_run():
    assert_trees_close(train(train(epochs=2)[0], epochs=2)[0], train(epochs=4)[0], 0)


def test_early_stopping_returns_the_best_weights():
    noisy = IRIS.train.x[:20], np.arange(20) % 3
    state, history = train(data=noisy, epochs=500, validation=IRIS.test, patience=7)
    best = int(np.argmin(history.validation_loss)) + 1
    assert (state.epoch, len(history.loss)) == (best, best + 7)
    assert_trees_close(state.params, train(data=noisy, epochs=best)[0].params)


@pytest.mark.parametrize("learning_rate", [3.0, 1e30])
def test_divergence_stops_and_keeps_the_last_sound_state(learning_rate):
    net = jd.mlp((16,), 3, head=jd.Gaussian(1.0))
    with pytest.raises(jd.DivergenceError, match="diverged in epoch") as caught:
        train(
            net=net,
            data=(IRIS.train.x, IRIS.train.x[:, :3]),
            optimizer=optax.sgd(learning_rate),
            epochs=100,
            batch_size=120,
        )
    assert len(caught.value.history.loss) == caught.value.state.epoch + 1 < 10
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(caught.value.state))


@pytest.mark.slow
def test_a_sweep_is_one_vmap_that_equals_separate_runs():
    def run(key, rate, learning_rate):
        net, optimizer = jd.mlp((16,), 3, rate=rate), optax.sgd(learning_rate)
        return jd.train(key, net, PARAMS, IRIS.train, optimizer=optimizer, epochs=3, batch_size=40)

    keys = jax.random.split(KEY, 3)
    states, histories = jd.sweep(
        run, keys, jnp.array([0.1, 0.4, 0.4]), jnp.array([0.01, 0.05, 1e30])
    )
    assert histories.diverged.tolist() == [False, False, True]
    assert np.isnan(histories.loss[2, 1:]).all()
    assert_trees_close(jax.tree.map(lambda a: a[1], states), run(keys[1], 0.4, 0.05)[0], 1e-5)


@pytest.mark.slow
def test_gradient_through_training():
    @jax.jit
    def loss(learning_rate):
        options = {"optimizer": optax.sgd(learning_rate), "epochs": 2, "batch_size": 120}
        return jd.train(KEY, jd.mlp((16,), 3, activation="tanh"), PARAMS, IRIS.train, **options)[
            1
        ].loss[-1]

    assert jax.grad(loss)(0.02) == pytest.approx(float(loss(0.021) - loss(0.019)) / 0.002, rel=0.01)


def test_soft_labels_and_a_line_search():
    soft = IRIS.train.x, np.eye(3)[IRIS.train.y] * 0.7 + 0.1
    options = {"optimizer": optax.lbfgs(), "loss": optax.softmax_cross_entropy, "batch_size": 120}
    _, history = train(
        jd.init(KEY, LINEAR, soft[0]), LINEAR, soft, epochs=30, validation=soft, **options
    )
    assert special.entr([0.8, 0.1, 0.1]).sum() < history.loss[-1] < 0.8


def test_learns_noise_that_depends_on_the_input():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 1))
    net = jd.mlp((32,), 1, rate=0, activation="tanh", head=jd.Gaussian())
    y = 2 * x[:, 0] + (0.5 + 0.4 * x[:, 0]) * rng.normal(size=4000)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 1200))
    state, _ = train(
        jd.init(KEY, net, x), net, (x, y), optimizer=optimizer, epochs=30, batch_size=100
    )
    e = jd.moment_ensemble(net, state.params, [[-0.5], [0.5]])
    np.testing.assert_allclose([e.mean[:, 0], e.std[:, 0]], [[-1, 1], [0.3, 0.7]], atol=0.07)


def test_progress_shows_in_a_terminal_only(capsys, monkeypatch):
    train()
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train()
    assert "/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (IRIS.train.x, IRIS.train.y + 1)}, r"y must be class labels from 0 to 2.* is 3"),
        ({"data": (IRIS.train.x, IRIS.train.y / 2)}, "y must hold integer class labels"),
        ({"data": (IRIS.train.x, IRIS.train.y[:5])}, "got 120 and 5"),
        ({"data": (IRIS.train.x, IRIS.train.y[:, None])}, r"y must have .*got \(120, 1\)"),
        ({"data": IRIS.train.take(slice(0))}, r"x must .* \(0, 4\)"),
        ({"data": IRIS.train.x}, r"data must be a pair"),
        ({"validation": (IRIS.test.x * np.inf, IRIS.test.y)}, r"validation x\[0, 0\] is inf"),
        ({"epochs": 0}, "epochs .* got 0"),
        ({"batch_size": -1}, "batch_size .* got -1"),
        ({"l2": -0.5}, "l2 is -0.5"),
        ({"max_norm": 0}, "max_norm is 0"),
        ({"patience": 3}, "patience=3 needs validation"),
        ({"optimizer": optax.adam}, "optimizer must be"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        train(**options)


def test_a_custom_loss_gets_y_as_given_and_may_not_broadcast_it():
    net, x = jd.Net([jd.Dense(1)], jd.Gaussian(1.0)), problem(LINEAR, (64, 2))[1]
    options = {"params": jd.init(KEY, net, x), "net": net, "data": (x, 2 * x[:, 0]), "epochs": 30}
    options["optimizer"] = optax.MultiSteps(optax.sgd(0.3), 2)
    state, _ = train(loss=lambda outputs, y: (outputs[:, 0] - y) ** 2, **options)
    np.testing.assert_allclose(state.params[0]["w"], [[2], [0]], atol=0.01)
    with pytest.raises(ValueError, match=r"one value a row, got shape \(32, 32\)"):
        train(loss=lambda outputs, y: (outputs - y) ** 2, **options)


def test_a_users_layer_and_noise_train_under_max_norm():
    class Gain(jd.Layer):
        def init(self, key, shape):
            return {"w": jnp.ones((shape[-1], 3))}

        def __call__(self, weights, x):
            return x @ weights["w"]

    class Counts(jd.Noise):
        def sample(self, key, weights, shape):
            return jax.random.poisson(key, 1.0, shape)

        def mean(self, weights):
            return jnp.array([0.1, 0.4, 0.7, 1.0])

    net = jd.Net([Counts(), jd.Dense(4), Gain()])
    state, _ = train(jd.init(KEY, net, IRIS.train.x), net, max_norm=0.1)
    assert np.linalg.norm(state.params[1]["w"], axis=0).max() < 0.1001
    assert_trees_close(
        jd.apply(*jd.mean_net(net, state.params), IRIS.test.x),
        jd.apply(net, state.params, IRIS.test.x),
    )


def test_a_state_needs_its_own_kind_of_optimizer():
    with pytest.raises(ValueError, match="another kind of optimizer"):
        train(train()[0], optimizer=SGD)
