import jax
import numpy as np
import pytest
from measures import quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxdrop as jd
from jaxdrop import acquisition, metrics
from jaxdrop.acquisition.shortlist import estimate_information

KEY = jax.random.key(0)
POOL = special.softmax(1.5 * np.random.default_rng(0).normal(size=(30, 12, 3)), -1)


def joint_information(pool, rows):
    """I(y_rows; member) in float64, from the table of every combination of labels."""
    joint = np.ones((len(pool), 1))
    for row in rows:
        joint = (joint[:, :, None] * pool[:, row, None, :]).reshape(len(pool), -1)
    return stats.entropy(joint.mean(0)) - stats.entropy(joint, axis=1).mean()


def running_information(pool, rows):
    return [joint_information(pool, rows[: k + 1]) for k in range(len(rows))]


def test_bald_takes_the_most_informative_rows():
    information = np.array([joint_information(POOL, [row]) for row in range(12)])
    batch = acquisition.bald(POOL, 5)
    assert batch.indices.tolist() == np.argsort(-information)[:5].tolist()
    assert_allclose(batch.scores, information[batch.indices], atol=1e-6)


def test_batch_bald_is_exact_while_the_labellings_fit():
    greedy = []
    for _ in range(5):
        left = set(range(12)) - set(greedy)
        greedy.append(max(left, key=lambda row: joint_information(POOL, [*greedy, row])))
    batch = acquisition.batch_bald(KEY, POOL, 5, configurations=3**4)
    assert batch.indices.tolist() == greedy
    assert_allclose(np.cumsum(batch.scores), running_information(POOL, greedy), atol=1e-5)


def test_sampled_labellings_estimate_the_joint_information_without_bias():
    run = jax.vmap(lambda key: acquisition.batch_bald(key, POOL, 8, configurations=100))
    indices, scores = map(np.asarray, run(jax.random.split(KEY, 40)))
    errors = scores.cumsum(1) - [running_information(POOL, rows) for rows in indices]
    assert np.abs(errors[:, :5]).max() < 1e-5 < errors[:, 5].std()  # 3^4 fit, and 3^5 do not
    assert np.abs(errors).max() < 0.06
    assert abs(errors[:, -1].mean()) < 3 * stats.sem(errors[:, -1])


def test_batch_bald_skips_the_copies_that_bald_takes():
    yes, no = [1, 0], [0, 1]
    pool = [[yes, yes, yes], [yes, yes, no], [no, no, yes], [no, no, yes]]
    assert acquisition.bald(pool, 2).indices.tolist() == [0, 1]
    batch = acquisition.batch_bald(KEY, pool, 3, configurations=2)
    assert batch.indices.tolist() == [0, 2, 1]
    assert_allclose(batch.scores, np.log(2) * np.array([1, 0.5, 0]), atol=1e-6)


def test_no_row_is_picked_twice_even_in_a_batch_whose_joint_would_underflow():
    pool = np.full((3, 200, 4), 0.25)
    batch = acquisition.batch_bald(KEY, pool, 200, configurations=8)
    assert sorted(batch.indices.tolist()) == list(range(200))
    assert_allclose(batch.scores, 0, atol=1e-5)


def test_a_large_pool_needs_little_more_memory_than_itself():
    pool = jax.ShapeDtypeStruct((100, 10_000, 10), np.float32)
    compiled = jax.jit(acquisition.batch_bald, static_argnums=2).lower(KEY, pool, 10).compile()
    # The table of all rows, classes and labellings would be 10 times the pool.
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 4 * pool.size


def test_a_pool_that_is_too_large_to_score_in_float64_gives_the_same_picks():
    pool = special.softmax(np.random.default_rng(0).normal(size=(8, 300, 2)), -1)
    real, greedy = np.arange(300) % 7 > 0, []
    for _ in range(3):
        left = set(np.flatnonzero(real)) - set(greedy)
        greedy.append(max(left, key=lambda row: joint_information(pool, [*greedy, row])))
    batch = acquisition.batch_bald(KEY, pool, 3, where=real)
    assert batch.indices.tolist() == greedy
    assert_allclose(np.cumsum(batch.scores), running_information(pool, greedy), atol=1e-12)


def information_of(pool):
    return special.entr(pool.mean(0)).sum(-1) - special.entr(pool).sum(-1).mean(0)


@pytest.mark.parametrize("spread", [1, 1e-3])  # Float32 alone cannot rank the second pool.
def test_the_shortlist_changes_no_pick(spread):
    rng = np.random.default_rng(0)
    pool = special.softmax(rng.normal(size=(900, 5)) + spread * rng.normal(size=(64, 900, 5)), -1)
    scores, (estimates, errors) = information_of(pool), estimate_information(pool)
    assert (abs(estimates - scores) < errors).all()
    assert_array_equal(acquisition.bald(pool, 20).indices, np.argsort(-scores)[:20])
    expected = acquisition.power_batch(KEY, scores, 20, 2)
    assert_allclose(acquisition.power_bald(KEY, pool, 20, 2), expected, 1e-6)


@pytest.mark.parametrize("pooling", ["mean", "sum", "max"])
def test_scores_are_pooled_over_the_real_tokens(pooling):
    pool, lengths = POOL.reshape(30, 4, 3, 3), [3, 1, 0, 2]
    real, scores = np.arange(3) < np.array(lengths)[:, None], information_of(pool) - 1
    expected = [getattr(np, pooling)(scores[row, :n]) if n else 0 for row, n in enumerate(lengths)]
    assert_allclose(acquisition.pooled_scores(scores, pooling, where=real), expected)
    expected = acquisition.pooled_scores(scores + 1, pooling, where=real)
    batch = acquisition.bald(
        np.where(real[..., None], pool, np.nan), 3, pooling=pooling, where=real
    )
    assert_allclose(batch, [np.argsort(-expected)[:3], -np.sort(-expected)[:3]])


@pytest.mark.slow
@pytest.mark.parametrize("power", [0, 2])
def test_power_batches_are_drawn_without_replacement_in_proportion_to_a_power(power):
    scores, keys = np.array([1.0, 2, 3]), jax.vmap(jax.random.key)(np.arange(20_000))
    draw = jax.jit(jax.vmap(lambda key: acquisition.power_batch(key, scores, 2, power).indices))
    first, second = np.transpose(draw(keys))
    p = scores**power / (scores**power).sum()
    pairs = (p / (1 - p))[:, None] * p
    counts, distinct = np.bincount(3 * first + second, minlength=9), ~np.eye(3, dtype=bool).ravel()
    assert stats.chisquare(counts[distinct], len(keys) * pairs.ravel()[distinct]).pvalue > 0.01


def test_rows_that_score_zero_come_last_in_random_order():
    indices = acquisition.power_batch(KEY, np.arange(50) == 30, 6).indices.tolist()
    assert indices[0] == 30 and indices[1:] != sorted(indices[1:])


def mean_information_with(pool, targets):
    joint = np.einsum("mry,mtz->rtyz", pool, targets) / len(pool)
    apart = joint.sum(3, keepdims=True) * joint.sum(2, keepdims=True)
    return special.rel_entr(joint, apart).sum((2, 3)).mean(1)


@pytest.mark.parametrize("spread", [3, 0.1])  # The second gives scores below 1e-5.
def test_epig_is_the_mean_information_between_a_label_and_the_real_targets(spread):
    logits = spread * np.random.default_rng(0).normal(size=(30, 307, 3))
    logits[:, 0, 0] = logits[:15, 1, 0] = logits[15:, 2, :2] = logits[:, -1, 2] = -np.inf
    pool, targets = np.split(special.softmax(logits, -1), [300], 1)
    real = np.arange(7) != 2
    expected, targets[:, 2] = mean_information_with(pool, targets[:, real]), np.nan
    assert_allclose(acquisition.epig_scores(pool, targets, target_where=real), expected, 2e-3)
    batch = acquisition.epig(pool, targets, 3, target_where=real)
    assert_array_equal(batch.indices, np.argsort(-expected)[:3])


@pytest.mark.slow
def test_epig_takes_traced_targets_beside_a_constant_pool():
    run = quick_jit(lambda targets, real: acquisition.epig(POOL, targets, 2, target_where=real))
    real = np.arange(12) < 5
    assert_allclose(run(POOL, real), acquisition.epig(POOL, POOL[:, real], 2), 1e-4)
    for bad in (POOL + 1, real), (POOL, real & False):
        assert_array_equal(run(*bad), [[12, 12], [np.nan, np.nan]])


def test_gaussian_information_is_exact_for_gaussian_means_and_else_an_upper_bound():
    means = 2 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    assert_allclose(metrics.gaussian_mutual_information(means, 0.5), np.log(9) / 2, 1e-3)
    members, y = stats.norm([-1, 2], [1, 0.5]), np.linspace(-9, 9, 2001)
    entropy = np.trapezoid(special.entr(members.pdf(y[:, None]).mean(1)), y)
    bound = metrics.gaussian_mutual_information([-1, 2], [1, 0.25])
    assert entropy - members.entropy().mean() < bound
    assert bound == pytest.approx(np.log((0.625 + 2.25) / 0.5) / 2)


@pytest.mark.slow
def test_gaussian_bald_picks_what_the_ensemble_scores_highest():
    x, net = jax.random.normal(KEY, (40, 3)), jd.mlp((16,), 2, head=jd.Gaussian())
    params = jd.init(KEY, net, x)
    mean, std = net.head.split(jd.sample_members(KEY, net, params, x, members=16))
    scores = jd.sample_ensemble(KEY, net, params, x, members=16).mutual_information
    expected = acquisition.top_batch(scores, 5)
    assert_allclose(acquisition.gaussian_bald(mean, std**2, 5), expected, 1e-4)


@pytest.mark.slow
def test_one_key_gives_a_pool_and_its_targets_the_same_members():
    x, net = jax.random.normal(KEY, (3000, 3)), jd.mlp((64,), 3)
    params = jd.init(KEY, net, x)
    pool, targets = (jd.sample_members(KEY, net, params, rows, members=20) for rows in (x, x[-7:]))
    assert_allclose(pool[:, -7:], targets, atol=1e-5)


def test_epig_refuses_mean_probabilities_even_with_as_many_rows_as_members():
    pool = np.random.default_rng(0).dirichlet([1, 1, 1], (5, 5))
    with pytest.raises(ValueError, match=r"target_probs must have shape \(members, rows"):
        acquisition.epig(pool, pool.mean(0), 1)


def test_rows_that_score_zero_come_last_at_any_power_above_zero():
    scores, key = np.append(np.zeros(5000), [0.1, 1e-40]), jax.random.key(0)
    assert {*acquisition.power_batch(key, scores, 2, 0.01).indices} == {5000, 5001}
    assert not acquisition.power_batch(key, scores, 2, 0).scores.any()
