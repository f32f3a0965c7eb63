import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import KEY, assert_classifies_like, assert_regresses_like, problem

import jaxdrop as jd
from jaxdrop.ensemble.members import block_sizes, member_keys
from jaxdrop.models.model import NetModel
from jaxdrop.nets import forward
from jaxdrop.speed.sub_networks import choose_capacities, gather_kept_units

SMALL = jd.mlp((8, 8), 3)
PARAMS, X = problem(SMALL, (20, 4))
RELU = jd.Activation("relu")


def brute_force(net, params, x, members, stratified=True):
    """The members' outputs in float64, under the masks that the key stands for."""
    sizes = np.array(block_sizes(members, stratified))
    block, index = (
        np.repeat(np.arange(len(sizes)), sizes),
        np.concatenate([np.arange(s) for s in sizes]),
    )

    @jax.jit
    def draw():
        keys = member_keys(KEY, block, index, sizes, stratified)
        return jax.vmap(lambda key: NetModel(net, params).member_masks(key, x))(keys)

    masks = jax.device_get(draw())
    return np.array([oracle.outputs(net, params, x, [m[i] for m in masks]) for i in range(members)])


def gathers(net, params, x):
    steps = forward.split_at_noise(net.steps(params))[1]
    return set(choose_capacities(steps, forward.shapes(net.steps(params), x)[-len(steps) - 1 :]))


@pytest.mark.parametrize(
    ("net", "shape", "members", "stratified"),
    [
        (SMALL, (1, 4), 1, True),
        (SMALL, (5, 4), 37, False),
        (SMALL, (5, 4), 37, "blocks"),
        (SMALL, (2049, 4), 300, True),  # overlapping chunks, and several groups
        (jd.mlp((40,), 3, rate=0.2, inverted=False), (30, 4), 100, True),  # masks on the weights
        (jd.mlp((64,), 40, input_rate=0.1), (1500, 4), 10, True),  # one member at a time
    ],
)
def test_matches_brute_force(net, shape, members, stratified):
    (params, x), y = problem(net, shape), np.arange(shape[0]) % 3
    options = {"members": members, "stratified": stratified}
    logits, ensemble = (
        brute_force(net, params, x, **options),
        jd.sample_ensemble(KEY, net, params, x, y=y, **options),
    )
    assert_classifies_like(ensemble, logits, y=y)
    np.testing.assert_allclose(jd.sample_members(KEY, net, params, x, **options), logits, atol=5e-5)
    assert (ensemble.members == members).all()
    assert np.isnan(ensemble.stderr).all() == (members == 1)


@pytest.mark.parametrize(
    ("net", "gathered"),
    [
        (jd.mlp((256, 256), 5), {0, 3}),
        (jd.mlp((256, 200), 5, input_rate=0.2, activation=jnp.sin, inverted=False), {0, 3, 6}),
        (jd.mlp((256, 256, 128), 5, rate=(0.1, 0, 0.7)), {0, 5}),
        (jd.mlp((256, 256), 5, activation=jax.nn.standardize), {0}),  # not elementwise
        (
            jd.Net(
                [jd.Dropout(), jd.Dense(256), jd.GaussianDropout(), RELU, jd.Dropout(), jd.Dense(5)]
            ),
            {0},
        ),
    ],
)
def test_kept_units_match_brute_force(net, gathered):
    params, x = problem(net, (1400, 200), gain=1)
    assert gathers(net, params, x) == gathered
    np.testing.assert_allclose(
        jd.sample_members(KEY, net, params, x, members=6), brute_force(net, params, x, 6), atol=5e-5
    )


@pytest.mark.parametrize("rate", [0.5, 0.2])
def test_masks_that_overflow_or_meet_extreme_values_stay_right(rate):
    net = jd.mlp((32,), 3, input_rate=rate)
    params, x = problem(net, (4, 32))
    evaluate = jax.jit(
        lambda x, masks: gather_kept_units(net.steps(params), x, {0: 16, 3: 16})(masks)
    )
    for first, second in [(0, 5), (16, 16), (17, 5), (20, 17), (32, 32), (15, 0)]:
        masks = [(np.arange(32) < first) / (1 - rate), (np.arange(32) < second) * 2.0]
        expected = oracle.outputs(net, params, x, masks)
        for dropped in (x[:, 31], 1e12, np.inf) if first < 32 else (x[:, 31],):
            extreme = x.copy()
            extreme[:, 31] = dropped
            np.testing.assert_allclose(evaluate(extreme, masks), expected, atol=2e-5)


def test_regression_matches_brute_force():
    net = jd.mlp((8, 8), 1, activation="tanh", head=jd.Gaussian())
    params, x = problem(net, (6, 3), gain=0.7)
    outputs = brute_force(net, params, x, 300)
    ensemble = jd.sample_ensemble(KEY, net, params, x, members=300, y=x[:, 0])
    assert_regresses_like(
        ensemble, outputs[..., :1], np.logaddexp(0, outputs[..., 1:]) + 1e-4, x[:, :1]
    )


@given(st.integers(1, 100_000))
def test_blocks_cover_any_number_of_members(members):
    sizes = np.array(block_sizes(members, "blocks"))
    assert sizes.sum() == sum(block_sizes(members, True)) == members
    assert members < 64 or 16 <= len(sizes) <= 24
    assert members < 4 or (sizes % 2).sum() == members % 2


def test_a_rows_result_does_not_depend_on_its_company():
    net = jd.mlp((256, 256), 5)
    params, x = problem(net, (700, 20))
    together = jd.sample_ensemble(KEY, net, params, x, members=8)
    alone = jd.sample_ensemble(jax.random.PRNGKey(0), net, params, x[[5, 5]], members=8)
    np.testing.assert_array_equal(*alone.arithmetic)
    np.testing.assert_allclose(alone.arithmetic[0], together.arithmetic[5], atol=2e-6)


@pytest.mark.slow
def test_unbiased_with_honest_errors_and_less_of_them_when_stratified():
    exact, keys = jd.exact_ensemble(SMALL, PARAMS, X), jax.random.split(KEY, 400)
    squares = {}
    for stratified in (True, False):

        def run(key, stratified=stratified):
            e = jd.sample_ensemble(key, SMALL, PARAMS, X, members=100, stratified=stratified)
            return e.arithmetic - exact.arithmetic, e.stderr

        errors, stderr = jax.jit(jax.vmap(run))(keys)
        squares[stratified] = float(np.mean(errors**2))
        assert np.abs(errors.mean(0) / errors.std(0)).max() < 4 / np.sqrt(len(keys))
        assert np.mean(stderr**2) == pytest.approx(1.15 * squares[stratified], rel=0.2)
        assert 0.9 < np.mean(np.abs(errors) < 2 * stderr) < 0.99
    assert squares[True] < 0.7 * squares[False]


@pytest.mark.slow
def test_jackknife_gives_the_error_of_a_mean_over_rows():
    def run(key):
        e = jd.sample_ensemble(key, SMALL, PARAMS, X, members=70, stratified="blocks")
        return e.jackknife(lambda e: -e.log_geometric[:, 0].mean())

    loss = jax.jit(jax.vmap(run))(jax.random.split(KEY, 300))
    assert np.mean(loss.stderr**2) == pytest.approx(float(np.var(loss.value)), rel=0.25)


def test_even_stratified_blocks_give_the_mean_net_of_one_hidden_layer():
    net = jd.mlp((50,), 4)
    params, x = problem(net, (6, 3))
    geometric = jd.sample_ensemble(KEY, net, params, x, members=100).geometric
    np.testing.assert_allclose(geometric, jax.nn.softmax(jd.apply(net, params, x)), atol=2e-6)


def test_no_noise_means_no_disagreement():
    ensemble = jd.sample_ensemble(KEY, jd.mlp((8, 8), 3, rate=0), PARAMS, X, members=50)
    assert not ensemble.mutual_information.any()
    assert ensemble.stderr.max() < 1e-7


@pytest.mark.slow
def test_traced_rates_and_gradients():
    def entropy(params, rate):
        return jd.sample_ensemble(
            KEY, jd.mlp((8, 8), 3, rate=rate), params, X, members=300
        ).entropy.mean()

    values, grads = jax.jit(jax.vmap(jax.value_and_grad(entropy), (None, 0)))(
        PARAMS, jnp.array([0.2, 0.5])
    )
    assert values[1] == pytest.approx(float(entropy(PARAMS, 0.5)), abs=1e-6)
    step = np.float32([0.01, 0, 0])
    up, down = (
        entropy((*PARAMS[:2], {**PARAMS[2], "b": PARAMS[2]["b"] + s}), 0.5) for s in (step, -step)
    )
    assert grads[2]["b"][1, 0] == pytest.approx(float(up - down) / 0.02, abs=1e-4)


@pytest.mark.slow
def test_memory_does_not_grow_with_members():
    net = jd.mlp((800, 800), 10)
    params, x = problem(net, (2000, 784))

    def memory(members):
        compiled = (
            jax.jit(lambda p, x: jd.sample_ensemble(KEY, net, p, x, members=members))
            .lower(params, x)
            .compile()
        )
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory(10_000) < 1.1 * memory(100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": 0}, "members .* got 0"),
        ({"members": 2.5}, "members .* got 2.5"),
        ({"stratified": "yes"}, "stratified must be True, False or"),
        ({"tolerance": 0.0}, "tolerance is 0.0"),
        ({"y": np.arange(20)}, r"y\[3\] is 3"),
        ({"y": np.zeros(3, int)}, r"y must have .*\(20,\), got \(3,\)"),
        ({"head": jd.Gaussian()}, "the net has its own"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        jd.sample_ensemble(KEY, SMALL, PARAMS, X, **options)
