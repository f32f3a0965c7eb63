import jax
import numpy as np
import pytest
from oracle import (
    KEY,
    assert_classifies_like,
    assert_regresses_like,
    every_sub_network,
    outputs,
    problem,
)
from scipy import special

import jaxdrop as jd

NET = jd.mlp((4,), 3)
X, Y = problem(NET, (5, 2))[1], np.arange(5) % 3
EACH = [problem(NET, (5, 2), seed)[0] for seed in range(3)]


def test_nets_with_and_without_dropout_count_alike():
    (first, weights), second = every_sub_network(NET, EACH[0], X), outputs(NET, EACH[1], X, [1])
    third = np.float64(jd.sample_members(KEY, NET, EACH[2], X, members=8))
    parts = [
        jd.exact_ensemble(NET, EACH[0], X, y=Y),
        jd.predict(NET, EACH[1], X, y=Y),
        jd.sample_ensemble(KEY, NET, EACH[2], X, y=Y, members=8),
    ]
    joined = jd.join(parts)
    every = np.concatenate([first, second[None], third])
    assert_classifies_like(joined, every, np.concatenate([weights, [1], np.full(8, 1 / 8)]), Y)
    assert (joined.members == 16 + 1 + 8).all()

    means = np.float64([part.arithmetic for part in parts])
    between = special.entr(means.mean(0)).sum(-1) - special.entr(means).sum(-1).mean(0)
    np.testing.assert_allclose(joined.between_nets.mutual_information, between, atol=2e-6)
    among = joined.mutual_information - between
    np.testing.assert_allclose(joined.among_masks.mutual_information, among, atol=2e-6)
    np.testing.assert_allclose(joined.stderr, parts[2].stderr / 3, atol=1e-6)
    np.testing.assert_allclose(joined.stderr_of_nets, means.std(0, ddof=1) / 3**0.5, atol=1e-6)


def test_regression_splits_its_variance():
    net = jd.mlp((4,), 3, head=jd.Gaussian(2.0))
    each = np.array([every_sub_network(net, params, X)[0] for params in EACH])
    y = np.ones((5, 3))
    joined = jd.join([jd.exact_ensemble(net, params, X, y=y) for params in EACH])
    means = each.reshape(-1, 5, 3)
    assert_regresses_like(joined, means, np.full_like(means, 2), y)
    np.testing.assert_allclose(joined.between_nets.disagreement, each.mean(1).var(0), atol=1e-5)
    np.testing.assert_allclose(joined.among_masks.disagreement, each.var(1).mean(0), atol=1e-5)


@pytest.mark.parametrize("counts", [(256, 256), (256, 128)])
def test_standard_errors_are_honest(counts):
    # Equal counts get one key and one net, whose errors then add up and do not average out.
    alike = counts[0] == counts[1]
    nets = [EACH[0], EACH[0 if alike else 1]]

    def run(key):
        parts = [
            jd.sample_ensemble(key, NET, p, X, members=n, stratified=False)
            for p, n in zip(nets, counts, strict=True)
        ]
        joined = jd.join(parts)
        return joined.arithmetic, joined.stderr

    means, stderr = jax.jit(jax.vmap(run))(jax.random.split(KEY, 400))
    assert 0.9 < np.mean(stderr**2) / means.var(0).mean() < (1.4 if alike else 2.6)


def test_jackknife_works_on_the_joined_blocks():
    parts = [jd.sample_ensemble(KEY, NET, params, X, members=8, y=Y) for params in EACH]
    logits = np.array([jd.sample_members(KEY, NET, params, X, members=8) for params in EACH])
    by_member = jax.nn.softmax(logits).mean(0)
    found = jd.join(parts).jackknife(lambda e: e.arithmetic).stderr
    np.testing.assert_allclose(found, by_member.std(0, ddof=1) / 8**0.5, atol=1e-6)


def test_unlike_ensembles_are_refused():
    one = jd.predict(NET, EACH[0], X)
    for others, message in [
        ([jd.predict(NET, EACH[0], X[:2])], "same rows"),
        ([jd.predict(NET, EACH[0], X, y=Y)], "given y"),
        ([jd.predict(jd.Net(NET.layers, jd.Bernoulli()), EACH[0], X)], "kind of head"),
        ([one.arithmetic], "list of Ensemble"),
    ]:
        with pytest.raises(ValueError, match=message):
            jd.join([one, *others])
