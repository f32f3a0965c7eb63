"""The table holds the plain measures, of the rows and of each resample."""

import jax
import numpy as np
import pytest
from measures import KEY
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxdrop as jd
from jaxdrop import metrics
from jaxdrop.analysis import evaluate
from jaxdrop.analysis.evaluation import weighted

RNG = np.random.default_rng(0)
# These are 30 sequences of 4 tokens. Rounding makes ties, and the first sequence is all padding.
PROBS = special.softmax(RNG.normal(size=(30, 4, 3)).round(), -1)
LABELS = (np.log(PROBS) + RNG.gumbel(size=PROBS.shape)).argmax(-1)
REAL = np.arange(4) < np.arange(30)[:, None] % 5
MEAN, TARGETS = RNG.normal(size=(2, 30, 4, 2))
VARIANCE = RNG.integers(1, 4, MEAN.shape) / 2
NOVEL = special.softmax(RNG.normal(size=(25, 3)).round() / 2, -1)


def of_classes(probs, labels, where=None):
    each = metrics.accuracy, metrics.nll, metrics.brier, metrics.ece, metrics.aurc
    return [measure(probs, labels, where=where) for measure in each]


def of_regression(mean, variance, targets, where=None):
    return [
        metrics.rmse(mean, targets, where=where),
        -metrics.gaussian_log_likelihood(mean, variance, targets, where=where),
        metrics.gaussian_crps(mean, variance, targets, where=where),
        metrics.regression_calibration_error(mean, variance, targets, where=where),
        metrics.risk_coverage(variance, (mean - targets) ** 2, where=where).area,
    ]


def of_detection(*sets):
    return [metrics.auroc(*sets), metrics.average_precision(*sets), metrics.fpr_at_recall(*sets)]


@pytest.fixture
def drawn(monkeypatch):
    """Record the rows, and the novel rows, of the test set and then of each resample."""
    rows, draw = [], weighted.draw

    def recording(*arguments):
        for block in draw(*arguments):
            for both in zip(block.counts, block.novel_counts, strict=True):
                rows.append([np.repeat(np.arange(len(counts)), counts) for counts in both])
            yield block

    monkeypatch.setattr(weighted, "draw", recording)
    return rows


@pytest.mark.parametrize(
    ("measures", "arrays"),
    [
        (of_classes, (PROBS, LABELS)),
        (of_classes, (PROBS[..., 0], LABELS == 0)),
        (of_regression, (MEAN, VARIANCE, TARGETS)),
    ],
    ids=["classes", "binary", "regression"],
)
@pytest.mark.parametrize("where", [None, REAL])
def test_each_resample_gets_the_plain_measures_of_its_rows(drawn, measures, arrays, where):
    prediction = arrays[0] if len(arrays) == 2 else arrays[:2]
    table = evaluate(KEY, prediction, arrays[-1], where=where, resamples=4)
    if where is not None:
        arrays = [array[where.any(1)] for array in (*arrays, where)]
    expected = [measures(*(array[rows] for array in arrays)) for rows, _ in drawn]
    assert_allclose(table.values[0].T, expected)


@pytest.mark.parametrize(
    ("novelty", "score"), [(None, metrics.entropy), ("max_probability", lambda p: -p.max(-1))]
)
def test_each_resample_gets_the_plain_measures_of_detection(drawn, novelty, score):
    probs, novel = PROBS[:, 0], np.concatenate([NOVEL, PROBS[:9, 0]])
    table = evaluate(KEY, probs, LABELS[:, 0], novel=novel, novelty=novelty, resamples=20)
    expected = [of_detection(score(probs[rows]), score(novel[others])) for rows, others in drawn]
    assert_allclose(table.values[0, 5:].T, expected)
    alone = evaluate(KEY, probs, LABELS[:, 0], resamples=20)
    assert_allclose(table.values[0, :5], alone.values[0])


def test_a_sequence_is_as_novel_as_the_mean_of_its_real_labels():
    probs, novel = PROBS[..., 0], PROBS[..., 1] / 2
    table = evaluate(
        KEY, probs, LABELS == 0, where=REAL, novel=novel, novel_where=~REAL, resamples=2
    )
    sets = (
        np.ma.array(stats.bernoulli(p).entropy(), mask=~real).mean(1).compressed()
        for p, real in [(probs, REAL), (novel, ~REAL)]
    )
    assert_allclose(table.values[0, 5:, 0], of_detection(*sets))


def test_intervals_have_the_width_of_theory_and_paired_differences_are_narrower():
    rng = np.random.default_rng(0)
    y = rng.normal(size=1000)
    methods = {"exact": (0 * y, 1), "biased": (0 * y + 0.2, 1)}
    table = evaluate(KEY, methods, y, level=0.9)
    for result, terms in [
        (table["exact"], -stats.norm.logpdf(y)),
        (table.against("exact")["biased"], stats.norm.logpdf(y) - stats.norm.logpdf(y, 0.2)),
    ]:
        value, lower, upper = result["log_loss"]
        assert_allclose(value, terms.mean())
        assert_allclose([value - lower, upper - value], 1.645 * stats.sem(terms), 0.15)


def test_a_binary_method_and_its_two_columns_get_the_same_numbers_side_by_side():
    p, labels = PROBS[:, 0, 0], 1 * (LABELS[:, 0] == 0)
    table = evaluate(KEY, {"one": p, "two": metrics.two_classes(p)}, labels, resamples=9)
    assert_allclose(*table.values)


def test_text_html_and_the_data_frame_hold_the_same_numbers():
    name = "<b>$p$ & co</b>"
    table = evaluate(KEY, {name: PROBS, "other": PROBS[::-1]}, LABELS, resamples=50)
    interval = table[name]["brier"]
    cell = "{:.3f} [{:.3f}, {:.3f}]".format(*interval)
    assert cell in str(table) and name in str(table)
    page = table._repr_html_()
    assert cell in page and "&lt;b&gt;$p$ &amp; co" in page
    assert "<b>" not in page + table.against(name)._repr_html_()
    frame = table.to_frame()
    assert frame.shape == (10, 3) and frame.loc[name, "brier"].to_dict() == interval._asdict()
    with pytest.raises(KeyError, match="the methods are"):
        table.against("third")


def test_methods_have_any_names_and_binary_labels_any_type():
    p, labels = PROBS[:, 0, 0], LABELS[:, 0] == 0
    table = evaluate(KEY, {0.5: p, "two": metrics.two_classes(p)}, labels, resamples=2)
    assert [*table] == [0.5, "two"] and "three" not in table
    assert_allclose(table.values[:, 0, 0], np.mean((p > 0.5) == labels))


@pytest.mark.parametrize("unit", [1e-5, 1e8])
def test_the_text_keeps_its_digits_in_any_unit(unit):
    table = evaluate(KEY, (unit * MEAN, unit**2), unit * TARGETS, resamples=2)
    assert f" {unit**2 * np.mean((MEAN - TARGETS) ** 2):.3e} [" in str(table)


RATES = np.full(LABELS.shape, 0.1)
COUNTS = jd.Ensemble(
    RATES,
    *[None] * 5,
    log_likelihood=stats.poisson.logpmf(LABELS, RATES).sum(-1),
    noise=RATES,
    disagreement=0 * RATES,
    head=jd.Poisson(),
)


def test_counts_get_no_measure_that_assumes_a_gaussian():
    table = evaluate(KEY, {"gaussian": (RATES, 1), "counts": COUNTS}, LABELS, resamples=2)
    assert table.measures == ("rmse", "log_loss", "aurc") and "left out" in str(table)
    assert_allclose(
        table["counts"]["log_loss"].value, -4 * stats.poisson.logpmf(LABELS, 0.1).mean()
    )


GAUSSIAN = {"a": (MEAN, VARIANCE)}


@pytest.mark.parametrize(
    ("methods", "y", "options", "message"),
    [
        ({}, LABELS, {}, "one or more classifiers"),
        ({"b": PROBS} | GAUSSIAN, LABELS, {}, "one or more classifiers, or"),
        ({"a": PROBS, "b": PROBS[:9]}, LABELS, {}, r"methods\['b'\]: labels must have shape"),
        (GAUSSIAN, TARGETS, {"novel": {"b": 0}}, r"novel must have the names \['a'\]"),
        (GAUSSIAN, TARGETS, {"novel": GAUSSIAN, "novelty": "entropy"}, r"one of \['variance'\]"),
        (PROBS, LABELS, {"novel": np.full((5, 2), 0.5)}, r"\(5, 2\) does not go with"),
        (PROBS[:, 0], LABELS[:, 0], {"novel": PROBS}, r"\(30, 4, 3\) does not go with"),
        (PROBS[:, 0], LABELS[:, 0], {"novel": NOVEL[0]}, r"\(3,\) does not go with"),
        (PROBS[:, 0, 0], LABELS[:, 0] == 0, {"novel": NOVEL}, r"\(25, 3\) does not go with"),
        (COUNTS.replace(log_likelihood=None), LABELS, {}, "computed with y="),
        (COUNTS.replace(noise=None, disagreement=None), LABELS, {}, "keep must hold"),
        (PROBS, LABELS, {"novelty": "entropy"}, "need novel"),
        ((MEAN, VARIANCE, MEAN), TARGETS, {}, r"must be \(mean, variance\)"),
        (MEAN, TARGETS, {}, "a regression is a tuple"),
        (PROBS, LABELS, {"level": 95}, "level must be"),
    ],
)
def test_bad_input_is_named(methods, y, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(KEY, methods, y, **options)


@pytest.mark.slow
@pytest.mark.parametrize("head", [jd.Softmax(), jd.Bernoulli(), jd.Gaussian(), jd.Poisson()])
def test_an_ensemble_of_each_head_is_read(head):
    x, net = jax.random.normal(KEY, (30, 5)), jd.mlp((8,), 4, head=head)
    y = LABELS[:, 0] if head == jd.Softmax() else LABELS % 2
    params, real = jd.init(KEY, net, x), REAL[:, 0]
    own, novel = (jd.sample_ensemble(KEY, net, params, a, y=y, members=8) for a in (x, 3 * x))
    options = {"novelty": "mutual_information", "where": real, "resamples": 2}
    table = evaluate(KEY, own, y, novel=novel, **options)
    if head.has_labels:
        expected = of_classes(own.arithmetic, y, real)
    else:
        expected = of_regression(own.mean, own.variance, y, real)
        expected[1] = -own.log_likelihood[real].mean()
    if head == jd.Poisson():
        del expected[2:4]
    first, second = (each.mutual_information.reshape(30, -1).mean(1) for each in (own, novel))
    assert_allclose(table.values[0, :, 0], expected + of_detection(first[real], second), 1e-5)
    assert ("mixture" in str(table)) != head.has_labels
