"""Awkward data whose truth is known, because it is made here."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from jaxdrop.cli import main
from jaxdrop.estimators import DropoutClassifier, DropoutRegressor

pytestmark = pytest.mark.slow
QUICK = {"hidden": (32, 32), "rate": 0.05, "updates": [200], "members": 10}


def covered(intervals, y):
    return np.mean((intervals[..., 0] <= y) & (y <= intervals[..., 1]), axis=0)


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def line(rows, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 2))
    return x, 10 * x[:, 0] + generator.normal(size=rows)


@pytest.mark.parametrize("place", ["features", "targets", "new rows"])
def test_wild_cells_do_little_harm(place):
    (x, y), (new_x, new_y) = line(400), line(1000, seed=1)
    clean = rmse(DropoutRegressor(**QUICK).fit(x, y), new_x, new_y)
    {"features": x[:, 0], "targets": y, "new rows": new_x[:, 1]}[place][[3, 90]] = 9999
    assert rmse(DropoutRegressor(**QUICK).fit(x, y), new_x, new_y) < 1.3 * clean


def test_intervals_follow_the_skew_and_stay_above_zero():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(6000, 2))
    y = np.exp(x[:, 0] / 2 + generator.normal(size=6000))
    found = DropoutRegressor(**QUICK).fit(x[:1500], y[:1500]).predict_all(x[1500:])
    (lower, upper), mean, y = found["intervals"].T, found["mean"], y[1500:]
    assert lower.min() >= 0
    assert np.median((upper - mean) / (mean - lower)) > 1.5
    assert_allclose([np.mean(y < lower), np.mean(y > upper)], 0.05, atol=0.025)


def test_rare_large_targets_count_in_the_mean():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(4000, 2)), generator.uniform(0, 3, 1000)
    y[:30] = generator.normal(1000, 100, 30)
    model = DropoutRegressor(**QUICK).fit(x[:1000], y)
    assert model.predict(x[1000:]).mean() == pytest.approx(y.mean(), rel=0.15)


def test_a_class_of_thirty_rows_is_covered():
    generator = np.random.default_rng(0)
    y = np.r_[np.arange(1000) < 30, np.arange(4000) % 2].astype(int)
    x = generator.normal(size=(5000, 2)) + 1.5 * y[:, None]
    sets = DropoutClassifier(**QUICK).fit(x[:1000], y[:1000]).predict_set(x[1000:])
    assert min(sets[y[1000:] == label, label].mean() for label in (0, 1)) > 0.8
    assert sets.sum(1).mean() < 1.7


def test_groups_make_intervals_hold_for_new_groups():
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(400), 20)
    x = generator.normal(size=(400, 4))[groups] + 0.01 * generator.normal(size=(8000, 4))
    y = generator.normal(size=400)[groups] + 0.1 * generator.normal(size=8000)
    blind, told = (
        covered(
            DropoutRegressor(**QUICK).fit(x[:2000], y[:2000], groups=g).predict_interval(x[2000:]),
            y[2000:],
        )
        for g in (None, groups[:2000])
    )
    assert blind < 0.6 < 0.83 < told < 0.97


def test_times_make_intervals_allow_for_drift():
    generator, times = np.random.default_rng(0), np.arange(1100)
    x = np.c_[times, generator.normal(size=1100)]
    y = np.sin(times / 40) + 0.05 * generator.normal(size=1100)
    blind, told = (
        covered(
            DropoutRegressor(**QUICK).fit(x[:900], y[:900], times=t).predict_interval(x[900:]),
            y[900:],
        )
        for t in (None, pd.Timestamp("2020") + pd.to_timedelta(times[:900], "D"))
    )
    assert blind < 0.5 < 0.75 < told


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    age, smokes = generator.uniform(20, 60, 600).round(1), generator.random(600) < 0.25
    return pd.DataFrame(
        {
            "id": np.arange(600),
            "age": np.where(generator.random(600) < 0.05, np.nan, age),
            "smoker": pd.Categorical(np.where(smokes, "yes", "no")),
            "cost": (100 + age + 80 * smokes + 3 * generator.normal(size=600)).round(2),
        }
    )


def test_an_unseen_category_widens_intervals_and_sets(frame):
    x, y = frame.drop(columns="cost"), frame["cost"].to_numpy()
    model, unseen = DropoutRegressor(**QUICK).fit(x, y), x.assign(smoker="sometimes")
    known, unknown = model.predict_all(x), model.predict_all(unseen)
    assert (np.diff(unknown["intervals"]) > np.diff(known["intervals"])).all()
    assert covered(unknown["intervals"], y) > 0.85
    assert unknown["mean"].mean() == pytest.approx(y.mean(), abs=4)
    assert unknown["variance"].mean() == pytest.approx(0.25 * 0.75 * 80**2, rel=0.2)
    classifier = DropoutClassifier(**QUICK).fit(x, y > 175)
    assert classifier.predict_set(x).sum(1).mean() < 1.1
    assert classifier.predict_set(unseen).all()


def test_a_frame_gives_the_model_that_the_command_gives(frame, tmp_path):
    frame.to_csv(table := tmp_path / "table.csv", index=False)
    frame.loc[:9, "smoker"] = None
    frame.to_csv(new := tmp_path / "new.csv", index=False)
    main(["fit", str(table), "--target", "cost", "--out", model := str(tmp_path / "model")])
    main(["predict", model, str(new), "--out", out := str(tmp_path / "out.csv"), "--id", "id"])
    training = pd.read_csv(table)
    same = DropoutRegressor().fit(training.drop(columns="cost"), training["cost"])
    expected = same.predict_interval(frame.drop(columns="cost"))
    assert_allclose(pd.read_csv(out)[["id", "lower", "upper"]], np.c_[frame["id"], expected], 1e-6)


def test_fit_reports_each_class_on_the_latest_rows(frame, tmp_path, capsys):
    frame.to_csv(table := tmp_path / "table.csv", index=False)
    main(["fit", str(table), "--target", "smoker", "--time", "id", "--out", str(tmp_path / "m")])
    said, latest = capsys.readouterr().out, frame["smoker"][480:].value_counts()
    assert "120 held-out rows from the latest times" in said
    assert all(f"% of {count}\n" in said for count in latest)


def test_two_groups_are_too_few_to_measure_on_but_still_give_a_model(frame, tmp_path, capsys):
    frame.to_csv(table := tmp_path / "table.csv", index=False)
    main(["fit", str(table), "--target", "cost", "--group", "smoker", "--out", str(tmp_path / "m")])
    assert "quality is unknown" in capsys.readouterr().out
    assert (tmp_path / "m").exists()


def test_sparse_rows_and_another_order_give_the_same_model():
    x, y = line(200)
    x[x < 0] = 0
    order = np.random.default_rng(0).permutation(200)
    expected = DropoutRegressor(**QUICK).fit(x, y).predict_interval(x)
    model = DropoutRegressor(**QUICK).fit(sparse.csc_matrix(x[order]), y[order])
    assert_array_equal(model.predict_interval(sparse.coo_array(x)), expected)


def test_weights_move_the_fit_to_the_weighted_answer():
    x, y = np.random.default_rng(0).integers(0, 2, (800, 2)), np.arange(800) % 2
    model = DropoutRegressor(**QUICK).fit(x, y, sample_weight=1 + 3 * y)
    assert model.predict(x).mean() == pytest.approx(0.8, abs=0.04)
    classifier = DropoutClassifier(**QUICK, class_weight={0: 1, 1: 4}).fit(x, y)
    assert classifier.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_several_targets_each_get_their_own_scale_and_intervals():
    x, y = line(3000)
    y = np.c_[y, 1e4 * x[:, 1] + 5e3 * np.random.default_rng(1).normal(size=3000)]
    model = DropoutRegressor(**QUICK).fit(x[:1000], y[:1000])
    mean, std = model.predict(x[1000:], return_std=True)
    assert_allclose(std.mean(0), (mean - y[1000:]).std(0), rtol=0.3)
    assert_allclose(covered(model.predict_interval(x[1000:]), y[1000:]), 0.9, atol=0.04)
    labels = np.where(x > 0, "up", "down")
    classifier = DropoutClassifier(**QUICK).fit(x[:1000], labels[:1000])
    assert np.mean(classifier.predict(x[1000:]) == labels[1000:]) > 0.97
    assert [sets.shape for sets in classifier.predict_set(x[:5])] == [(5, 2), (5, 2)]
