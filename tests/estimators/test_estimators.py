import signal
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator
from tqdm import tqdm

import jaxdrop as jd
from jaxdrop.estimators import DropoutClassifier, DropoutRegressor
from jaxdrop.estimators.inputs import as_examples
from jaxdrop.estimators.rows import by_content, hold_out

SMALL = {"hidden": (16,), "rate": 0.05, "updates": [60], "learning_rate": 0.03, "members": 8}
IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize("kind", [DropoutClassifier, DropoutRegressor])
@pytest.mark.slow
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(**SMALL), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.slow
def test_other_folds_and_rates_do_not_compile_anew(compiles):
    x, y = IRIS[0][:149], IRIS[1][:149]  # folds of unequal size
    pipeline = make_pipeline(MinMaxScaler(), DropoutClassifier(**SMALL | {"hidden": 17}))
    search = GridSearchCV(pipeline, {"dropoutclassifier__rate": [0.1, 0.2]}, refit=False)
    scores = []
    assert compiles(lambda: pipeline.fit(x[::-1][:120], y[::-1][:120]).predict(x))
    assert not compiles(lambda: (search.fit(x, y), scores.extend(cross_val_score(pipeline, x, y))))
    assert min(search.best_score_, np.mean(scores)) > 0.9


@pytest.mark.slow
def test_regression_is_scaled_calibrated_and_covers(tmp_path):
    x, y = make_friedman1(5000, noise=1.0, random_state=0)
    x, y = 1e4 * x + 1e9, 1e3 * y + 1e12
    model = DropoutRegressor((64,), rate=(0.01, 0.7), updates=[400]).fit(x[:2000], y[:2000])
    (mean, std), y = model.predict(x[2000:], return_std=True), y[2000:]
    lower, upper = model.predict_interval(x[2000:], coverage=0.8).T
    assert model.rate_ == 0.01
    assert np.std(mean - y) < 1500
    assert np.mean(((mean - y) / std) ** 2) == pytest.approx(1, abs=0.3)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.8, abs=0.06)
    np.testing.assert_allclose(model.predict_uncertainty(x[2000:])["variance"], std**2)
    jd.save(tmp_path / "model", model)
    np.testing.assert_array_equal(jd.load(tmp_path / "model").predict(x[2000:]), mean)


@pytest.mark.slow
def test_conformal_rows_change_nothing_else():
    x, y = IRIS[0] + np.arange(150)[:, None] / 1e4, IRIS[1]
    options = SMALL | {"conformal_fraction": 0.3}
    model, order = DropoutClassifier(**options).fit(x, y), by_content(x, y)
    held = order[hold_out(model.seed_, 0.3, np.zeros(150), None, None).held]
    other_y = y.copy()
    other_y[held] = (y[held] + 1) % 3
    other = DropoutClassifier(**options).fit(x, other_y)
    np.testing.assert_array_equal(other.predict_proba(x), model.predict_proba(x))
    assert other.predict_set(x, 0.7).sum() > 1.5 * model.predict_set(x, 0.7).sum()


def test_sets_hold_the_top_class_and_too_few_rows_give_all(tmp_path):
    x, y = pd.DataFrame(IRIS[0], columns=list("abcd")), np.array(["x", "y", "z"], object)[IRIS[1]]
    jd.save(tmp_path / "model", DropoutClassifier(**SMALL).fit(x, y))
    model = jd.load(tmp_path / "model")
    sets = model.predict_set(x, coverage=0.05)
    assert (model.classes_[sets.argmax(1)] == model.predict(x)).all()
    assert model.predict_set(x, coverage=0.99).all()
    assert set(model.predict_uncertainty(x)) == {"entropy", "margin", "mutual_information"}
    few = DropoutRegressor(**SMALL).fit(IRIS[0][::5], IRIS[1][::5])
    assert few.predict_interval(IRIS[0][:1]).tolist() == [[-np.inf, np.inf]]
    with pytest.raises(ValueError, match=r"coverage .* got 90"):
        model.predict_set(x, coverage=90)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [0] * 150}, "too few different groups"),
        ({"times": [3] * 150}, "too few different groups or times"),
        ({"groups": [0, None] * 75}, "groups must have no missing entries"),
        ({"times": ["1 May", "2 May"] * 75}, "not text"),
        ({"groups": [0, 1]}, "inconsistent numbers of samples"),
        ({"sample_weight": -np.ones(150)}, "negative"),
    ],
)
def test_bad_weights_groups_and_times_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DropoutClassifier(**SMALL).fit(*IRIS, **options)


@pytest.mark.parametrize(
    ("y", "class_weight", "message"),
    [
        (["a", "b", None] * 50, None, "no missing entries"),
        (IRIS[1], {0: 1, 1: -1}, "positive weights"),
        (IRIS[1], {"0": 2}, r"the classes are \[0, 1, 2\]"),
    ],
)
def test_a_failed_fit_names_its_cause_and_leaves_no_model(y, class_weight, message):
    model = DropoutClassifier(**SMALL, class_weight=class_weight)
    model.conformal_scores_ = "of an earlier fit"
    with pytest.raises(ValueError, match=message):
        model.fit(IRIS[0], y)
    with pytest.raises(NotFittedError):
        model.predict(IRIS[0])


def test_a_frame_keeps_numbers_that_came_as_text_and_names_what_it_leaves_out(caplog):
    frame = pd.DataFrame({"a": ["?", *(str(n / 8) for n in range(1, 40))], "id": range(40)})
    examples = as_examples(DropoutRegressor(), frame, np.arange(40), None, None, None)
    np.testing.assert_array_equal(examples.x[np.argsort(examples.y)][1:, 0], np.arange(1, 40) / 8)
    assert "id: it numbers the rows" in caplog.text


def test_too_many_features_and_useless_frames_are_refused():
    with pytest.raises(ValueError, match="at most 20,000 features"):
        DropoutRegressor().fit(sparse.csr_array((100, 10**7)), np.arange(100))
    with pytest.raises(ValueError, match="a: it is the same in every row"):
        DropoutRegressor().fit(pd.DataFrame({"a": [1] * 9}), np.arange(9))


@pytest.mark.slow
def test_an_interrupt_stops_every_net(monkeypatch, request):
    # A background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls = []

    def interrupt(*_):
        calls.append(None)
        if len(calls) == 6:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(tqdm, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        DropoutClassifier(**SMALL | {"updates": [3200]}).fit(*IRIS)
    assert len(calls) < 100  # One net alone has 100 batches.
