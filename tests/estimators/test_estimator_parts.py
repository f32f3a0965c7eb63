import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxdrop as jd
from jaxdrop.estimators import wild
from jaxdrop.estimators.rows import by_content, draw, hold_out, make_folds
from jaxdrop.estimators.scaling import Scaling

SEEDS = st.integers(0, 2**30)


@given(SEEDS, st.integers(1, 500))
def test_each_row_is_drawn_as_often_as_its_weight_says(seed, count):
    weights = np.random.default_rng(seed).integers(0, 9, 20) + np.eye(20)[0]
    drawn = np.bincount(draw(weights, count), minlength=20)
    assert np.abs(drawn - count * weights / weights.sum()).max() < 1 + 1e-9
    assert not drawn[weights == 0].any()


@given(SEEDS)
def test_folds_hold_out_each_row_once_and_share_out_each_class(seed):
    y = np.random.default_rng(seed).choice(3, 203, p=[0.06, 0.34, 0.6])
    folds = make_folds(seed, y, None, None)
    assert sorted(np.concatenate([fold.held for fold in folds])) == list(range(203))
    assert all(sorted([*fold.train, *fold.held]) == list(range(203)) for fold in folds)
    assert np.ptp([np.bincount(y[fold.held], minlength=3) for fold in folds], axis=0).max() <= 2
    held = hold_out(seed, 0.2, y, None, None).held
    assert np.abs(np.bincount(y[held], minlength=3) - 0.2 * np.bincount(y)).max() <= 1


def test_many_numbers_are_held_out_an_eighth_at_a_time():
    folds = make_folds(0, np.arange(800.0), None, None)
    assert [len(fold.held) for fold in folds] == [100] * 4
    assert len(np.unique([fold.held for fold in folds])) == 400


@given(SEEDS, st.booleans(), st.booleans())
def test_no_fold_learns_from_its_own_groups_or_from_its_future(seed, by_group, by_time):
    y, groups, times = np.random.default_rng(seed).integers(0, 30, (3, 600))
    chosen = groups if by_group else None, times if by_time else None
    folds = [*make_folds(seed, y, *chosen), hold_out(seed, 0.2, y, *chosen)]
    for train, held in folds:
        assert bool(set(groups[train]) & set(groups[held])) != by_group
        assert (times[train].max() < times[held].min()) == by_time


def test_the_latest_time_is_held_out_even_if_it_has_most_rows():
    times = np.repeat([0, 1], [10, 90])
    for fold in (*make_folds(0, times, None, times), hold_out(0, 0.2, times, None, times)):
        assert_array_equal(fold.held, np.arange(10, 100))


@given(SEEDS)
def test_rows_get_one_order_however_they_come(seed):
    generator = np.random.default_rng(seed)
    x, y = generator.integers(0, 3, (40, 3)).astype(float), generator.integers(0, 2, 40)
    shuffle = generator.permutation(40)
    first, second = by_content(x, y), shuffle[by_content(sparse.csr_array(x[shuffle]), y[shuffle])]
    assert_array_equal(np.c_[x, y][first], np.c_[x, y][second])


def test_scales_ignore_wild_cells_and_blanks_get_a_flag():
    x = np.random.default_rng(0).normal(25, 4, (4000, 3))
    x[:20, 0], x[:400, 1], x[:, 2] = 9999, np.nan, 7
    scaling = Scaling.fit(x, x)
    assert_allclose([scaling.center, scaling.scale], [[25, 25, 7], [4, 4, np.inf]], rtol=0.05)
    new = np.array([[29, np.nan, 8], [np.nan, 1e6, 7]])
    assert_allclose(scaling.apply(new)[0], [3 * np.arcsinh(1 / 3), 0, 0, 1], atol=0.06)
    assert scaling.unknown(new).tolist() == [[False, False, False], [True, True, False]]


def test_a_wild_training_cell_does_not_vouch_for_new_ones_nor_an_empty_column_for_anything():
    x = np.c_[np.random.default_rng(0).normal(25, 4, 200), np.full(200, np.nan)]
    x[:2, 0] = 9999
    scaling, new = Scaling.fit(x, x), np.array([[9999, 5], [-99, np.nan], [40, 5]])
    assert scaling.unknown(new).tolist() == [[True, False], [True, False], [False, False]]
    assert not scaling.apply(new)[:, 1:].any()


def test_a_rare_category_stands_in_too():
    x = np.eye(2)[(np.arange(1000) % 100 == 0).astype(int)]
    assert Scaling.fit(x, x).stand_ins.sum(0).tolist() == [14, 2]


@given(SEEDS)
def test_groups_that_follow_each_other_in_time_can_be_held_out(seed):
    times = np.arange(200)
    assert len(make_folds(seed, times, times // 45, times)) == 3
    assert len(hold_out(seed, 0.2, times, times // 45, times).held) == 40


def test_stand_ins_are_whole_categories_in_their_shares_and_no_training_row():
    generator = np.random.default_rng(0)
    first, second = np.eye(2)[np.arange(400) % 4 // 3], np.eye(4)[generator.integers(0, 4, 400)]
    x = np.c_[first, second, generator.normal(size=(400, 3))]
    stand_ins = Scaling.fit(x, x).stand_ins
    assert stand_ins[:, :2].sum(0).tolist() == [12, 4]
    assert (stand_ins[:, 2:6].sum(1) == 1).all()
    assert not (stand_ins[:, None] == x).all(-1).any()


def test_wild_targets_are_tamed_unless_common_or_explained():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(600, 2)), generator.normal(size=600)
    few, many, code, explained = (
        np.where(rows, value, y)
        for rows, value in [(y > 2.4, 500), (y > 1.3, 500), (y > 1.3, 9999), (x[:, 0] > 2.2, 500)]
    )
    assert wild.tamed(x, few, None).max() == y[y <= 2.4].max()
    assert wild.tamed(x, code, None).max() == y[y <= 1.3].max()
    assert_array_equal(wild.tamed(x, many, None), many)
    assert 3 <= (explained == 500).sum() <= 12
    assert_array_equal(wild.tamed(x, explained, None), explained)
    one_sensor = np.where(x[:, 0] > 2.2, -1, np.arange(600) % 50)
    assert wild.tamed(x, explained, one_sensor).max() < 5


def test_ramps_and_a_dense_layer_interpolate_as_numpy_does():
    generator = np.random.default_rng(0)
    x = np.c_[generator.integers(0, 2, 9), np.sort(generator.normal(size=9))].astype(np.float32)
    layer, values = jd.PiecewiseLinear.from_data(x, bins=4), generator.normal(size=5)
    assert layer.feature.tolist() == [1] * 4  # A feature with two values needs no ramp.
    dense = {"w": np.r_[0, 0, np.diff(values)][:, None], "b": values[[0, -1]].mean()[None]}
    new = np.c_[np.zeros(50), np.linspace(-3, 3, 50)]
    found = jd.apply(jd.Net([layer, jd.Dense(1)]), ({"height": np.ones(4)}, dense), new)
    assert_allclose(found[:, 0], np.interp(new[:, 1], x[::2, 1], values), atol=1e-5)


def test_ramps_work_in_any_net_and_refuse_what_does_not_fit(tmp_path):
    key, x = jax.random.key(0), np.random.default_rng(0).normal(size=(20, 3))
    net = jd.Net([jd.PiecewiseLinear.from_data(x, 3), *jd.mlp(4, 2).layers])
    params = jd.init(key, net, x)
    jd.save(tmp_path / "net", net)
    exact = jd.exact_ensemble(jd.load(tmp_path / "net"), params, x)
    assert_allclose(exact.geometric, jax.nn.softmax(jd.apply(net, params, x)), atol=1e-5)
    with pytest.raises(ValueError, match="x does not fit params"):
        jd.apply(net, params, x[:, :2])
    with pytest.raises(ValueError, match="low < high"):
        jd.PiecewiseLinear([0], [1.0], [1.0])
    with pytest.raises(ValueError, match="finite"):
        jd.PiecewiseLinear.from_data([[np.nan]])
