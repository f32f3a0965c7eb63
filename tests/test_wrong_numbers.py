"""Inputs that could give a plausible wrong answer. Each gives the right one, an error, or NaN."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import KEY, assert_trees_close, problem
from scipy import special

import jaxdrop as jd
from jaxdrop.speed.sub_networks import choose_capacities

NET = jd.mlp((6,), 3)
PARAMS, X = problem(NET, (20, 4))
Y, W = np.arange(20) % 3, PARAMS[0]["w"][:, :3]


def logits(key, w, row):
    return (row if key is None else 2 * row * jax.random.bernoulli(key, 0.5, row.shape)) @ w


def train(net=NET, params=PARAMS, data=(X, Y), **options):
    return jd.train(KEY, net, params, data, **{"optimizer": optax.sgd(0.1), "epochs": 1} | options)


# Outputs that are taken for something else.


@pytest.mark.parametrize(
    ("finish", "head"),
    [
        (jax.nn.softmax, None),
        (lambda z: jnp.exp(jax.nn.log_softmax(z)), None),
        (lambda z: jax.nn.softmax(z.astype(jnp.bfloat16)).astype(float), None),
        (lambda z: (jax.nn.softmax(z) + jax.nn.softmax(2 * z)) / 2, None),
        (lambda z: jnp.clip(jax.nn.softmax(z), 1e-7, 1), None),
        (jax.nn.sigmoid, None),
        (jax.nn.sigmoid, jd.Bernoulli()),
        (jax.nn.softplus, jd.Poisson()),
        (jax.checkpoint(jax.nn.sigmoid), jd.Bernoulli()),
        (jax.nn.hard_sigmoid, jd.Bernoulli()),
        (lambda z: jax.nn.sigmoid(z)[np.array([2, 0, 1])][::-1], jd.Bernoulli()),
        (lambda z: jax.lax.map(jax.nn.sigmoid, z), jd.Bernoulli()),
        (lambda z: jnp.stack([1 - jax.nn.sigmoid(z[0]), jax.nn.sigmoid(z[0])]), None),
    ],
)
def test_probabilities_are_not_taken_for_logits(finish, head):
    def fn(*arguments):
        return finish(logits(*arguments))

    for call in (
        lambda: jd.sample_ensemble(KEY, fn, W, X, head=head),
        jax.jit(lambda: jd.predict(fn, W, X, head=head)),
        lambda: jd.analysis.compare(KEY, fn, W, X, Y, head=head),
        lambda: train(fn, W, head=head),
    ):
        with pytest.raises(ValueError, match="look like probabilities or rates"):
            call()


def test_probabilities_from_a_net_or_a_table_are_refused_and_log_probabilities_are_not():
    net = jd.Net([*NET.layers, jd.Activation(jax.nn.softmax)])
    with pytest.raises(ValueError, match=r"head=jd.Probabilities\(\)"):
        jd.exact_ensemble(net, PARAMS, X)
    table = jnp.array([[0.95, 0.05], [0.6, 0.4]])
    with pytest.raises(ValueError, match="probabilities, not logits"):
        jd.sample_ensemble(
            KEY, lambda k, t, _: t[jax.random.randint(k, (), 0, 2)], table, X, members=2
        )
    with pytest.raises(ValueError, match="not probabilities"):
        jd.predict(logits, 9 + W, X, head=jd.Probabilities())
    logs = jd.predict(lambda *a: jax.nn.log_softmax(logits(*a)), W, X)
    np.testing.assert_allclose(logs.arithmetic, special.softmax(X @ W, 1), atol=1e-6)


def test_a_softmax_with_a_sigmoid_loss_is_not_softmaxed():
    class MultiLabel(jd.Softmax):
        def loss(self, outputs, y):
            return optax.sigmoid_binary_cross_entropy(outputs, jax.nn.one_hot(y, 3)).sum(-1)

    net = jd.Net(NET.layers, MultiLabel())
    assert train(net)[1].loss[0] > train()[1].loss[0]
    with pytest.raises(ValueError, match="changes the loss of a head but not its distribution"):
        jd.sample_ensemble(KEY, net, PARAMS, X)


def test_a_list_of_sequences_is_not_taken_for_batches():
    sequences = np.split(X, 4)
    for call in (jd.apply, jd.exact_ensemble, lambda *model: jd.sample_members(KEY, *model)):
        with pytest.raises(ValueError, match="rows or batches"):
            call(NET, PARAMS, sequences)
    assert jd.apply(NET, PARAMS, np.stack(sequences)).shape == (4, 5, 3)


# Numbers that are narrowed.

REGRESSOR = jd.mlp((6,), 3, head=jd.Gaussian(1.0))
HUGE, LATE = np.full((20, 4), 3_000_000_000), 1.7e9 + np.float64(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jd.apply(NET, PARAMS, HUGE), "within 32 bits"),
        (lambda: jd.sample_ensemble(KEY, logits, W, {"ids": HUGE}), "within 32 bits"),
        (lambda: jd.predict(logits, HUGE[:4, :3], X), "within 32 bits"),
        (lambda: train(REGRESSOR, data=(X, HUGE[:, :3])), "within 32 bits"),
        (lambda: jd.sweep(jnp.sqrt, [3_000_000_000]), "within 32 bits"),
        (lambda: jd.apply(NET, PARAMS, LATE), "too large an offset"),
        (lambda: train(REGRESSOR, data=(X, LATE[:, :3])), "too large an offset"),
        (lambda: train(REGRESSOR, data=(X, np.int64(LATE[:, :3]))), "too large an offset"),
        (lambda: jd.predict(REGRESSOR, PARAMS, X[:1], y=LATE[:1, :3]), "too large an offset"),
        (lambda: jd.apply(NET, PARAMS, np.ma.masked_less(X, 0)), "masked array"),
        (lambda: train(data=(X, np.ma.masked_less(Y, 1))), "masked array"),
        (lambda: jd.sample_ensemble(KEY, NET, PARAMS, X, members=2**36), "at most 16,777,216"),
        (lambda: jd.sample_members(KEY, NET, PARAMS, X, members=2**36), "at most 16,777,216"),
    ],
)
def test_numbers_that_jax_cannot_hold_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_large_numbers_that_keep_their_differences_are_accepted():
    x = 1e6 * np.float64(X) + 1e7
    np.testing.assert_allclose(jd.apply(NET, PARAMS, x), jd.apply(NET, PARAMS, np.float32(x)))


def test_half_precision_inputs_are_as_wide_as_the_weights():
    net, x = jd.mlp((6,), 3, input_rate=0.5), np.float16(np.sign(X) * 60_000)
    params = jax.tree.map(lambda w: w / 200, PARAMS)
    found, expected = (
        jd.sample_members(KEY, net, params, a, members=4) for a in (x, np.float32(x))
    )
    assert_trees_close(found, expected)
    assert_trees_close(train(net, params, (x, Y), loss=lambda z, y: 0 * z[:, 0])[0].params, params)


@pytest.mark.parametrize(("rate", "members"), [(0.5, 64), (0.3, 2048)])
def test_half_precision_rounding_is_not_called_a_real_gap(rate, members):
    def fn(key, params, row):
        h = jax.nn.relu(row.astype(jnp.bfloat16) @ params[0]["w"])
        if key is not None:
            h = jnp.where(jax.random.bernoulli(key, 1 - rate, h.shape), h / (1 - rate), 0)
        return h @ params[1]["w"]

    params = jax.tree.map(lambda a: a.astype(jnp.bfloat16), PARAMS)
    rows = jd.analysis.compare(KEY, fn, params, X, Y, members=members, convergence=False).predictors
    verdict = rows["sampled geometric"].gaps["distance"].verdict
    assert verdict == "rounding" if rate == 0.5 else verdict != "real"
    assert rows["sampled arithmetic"].gaps["distance"].verdict == "real"


def test_a_verdict_follows_from_its_own_line():
    net, seen = jd.mlp((5, 5), 3), set()
    params, x = problem(net, (20, 4), gain=4)
    for seed in range(12):
        report = jd.analysis.compare(
            jax.random.key(seed), net, params, x, Y, members=16, exact=False, convergence=False
        )
        for gap in (gap for row in report.predictors.values() for gap in row.gaps.values()):
            assert (gap.verdict == "real") == (abs(gap.value) > 3 * gap.stderr)
            seen.add(gap.verdict)
    assert seen == {"real", "noise"}
    assert "more than 3 errors" in str(report)


# Bad values under jit.


def with_rate(rate):
    return jd.mlp((6,), 3, rate=rate, inverted=False), PARAMS, X


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda y: jd.predict(NET, PARAMS, X, y=y).log_likelihood, Y, Y - 100),
        (lambda y: train(data=(X, y))[1].loss, Y, Y + 3),
        (lambda y: train(validation=(X, y))[1].validation_error, Y, Y - 100),
        (lambda y: jd.Bernoulli().loss(X, y), 0 * X, 0 * X + 2),
        (lambda y: jd.Poisson().loss(X, y), 0 * X, 0 * X - 1),
        (lambda rate: jd.apply(*with_rate(rate)), 0.5, 1.5),
        (lambda rate: jd.sample_members(KEY, *with_rate(rate), members=2), 0.5, 1.5),
        (lambda rate: jd.exact_ensemble(*with_rate(rate)).arithmetic, 0.5, -0.5),
        (lambda std: jd.Gaussian(std).loss(X, X), 1.0, -1.0),
        (lambda l2: train(l2=l2, batch_size=10)[1].loss, 0.1, -0.1),
        (lambda x: jd.apply(jd.Net([jd.Activation("tanh")]), (), x), X, X * np.inf),
    ],
)
def test_bad_values_under_jit_give_nan(function, good, bad):
    compiled = jax.jit(function)
    assert np.isfinite(compiled(good)).all()
    assert np.isnan(compiled(bad)).all()


# Fast paths that could assume too much.


@pytest.mark.parametrize(
    "function",
    [
        lambda h: jnp.sort(h, -1),
        lambda h: jax.lax.cummax(h, h.ndim - 1),
        lambda h: h / np.sqrt(h.shape[-1]),
        lambda h: h * (jnp.arange(h.shape[-1]) < 9),
        lambda h: jnp.where(h > 50, h.max(-1, keepdims=True), h),
        lambda h: jax.jit(lambda h: h * np.ones(h.shape[-1]).cumsum())(h),
    ],
)
def test_an_activation_is_elementwise_only_if_proved_so(function):
    assert not jd.Activation(function).is_elementwise(256)


def test_only_a_proved_activation_gets_gathered_units():
    def capacities(function):
        net = jd.mlp((256, 256), 5, activation=function)
        steps = net.steps(problem(net, (1, 20))[0])[2:]
        return set(choose_capacities(steps, [(2000, 256)] * 5 + [(2000, 5)]))

    assert capacities(lambda h: 0.5 * jax.nn.gelu(h) ** 2) == {0, 3}
    assert 3 not in capacities(lambda h: jnp.sort(h, -1))


@dataclass(frozen=True)
class Custom(jd.Layer):
    function: object

    def __call__(self, weights, x):
        return self.function(x)


@pytest.mark.parametrize("kind", [Custom, jd.Activation])
def test_no_row_sees_another(kind):
    for function in (lambda x: x - x.mean(0), lambda x: x / x.max(), lambda x: x @ (x.T @ x)):
        with pytest.raises(ValueError, match="statistics of the batch"):
            jd.apply(jd.Net([kind(function)]), (), X)
    np.testing.assert_array_equal(jd.apply(jd.Net([kind(lambda x: x[::-1])]), (), X), X)


@pytest.mark.parametrize("kind", [Custom, jd.Activation])
def test_noise_inside_a_plain_layer_is_refused(kind):
    with pytest.raises(ValueError, match=r"subclass jd\.Nested"):
        jd.sample_ensemble(KEY, jd.Net([kind(lambda x: jd.apply(NET, PARAMS, x))]), (), X)


def test_a_subclass_does_not_inherit_rules_for_another_function():
    class Normalized(jd.Dense):
        def product(self, x, w):
            return x @ (w / jnp.linalg.norm(w, axis=0))

    class Together(jd.Dropout):
        def sample(self, key, weights, shape):
            return jnp.broadcast_to(super().sample(key, weights, (shape[0], 1)), shape)

    net = jd.Net([jd.Dropout(0.5, inverted=False), Normalized(3)])
    params = problem(net, (20, 4))[0]
    assert_trees_close(jd.apply(*jd.mean_net(net, params), X), jd.apply(net, params, X))
    with pytest.raises(ValueError, match="no closed form"):
        jd.moment_ensemble(net, params, X)
    for ensemble in (jd.exact_ensemble, jd.moment_ensemble):
        with pytest.raises(ValueError, match="use sample_ensemble"):
            ensemble(jd.Net([Together()]), (), X)


SAM = optax.sgd(0.1), optax.chain(optax.contrib.normalize(), optax.sgd(0.05))


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.contrib.sam(*SAM), "opaque_mode=True"),
        (optax.lookahead(optax.sgd(0.1), 2, 0.5), "two sets of parameters"),
        (optax.contrib.dpsgd(0.1, 1.0, 1.0, 0), "each row's own gradient"),
        (optax.chain(optax.clip(1), optax.contrib.schedule_free_sgd(0.1)), "schedule-free"),
    ],
)
def test_optimizers_that_need_their_own_loop_are_refused(optimizer, message):
    with pytest.raises(ValueError, match=message):
        train(optimizer=optimizer)


@pytest.mark.parametrize(
    ("optimizer", "extras"),
    [
        (
            optax.contrib.sam(*SAM, opaque_mode=True),
            lambda f: {"grad_fn": lambda p, _: jax.grad(f)(p)},
        ),
        (optax.contrib.sophia(0.01), lambda f: {"obj_fn": f}),
    ],
)
def test_optimizers_that_call_the_objective_work_as_optax_documents(optimizer, extras):
    def objective(params):
        z = X @ params[0]["w"] + params[0]["b"]
        return optax.softmax_cross_entropy_with_integer_labels(z, Y).mean()

    @jax.jit
    def step(params, state):
        grads = jax.grad(objective)(params)
        updates, state = optimizer.update(grads, state, params, **extras(objective))
        return optax.apply_updates(params, updates), state

    start = ({"w": W, "b": np.zeros(3, np.float32)},)
    expected = step(*step(start, optimizer.init(start)))[0]
    found = train(jd.Net([jd.Dense(3)]), start, optimizer=optimizer, epochs=2)[0].params
    assert_trees_close(found, expected, 1e-5)


def test_labels_are_not_taken_for_logits():
    with pytest.raises(ValueError, match="integers or booleans"):
        jd.sample_ensemble(KEY, lambda *a: logits(*a) > 0, W, X, head=jd.Bernoulli())


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_timestamps_are_not_rounded(dtype):
    stamps = (1_700_000_000 + 10 * np.arange(5)[:, None]).astype(dtype)
    net, small = jd.mlp((2,), 1, head=jd.PointForecast()), np.ones((5, 1))
    for x, y in [(stamps, small), (small, stamps)]:
        with pytest.raises(ValueError, match="too large an offset"):
            jd.predict(net, jd.init(KEY, net, small), x, y=y)
