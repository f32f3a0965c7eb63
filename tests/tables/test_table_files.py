"""Encodings, archives, workbooks, Parquet, headers and limits."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import subprocess
import sys
import zipfile
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pytest

import jaxdrop as jd
from jaxdrop.data.tables import Format, formats, read_features, read_table

FILES = Path(__file__).parents[1] / "files" / "tables"
PLAIN = "a,y\n3,1.5\n7,2.5\n4,0.5\n"


def zipped(*contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, content in enumerate(contents):
            archive.writestr(f"{index}.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize("seed", range(40))
def test_any_dialect_gives_the_numbers_that_were_written(seed, write):
    rng = random.Random(seed)
    amounts = [rng.randrange(-(10**7), 10**8) / 100 for _ in range(12)]
    days = [date(2021, 12, 25) + timedelta(rng.randrange(900) * (i > 0)) for i in range(12)]
    towns = ["Zürich", "São Paulo, SP"] * 6
    marks = str.maketrans(",.", rng.choice([",.", ".,", "\xa0,", "'."]))
    amount = rng.choice(["{:.2f}", "{:,.2f}", "{:,.2f} €", "R$ {:,.2f}", "{:.2f} m²", "{:.9e}"])
    day = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%y", "%Y%m%d", "%B %d, %Y"])
    rows = [["amount", "day", "town", "y"]] + [
        [amount.format(a).translate(marks), d.strftime(day), town, "pq"[i % 2]]
        for i, (a, d, town) in enumerate(zip(amounts, days, towns, strict=True))
    ]
    order, text = rng.sample(range(4), 4), io.StringIO()
    text.write(rng.choice(["", "Report\n\n"]))
    csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
    ).writerows([row[place] for place in order] for row in rows)
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    path = write(rng.choice([bytes, gzip.compress, bz2.compress, lzma.compress, zipped])(content))

    schema, (x, _), _ = read_table(path, "y")
    assert x[:, 0].tolist() == amounts
    assert x[:, 1].tolist() == [(d - date(1970, 1, 1)).days for d in days]
    assert schema.features[2].levels == ("são paulo, sp", "zürich")
    np.testing.assert_array_equal(read_features(path, schema), x)


@pytest.mark.parametrize("word", ["rød", "Δt", "µm", "°", "½", "釜饯"])
def test_short_utf_8_is_never_taken_for_windows_text(word, write):
    assert read_table(write(PLAIN.replace("a", word)), "y").schema.columns[0].name == word


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(PLAIN.encode())[:-9], "cannot read"),
        ((FILES / "book.xlsx").read_bytes()[:2000], "cannot read"),
        (zipped(PLAIN, PLAIN), "holds 2 files"),
        (b"\x89PNG\x81\x8d", "not text"),
        (PLAIN.replace("a", "größe").encode("utf-16-be"), "--encoding"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_table_is_refused(content, message, write):
    with pytest.raises(ValueError, match=message):
        read_table(write(content), "y")


def test_a_workbook():
    x, y = read_table(FILES / "book.xlsx", "y").rows
    assert (x.ravel().tolist(), y.tolist()) == ([1, 5, 3], [1.5, 2, 3])


def test_a_workbook_with_sheets_a_title_and_numbers_typed_as_text(caplog):
    x, y = read_table(FILES / "sheets.xlsx", "y").rows
    assert "Read the sheet '2024'" in caplog.text
    assert (x[:, 1].tolist(), y.tolist()) == ([19724, 19725.5, 19754], [1.5, 2.5, 4])
    assert x[:, -3:].tolist() == [[1.125, 12.5, 0], [2.375, 7.875, 1], [3.625, 3.25, 0]]
    assert read_table(FILES / "sheets.xlsx", "y", Format(sheet="2025")).rows.y[0] == 3
    with pytest.raises(ValueError, match="sheet must be 'Notes' or '2024'"):
        read_table(FILES / "sheets.xlsx", "y", Format(sheet="2026"))


def test_the_text_of_parquet_stays_text():
    schema = read_table(FILES / "typed.parquet", "dept").schema
    assert [column.kind for column in schema.columns[:3]] == ["category", "category", "number"]
    assert {"250.1", "250.10"} < set(schema.columns[1].levels)
    assert len(schema.classes) == 12


def test_parquet_keeps_the_categories_and_time_zones_of_pandas(tmp_path):
    notes = [
        {"field_name": "code", "pandas_type": "categorical"},
        {"field_name": "t", "pandas_type": "datetimetz", "metadata": {"timezone": "Asia/Tokyo"}},
    ]
    rows = (
        "select range % 2 as code, to_timestamp(range * 86400) as t, range / 2 as y from range(4)"
    )
    with duckdb.connect() as database:
        database.execute(
            f"copy ({rows}) to '{tmp_path}/t.parquet' "
            f"(kv_metadata {{pandas: '{json.dumps({'columns': notes})}'}})"
        )
    x = read_table(tmp_path / "t.parquet", "y").rows.x
    assert x[:2, :3].tolist() == [[1, 0, 9 / 24], [0, 1, 1 + 9 / 24]]


@pytest.mark.parametrize(
    "content",
    [
        '"a" "y"\n"1" 3 1.5\n"2" 7 2.5\n"3" 4 0.5\n',
        '"a" "y"\n"1" 3 1,5\n"2" 7 2,5\n"3" 4 0,5\n',
        "a\ty\nAnn\t3\t1.5\nBo\t7\t2.5\nCy\t4\t0.5\n",
        '"","a","y"\n"9",3,1.5\n"2",7,2.5\n"5",4,0.5\n',
        "a,y\n3,1.5,\n7,2.5,\n4,0.5,\n",
    ],
    ids=["write.table", "decimal commas", "named rows", "write.csv", "only a separator"],
)
@pytest.mark.parametrize("target", ["y", "last"])
def test_the_row_names_of_r_are_left_out(content, target, write):
    x, y = read_table(write(content), target).rows
    assert (x.tolist(), y.tolist()) == ([[3], [7], [4]], [1.5, 2.5, 0.5])


def test_an_unquoted_decimal_comma_is_no_row_name(write):
    with pytest.raises(ValueError, match="not one table"):
        read_table(write("a,y\n3,1,5\n7,2,5\n4,0,5\n"), "y")


@pytest.mark.parametrize("names", ["2019,2020,2021", "2010,2020,2015", "400,410,420"])
def test_a_header_of_numbers_is_not_taken_for_a_row(names, write):
    path = write(f"land,{names}\na,1.5,2.5,3.5\nb,2.5,1.5,4.5\na,3.5,0.5,6.5\n")
    with pytest.raises(ValueError, match="--header or --no-header"):
        read_table(path, "last")
    assert read_table(path, "last", Format(header=True)).rows.y.tolist() == [3.5, 4.5, 6.5]


@pytest.mark.parametrize("name", formats.LIMITS)
def test_a_table_past_a_limit_is_refused(name, write, monkeypatch):
    monkeypatch.setitem(formats.LIMITS, name, 1)
    with pytest.raises(ValueError, match=f"over 1 {name}"):
        read_table(write("a,y\nu,1.5\nv,2.5\n"), "y")


@pytest.mark.parametrize("pack", [gzip.compress, zipped])
def test_the_limit_holds_for_what_a_small_file_unpacks_to(pack, write, monkeypatch):
    monkeypatch.setitem(formats.LIMITS, "bytes", 5000)
    content = pack(PLAIN.encode() * 1000)
    assert len(content) < 5000
    with pytest.raises(ValueError, match="over 5,000 bytes"):
        read_table(write(content), "y")


def test_a_schema_of_the_first_release_gives_the_features_that_it_gave_then(write):
    saved = jd.load(FILES / "version-1-schema.jaxdrop")
    found = read_features(write(saved["text"]), saved["schema"])
    np.testing.assert_array_equal(found, saved["features"])


def test_plain_text_waits_for_no_library_that_it_does_not_need(write):
    code = (
        "import sys; from jaxdrop.data.tables import read_table; read_table(sys.argv[1], 'y'); "
        "assert not {'duckdb', 'python_calamine', 'price_parser', 'charset_normalizer'} "
        "& set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write(PLAIN)], check=True)
