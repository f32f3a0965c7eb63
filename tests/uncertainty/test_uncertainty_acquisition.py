import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxdrop import acquisition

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
