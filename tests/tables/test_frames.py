from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from jaxdrop.data.tables import describe_frame, encode_frame, read_table

NAN = np.nan
NINE = pd.to_datetime(["1970-01-02 09:00", None, "1970-01-04 09:00"])


@pytest.mark.parametrize(
    ("cells", "features"),
    [
        ([1.5, NAN, 2.5], [[1.5, 0], [2, 1], [2.5, 0]]),
        (pd.array([1, None, 3], "Int64"), [[1, 0], [2, 1], [3, 0]]),
        (pd.Series([1, pd.NA, 3.0], dtype=object), [[1, 0], [2, 1], [3, 0]]),
        ([Decimal("1.125"), Decimal(2)], [[1.125], [2]]),
        ([Decimal("1.125"), 2, 3.5], [[1.125], [2], [3.5]]),
        (pd.to_timedelta([1, 2], "h"), [[3600], [7200]]),
        (pd.array([True, None, False]), [[0, 1], [0, 0], [1, 0]]),
        (pd.Categorical([20, None, 10]), [[0, 1], [0, 0], [1, 0]]),
        (pd.array(["NA", None, "x"], "string"), [[1, 0], [0, 0], [0, 1]]),
        (["01", "1"], [[1, 0], [0, 1]]),
        (["a", 1], [[0, 1], [1, 0]]),
    ],
    ids=range(11),
)
def test_types_are_believed(cells, features):
    frame = pd.DataFrame({7: cells})
    assert encode_frame(frame, describe_frame(frame)).tolist() == features


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (NINE, 1.375),
        (NINE.tz_localize("Asia/Tokyo"), 1.375),
        ([date(1970, 1, 2), None, date(1970, 1, 4)], 1),
        (NINE.to_period("D"), 1),
        (["1970-01-02", None, "1970-01-04"], 1),
    ],
    ids=range(5),
)
def test_dates(cells, first):
    frame = pd.DataFrame({"t": cells})
    assert encode_frame(frame, describe_frame(frame))[:, 0].tolist() == [
        first,
        first + 1,
        first + 2,
    ]


def test_new_times_are_read_on_the_clocks_of_training():
    columns = describe_frame(pd.DataFrame({"t": NINE.tz_localize("Asia/Tokyo")}))
    assert encode_frame(pd.DataFrame({"t": NINE.tz_localize("UTC")}), columns)[0, 0] == 1.75


def test_a_frame_gives_the_features_of_its_file(write):
    rows = [f"{i},{i % 7 or ''},{'ab'[i % 2]},2024-01-{i + 1:02},t{i},{i}.5" for i in range(20)]
    path = write("\n".join(["id,n,Kind,day,remark,y", *rows]))
    frame = pd.read_csv(path).drop(columns="y").set_axis([3] * 20)
    found = encode_frame(frame[frame.columns[::-1]], describe_frame(frame))
    assert found.shape == (20, 7 + 2 + 2)
    np.testing.assert_array_equal(found, read_table(path, "y").rows.x)


def test_cells_that_training_says_nothing_about_are_nan():
    frame = pd.DataFrame({"a": ["u", "v", "u"], "b": ["u", "v", None], "c": [1, 2, 4]})
    new = pd.DataFrame({"a": ["w", None, "v"], "b": [None, "w", "u"], "c": [9, 2, None]})
    np.testing.assert_array_equal(
        encode_frame(new, describe_frame(frame)),
        [[NAN, NAN, 0, 0, 9], [NAN, NAN, NAN, NAN, 2], [0, 1, 1, 0, NAN]],
    )


def test_a_rare_category_is_not_an_unseen_one():
    columns = describe_frame(pd.DataFrame({"a": [f"c{i % 100}" for i in range(300)] + ["rare"]}))
    x = encode_frame(pd.DataFrame({"a": ["rare", "new", "c0"]}), columns)
    np.testing.assert_array_equal(x.sum(1), [0, NAN, 1])


def test_a_counter_is_left_out_only_by_its_name_and_beside_other_columns():
    frame = pd.DataFrame({"x": np.arange(60), "customerid": np.arange(60)})
    assert [column.kind for column in describe_frame(frame)] == ["number", "unused"]
    assert describe_frame(frame[["customerid"]])[0].kind == "number"


def test_bad_frames_are_refused_by_name():
    columns = describe_frame(pd.DataFrame({"a": [1, 2]}))
    with pytest.raises(ValueError, match="'a' holds numbers, but row 2 has 'inf'"):
        encode_frame(pd.DataFrame({"a": [1, np.inf]}), columns)
    with pytest.raises(ValueError, match=r"lacks .*'a'"):
        encode_frame(pd.DataFrame({"b": [1]}), columns)
    with pytest.raises(ValueError, match="two columns are called '1'"):
        describe_frame(pd.DataFrame({1: [1, 2], "1": [1, 2]}))
