import tempfile

import duckdb
import numpy as np
import pytest

from jaxdrop.data.tables import Format, read_features, read_table

HEADER = ["id", "Weight", "Day", "Colour", "Kind"]
ROWS = [
    [
        str(i + 1),
        f"{1000 + 37.25 * i:.2f}",
        f"2024-03-{i + 5:02}",
        ["red", "dark blue", "NA"][i % 3],
        "yn"[i % 2],
    ]
    for i in range(15)
]


def text(rows=ROWS, separator=",", header=HEADER):
    return "".join(separator.join(row) + "\n" for row in ([header] if header else []) + rows)


def changed(column, change):
    return [[*row[:column], change(row[column]), *row[column + 1 :]] for row in ROWS]


def test_a_clean_file_by_hand(write):
    schema, (x, y), _ = read_table(write(text()), "Kind")
    assert [c.kind for c in schema.columns] == ["unused", "number", "date", "category", "target"]
    assert (schema.classes, y[:3].tolist()) == (("n", "y"), [1, 0, 1])
    assert x[:3, :2].tolist() == [[0, 1], [1, 0], [0, 0]]
    assert x[:2, 2].tolist() == [19787, 19788]  # days since 1970
    assert x[:2, -1].tolist() == [1000, 1037.25]


SAME = {
    "tabs": text(separator="\t"),
    "decimal commas": text(changed(1, lambda cell: cell.replace(".", ",")), ";"),
    "thousands and currency": text(changed(1, lambda cell: f'"${float(cell):,.2f}"')),
    "units": text(changed(1, lambda cell: f"{cell} kg")),
    "day first": text(changed(2, lambda cell: ".".join(cell.split("-")[::-1]))),
    "Windows": "\ufeff" + text().replace("\n", "\r\n"),
    "empty rows": "\n" + text().replace("y\n", "y\n\n,,,,\n"),
    "spaces": text(separator=" , "),
    "title": "Each kind, by colour\n\n" + text(),
    "title as wide": "Kind,,,,\n" + text(),
    "comments as wide": "# 1, 2, 3, 4, 5\n" + text(),
    "upper case": text().upper(),
    "reversed": text([row[::-1] for row in ROWS], header=HEADER[::-1]),
    "like comments": text([[f"#{row[0]}", *row[1:]] for row in ROWS]),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table_saved_another_way(write, name):
    schema, clean, _ = read_table(write(text()), "Kind")
    for found, expected in zip(read_table(write(SAME[name]), "kind").rows, clean, strict=True):
        np.testing.assert_array_equal(found, expected)
    if name != "units":
        np.testing.assert_array_equal(read_features(write(SAME[name]), schema), clean.x)


def test_parquet(write, tmp_path):
    (tmp_path / "t.csv").write_text(text().replace("NA", ""))
    with duckdb.connect() as database:
        database.read_csv(str(tmp_path / "t.csv")).to_parquet(str(tmp_path / "t.parquet"))
    np.testing.assert_array_equal(
        read_table(tmp_path / "t.parquet", "Kind").rows.x, read_table(write(text()), "Kind").rows.x
    )


def test_aligned_columns_without_a_header(write):
    lines = [f'{18 + i}.5   {i % 4}   {"?" if i == 2 else 100 + i}\t"car {i}"\n' for i in range(12)]
    schema, (x, y), _ = read_table(write("".join(lines)), "1")
    assert (y[0], x[2].tolist()) == (18.5, [2, 106, 1])
    assert read_features(write("3,?,new\n"), schema).tolist() == [[3, 106, 1]]


def test_missing_codes_and_targets_are_accounted_for(write):
    table = read_table(
        write("a;y\n1,5;2,5\n-200,0;3,5\n2,5;-200\n3,5;1\n"), "y", Format(missing=("-200",))
    )
    assert (table.rows.x.tolist(), table.without_target) == ([[1.5, 0], [2.5, 1], [3.5, 0]], [3])


def test_new_rows_with_gaps_and_unseen_categories(write):
    schema = read_table(write(text()), "Kind").schema
    x = read_features(write("COLOUR,extra,day,weight\ngreen,1,2024-03-05,\nNA,2,NA,5\n"), schema)
    assert x[:, [0, 1, 2, -1]].tolist() == [[0, 0, 19787, 1260.75], [0, 0, 19794, 5]]
    with pytest.raises(ValueError, match=r"lacks .* 'Day'"):
        read_features(write("Colour,Weight\nred,1\n"), schema)


@pytest.mark.parametrize(
    ("content", "message", "form"),
    [
        (
            text().replace("1037.25", "lost"),
            "'Weight' holds numbers, but row 2 has 'lost'.*--missing",
            Format(missing=("lost",)),
        ),
        (
            text(changed(1, lambda cell: f"1,{cell[1:4]}"), ";"),
            "--decimal",
            Format(decimal="comma"),
        ),
        (
            text(changed(2, lambda cell: f"0{int(cell[-1]) % 9 + 1}/03/2024")),
            "--dates",
            Format(dates="day-first"),
        ),
        (text().encode("utf-16-le"), "--encoding", Format(encoding="utf-16-le")),
        (text() + "16,1\n", r"5 cells a row, but \['16', '1'\]", None),
        (text(header=["a", "b", "B", "c", "Kind"]), "two columns are called 'b'", None),
        (text([]), "no rows", None),
        ("", "is empty", None),
    ],
    ids=range(8),
)
def test_what_is_unclear_is_named_with_the_option_that_settles_it(write, content, message, form):
    with pytest.raises(ValueError, match=message):
        read_table(write(content), "Kind", form=None)
    if form is not None:
        assert len(read_table(write(content), "Kind", form).rows.x) == 15


def test_decimal_commas_without_a_header_and_under_a_title(write):
    content = "My flowers\n" + "".join(f"5,{i};3,{i};{'ab'[i % 2]};\n" for i in range(9))
    schema, (x, _), _ = read_table(write(content), "last")
    assert (schema.classes, x[1].tolist(), len(x)) == (("a", "b"), [5.1, 3.1], 9)
    assert read_features(write("1,5;;;\n"), schema).tolist() == [[1.5, 3.4]]


def test_a_value_is_not_taken_for_the_header(write):
    content = "n,place,y\n" + "".join(
        f"{i % 5},{['first', 'last'][i % 2]},{i}.5\n" for i in range(12)
    )
    assert read_table(write(content), "last").rows.y.tolist() == [i + 0.5 for i in range(12)]
    with pytest.raises(ValueError, match="no column is 'red'"):
        read_table(write(text()), "red")


def test_labels_keep_their_spelling_and_codes_match_in_any(write):
    content = "code,y\n" + "1,007\n2,01\n" * 3
    schema = read_table(write(content), "y", categorical=["code"]).schema
    assert schema.classes == ("01", "007")
    assert read_features(write('code\n1.0\n""\n02\n'), schema).tolist() == [[1, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("trained", "new", "message"),
    [
        ("a;y\n0,25;p\n0,5;q\n", "a\n1.125\n", "--decimal"),
        ("a,y\n0.25,p\n0.5,q\n", "a;b\n1,125;2\n", "--decimal"),
        ("a,y\n2024-01-02,p\n2024-02-03,q\n", "a\n1/2/2024\n", "--dates"),
        ("1.5,2.5,p\n2.5,1.5,q\n", "1.5x,2.5\n1.5,2.5\n", "--header or --no-header"),
        ("a,b,y\n1,u,p\n2,v,q\n", 'b,a\n"u,1\nv,2\nv",3\n', "stray quote"),
        ("a,y\n5%,p\n7%,q\n", "a\n5%\n0.07\n", "'0.07' in row 2, but .* with %"),
    ],
    ids=range(6),
)
def test_a_new_file_is_never_guessed_at(write, trained, new, message):
    schema = read_table(write(trained), "last" if trained[0] == "1" else "y").schema
    with pytest.raises(ValueError, match=message):
        read_features(write(new), schema)


def test_a_stray_word_does_not_turn_a_numeric_target_into_classes(write):
    with pytest.raises(ValueError, match="row 9 has 'unknown'"):
        read_table(write("a,y\n" + "1,0.5\n2,1.5\n" * 4 + "3,unknown\n"), "y")


def test_files_joined_end_to_end_lose_no_rows(write):
    whole = read_table(write(text()), "Kind")
    joined = write(text(ROWS[:4]) + "\ufeff" + text(ROWS[4:]))
    np.testing.assert_array_equal(read_table(joined, "Kind").rows.x, whole.rows.x)
    np.testing.assert_array_equal(read_features(joined, whole.schema), whole.rows.x)


def test_a_row_of_totals_is_not_trained_on(write):
    total = ["", str(sum(float(row[1]) for row in ROWS)), "", "Total", ""]
    table = read_table(write(text([*ROWS, total])), "Weight")
    assert (len(table.rows.y), table.without_target) == (15, [16])


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "__index_level_0__"])
def test_a_shuffled_index_is_left_out(write, name):
    content = text(changed(0, lambda cell: str(int(cell) * 7 % 31)), header=[name, *HEADER[1:]])
    assert read_table(write(content), "Kind").schema.columns[0].kind == "unused"


def test_literal_cells_stay_apart(write):
    content = "gene,region\n" + "AA,NA\nAa,EU\naa,eu\n" * 3
    schema, (x, _), _ = read_table(write(content), "region", literal=["gene", "region"])
    assert (schema.classes, x[:3].tolist()) == (("EU", "NA", "eu"), np.eye(3).tolist())
    np.testing.assert_array_equal(read_features(write(content), schema), x)


def test_short_years_have_a_fixed_century(write):
    schema = read_table(write("born,kind\n15/06/40,a\n15/06/98,b\n15/06/39,a\n"), "kind").schema
    assert schema.columns[0].note == "1940-06-15 to 2039-06-15"


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (["45%", "7%"], ["0.45"], "fitted to cells with %"),
        (["$45", "$7"], ["¥4500"], r"fitted to cells with \$"),
        (["45", "7"], ["1.200"], "about one or about a thousand"),
        (["13/01/2020", "02/03/2020"], ["03/04/2020", "04/13/2020"], "some month-first dates"),
    ],
)
def test_a_new_file_on_another_scale_is_refused(write, fitted, new, message):
    rows = [[cell, "1,5", kind] for cell, kind in zip(fitted, "ab", strict=True)]
    schema = read_table(write(text(rows, ";", ["a", "b", "kind"])), "kind").schema
    with pytest.raises(ValueError, match=message):
        read_features(write(text([[cell] for cell in new], ";", ["a"])), schema)


def test_cells_unlike_the_training_rows_are_reported(write, caplog):
    schema = read_table(write(text()), "Kind").schema
    read_features(
        write(text([[row[0], w, *row[2:]] for row, w in zip(ROWS, ["", "-999"], strict=False)])),
        schema,
    )
    assert "'Weight' has 1 missing cells" in caplog.text
    assert "'Weight' has 1 values far outside" in caplog.text


def test_python_options_are_checked(write):
    assert read_table(write(text()), "Kind", Format(missing="-200")).schema.missing == ("-200",)
    with pytest.raises(ValueError, match="task must be"):
        read_table(write(text()), "Kind", task="regresion")
    with pytest.raises(ValueError, match="dates must be"):
        read_table(write(text()), "Kind", Format(dates="dayfirst"))


@pytest.mark.parametrize("name", ["job=17", "job[1]"])
def test_the_temporary_folders_name_changes_nothing(name, write, tmp_path, monkeypatch):
    paths = write(text()), tmp_path / "t.parquet"
    with duckdb.connect() as database:
        database.sql("select range % 4 as a, range % 2 as Kind from range(20)").to_parquet(
            str(paths[1])
        )
    expected = [read_table(path, "Kind").schema for path in paths]
    (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    assert repr([read_table(path, "Kind").schema for path in paths]) == repr(expected)
    assert not list((tmp_path / name).iterdir())


def test_duckdb_gets_no_extensions(write, monkeypatch):
    connect, settings = duckdb.connect, set()

    def watched(*arguments, **options):
        database = connect(*arguments, **options)
        for name in ("autoinstall_known_extensions", "autoload_known_extensions"):
            settings.update(database.sql(f"select current_setting('{name}')").fetchall()[0])
        return database

    monkeypatch.setattr(duckdb, "connect", watched)
    with pytest.raises(ValueError, match=r"cannot read .* Parquet"):
        read_table(write(b"PAR1\0"), "Kind")
    assert settings == {False}
