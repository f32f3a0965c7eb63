import json

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from oracle import KEY, every_sub_network, outputs, problem
from scipy import special

import jaxdrop as jd
from jaxdrop.ensemble.members import member_keys

DEEP, SHALLOW = jd.mlp((5, 5), 3), jd.mlp((10,), 3)
Y = np.arange(40) % 3


def reports(net, count, **options):
    params, x = problem(net, (40, 4))
    keys = jax.random.split(KEY, count)
    return [
        jd.analysis.compare(key, net, params, x, Y, convergence=False, **options) for key in keys
    ]


@pytest.fixture(scope="module")
def report():
    return jd.analysis.compare(KEY, DEEP, *problem(DEEP, (40, 4)), Y, members=256)


def test_exact_rows_match_brute_force(report):
    params, x = problem(DEEP, (40, 4))
    logits, weights = every_sub_network(DEEP, params, x)
    net = special.softmax(outputs(DEEP, params, x, [1, 1]), -1)
    for mean, probs in {
        "geometric": special.softmax(np.average(logits, 0, weights), -1),
        "arithmetic": np.average(special.softmax(logits, -1), 0, weights),
    }.items():
        row = report.predictors[f"exact {mean}"]
        expected = {
            "distance": np.sqrt(((probs - net) ** 2).sum(1).mean()),
            "kl": special.rel_entr(probs, net).sum(1).mean(),
            "log_loss": -np.log(probs / net)[np.arange(40), Y].mean(),
            "accuracy": np.mean(probs.argmax(1) == Y) - np.mean(net.argmax(1) == Y),
            "agreement": np.mean(probs.argmax(1) == net.argmax(1)) - 1,
        }
        assert {name: gap.value for name, gap in row.gaps.items()} == pytest.approx(
            expected, abs=1e-5
        )
        assert row.gaps["distance"].verdict == "real"


def test_one_hidden_layer_is_equal_to_rounding():
    (report,) = reports(SHALLOW, 1, members=64)
    for name in ("exact geometric", "sampled geometric"):
        assert {gap.verdict for gap in report.predictors[name].gaps.values()} == {"rounding"}


@pytest.mark.slow
def test_sampling_noise_is_not_called_real():
    found = reports(SHALLOW, 60, members=64, stratified=False, exact=False)
    verdicts = [
        {gap.verdict for gap in r.predictors["sampled geometric"].gaps.values()} for r in found
    ]
    assert verdicts.count({"noise"}) >= 59


@pytest.mark.slow
def test_debiased_gaps_and_their_errors_agree_with_the_exact_ones(report):
    found, truth = (
        reports(DEEP, 60, members=256, exact=False),
        report.predictors["exact geometric"].gaps,
    )
    for name in ("distance", "kl", "log_loss", "accuracy"):
        value, stderr, _ = zip(
            *(r.predictors["sampled geometric"].gaps[name] for r in found), strict=True
        )
        assert 0.6 < np.mean(stderr) / np.std(value) < 1.7, name
        if name != "accuracy":
            assert abs(np.mean(value) - truth[name].value) < 0.5 * np.std(value), name
    assert all(r.predictors["sampled arithmetic"].gaps["distance"].verdict == "real" for r in found)


def test_convergence_is_what_sample_ensemble_gives(report):
    params, x = problem(DEEP, (40, 4))
    points = report.convergence["arithmetic, stratified"]
    assert [point.members for point in points] == [4, 16, 64, 256]
    e = jd.sample_ensemble(KEY, DEEP, params, x, members=16, stratified="blocks")
    squares = (e.arithmetic - jax.nn.softmax(jd.apply(DEEP, params, x))) ** 2
    assert points[1].gaps["distance"][0] == pytest.approx(np.sqrt(squares.sum(1).mean()), 1e-4)


def test_members_that_are_alone_keep_a_unit_as_independent_ones_do():
    def kept(alone):
        keys = member_keys(KEY, 0, np.arange(8), np.array([8]), "blocks", np.bool_(alone))
        return jax.vmap(lambda key: jax.random.bernoulli(key, 0.5, (4000,)))(keys).sum(0)

    assert (kept(False) == 4).all()
    np.testing.assert_allclose([kept(True).mean(), kept(True).var()], [4, 2], atol=0.15)


def test_text_html_figure_and_json(report, tmp_path):
    accuracy = f"{report.predictors['exact geometric'].scores['accuracy']:.4f}"
    for text in (str(report), report._repr_html_()):
        assert all(part in text for part in (accuracy, "1,024 sub-networks", "±", "real"))
    report.to_json(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (
        saved["predictors"]["sampled geometric"]["gaps"]["kl"]
        == report.predictors["sampled geometric"].gaps["kl"]._asdict()
    )
    ax = report.plot("log_loss")
    assert "geometric, independent" in ax.get_legend_handles_labels()[1]
    plt.close(ax.figure)


def test_regression():
    net = jd.mlp((8,), 1, rate=0.3, head=jd.Gaussian(0.5))
    params, x = problem(net, (30, 4))
    rows = jd.analysis.compare(
        KEY, net, params, x, x[:, 0], members=512, convergence=False
    ).predictors
    rmse = np.sqrt(np.mean((outputs(net, params, x, [1]) - x[:, :1]) ** 2))
    assert rows["mean net"].scores["rmse"] == pytest.approx(rmse, 1e-5)
    assert rows["exact geometric"].gaps["kl"].verdict == "rounding"
    for source in ("exact", "sampled"):  # the mixture has the mean net's mean, but is wider
        gaps = rows[f"{source} arithmetic"].gaps
        assert gaps["kl"].verdict == "real"
        assert gaps["distance"].verdict != "real"
    sampled, exact = (rows[f"{s} arithmetic"].gaps["log_loss"] for s in ("sampled", "exact"))
    assert abs(sampled.value - exact.value) < 4 * sampled.stderr


def test_bad_input_is_named():
    params, x = problem(DEEP, (40, 4))
    with pytest.raises(ValueError, match=r"members .* got 0"):
        jd.analysis.compare(KEY, DEEP, params, x, Y, members=0)
    with pytest.raises(ValueError, match=r"y\[0\] is -1"):
        jd.analysis.compare(KEY, DEEP, params, x, Y - 1)
    with pytest.raises(ValueError, match="mean net's prediction must be finite"):
        jd.analysis.compare(KEY, DEEP, jax.tree.map(lambda a: a * np.nan, params), x, Y)


@pytest.mark.parametrize(("rate", "members"), [(0.333, 96), (0.01, 8)])
@pytest.mark.slow
def test_blocks_that_happen_to_be_alike_prove_no_gap(rate, members):
    found = reports(jd.mlp(9, 3, rate=rate), 20, members=members, exact=False)
    assert all(r.predictors["sampled geometric"].gaps["distance"].verdict != "real" for r in found)


def test_half_precision_hides_no_gap():
    params, x = jax.tree.map(lambda a: a.astype(jax.numpy.bfloat16), problem(DEEP, (40, 4)))
    rows = jd.analysis.compare(KEY, DEEP, params, x, Y, members=256, convergence=False).predictors
    assert rows["exact geometric"].gaps["distance"].verdict == "real"


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 1e-6), (np.float64, 1e-14)])
@pytest.mark.slow
def test_the_equality_in_64_bits(dtype, largest):
    net = jd.Net([jd.Dropout(0.3), jd.Dense(3)])
    params, x = problem(net, (40, 4))
    with jax.enable_x64():
        params = jax.tree.map(np.float64, params)
        row = jd.analysis.compare(
            KEY, net, params, dtype(x), Y, members=4, convergence=False
        ).predictors["exact geometric"]
    assert row.gaps["distance"].verdict == "rounding"
    assert row.largest_difference < largest
