"""What cells mean, and which columns and rows are left out."""

from datetime import date

import numpy as np
import pytest

from jaxdrop.data.tables import Format, read_features, read_table, read_training_table


@pytest.fixture
def read(write):
    """Give a function that reads cells as a column, and returns it and its first feature."""

    def read(cells, name="a", separator=";", form=None, **choices):
        rows = [(name, "z", "y"), *((cell, i % 2, "pq"[i % 2]) for i, cell in enumerate(cells))]
        text = "".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows)
        table = read_table(write(text), "y", form, **choices)
        return table.schema.columns[0], table.rows.x[:, 0].tolist()

    return read


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$ 4.00", "$ -", "$ (5.00)", "-$7", "($2)", "3-"], [4, 0, -5, -7, -2, -3]),
        (["₹100", "₹1,00,000"], [100, 100_000]),
        (["R$ 100,50", "R$ 1.200,00"], [100.5, 1200]),
        (["CHF 1'200.50", "CHF 80.-"], [1200.5, 80]),
        (["60 m2", "75 m2"], [60, 75]),
        (["12 kg", "7", "9kg"], [12, 7, 9]),
        (["1 year", "3 years"], [1, 3]),
        (["1 lb", "3 lbs"], [1, 3]),
        (["Rs.500", "Rs.50"], [500, 50]),
        (["$12/hr", "$14/hr"], [12, 14]),
        (["1 234,567", "2 345,678"], [1234.567, 2345.678]),
        (["1.2", "None", "3.2"], [1.2, 2.2, 3.2]),
        (["$245,000", "$98,000"], [245_000, 98_000]),
        (["1.245.000 €", "98.000 €"], [1_245_000, 98_000]),
        (["1e3", "2.5E-1", "\u22124"], [1000, 0.25, -4]),
    ],
)
def test_amounts(cells, numbers, read):
    assert read(cells)[1] == numbers


@pytest.mark.parametrize(
    "cells", [["A12", "A7"], ["1st", "3rd", "3rd", "3rd"], ["1-2", "3-4"], ["1/250", "1/1000"]]
)
def test_codes_with_digits_are_no_amounts(cells, read):
    assert read(cells)[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["245.000 €", "98.000 €"], "--decimal"),
        (["1.200", "3.400"], "--decimal"),
        (["1.5", "2,5"], "both decimal points and decimal commas"),
        (["$5", "€7", "$9"], "'€7' in row 2"),
        (["1.2k", "3.5k", "900"], "'900' in row 3"),
        (["4000", "3500", "5k"], "'5k' in row 3"),
        ([f"{n} kg" for n in range(20)] + ["3 lb"], "'3 lb' in row 21"),
        (["1", "2", "3\n4", "5"], "row 3"),
        (["24-01-15", "24-02-20", "23-11-05"], "--dates year-first"),
        (["24/01/15", "24/02/20", "23/11/05"], "--dates year-first"),
        (["2024-01-15", "2024-13-01", "2024-02-01"], "row 2 has '2024-13-01'"),
    ],
)
def test_no_number_is_guessed(cells, message, read):
    with pytest.raises(ValueError, match=message):
        read(cells)


@pytest.mark.parametrize("unit", ["m/s", "glass", "lbs"])
def test_a_unit_that_ends_in_s_is_read_again(unit, write):
    path = write(f"a,y\n5 {unit},p\n6 {unit},q\n")
    assert read_features(path, read_table(path, "y").schema).tolist() == [[5], [6]]


def test_commas_between_columns_show_that_other_commas_mark_thousands(write):
    table = read_table(write('a,y\n85,"245,000"\n120,"410,500"\n64,"189,000"\n'), "y")
    assert table.rows.y.tolist() == [245_000, 410_500, 189_000]


@pytest.mark.parametrize(("separator", "cells"), [(",", "245.000 98.500"), ("\t", "2.457 9.851")])
def test_a_point_before_three_digits_needs_evidence(separator, cells, read):
    with pytest.raises(ValueError, match="--decimal"):
        read(cells.split(), separator=separator)
    assert read(["2.457", "9.851"], separator=",")[1] == [2.457, 9.851]


def test_thousands_that_training_showed_are_read_again(write):
    path = write('a,y\n3,p\n"1,234",q\n5,p\n')
    assert read_features(path, read_table(path, "y").schema).tolist() == [[3], [1234], [5]]


@pytest.mark.parametrize("new", ["km;seats\n8.000;4\n", "km,seats\n8.000,4\n"])
def test_a_point_that_training_never_showed_is_not_taken_for_a_decimal_one(new, write):
    schema = read_table(write("km;seats;y\n7640;6;p\n556;4;q\n4043;5;p\n"), "y").schema
    with pytest.raises(ValueError, match="--decimal"):
        read_features(write(new), schema)
    assert read_features(write(new), schema, Format(decimal="comma")).tolist() == [[8000, 4]]


@pytest.mark.parametrize(
    ("cells", "day", "hour"),
    [
        (["01-Jan-65", "15-Feb-72"], date(1965, 1, 1), 0),
        (["Jan 2, 65", "Feb 15, 05"], date(1965, 1, 2), 0),
        (["15/06/24", "28/06/24"], date(2024, 6, 15), 0),
        (["15.06.24", "20.06.24"], date(2024, 6, 15), 0),
        (["20220103T060000", "20220203T140100"], date(2022, 1, 3), 6),
        (["20220103", "20220203"], date(2022, 1, 3), 0),
        (["202201030600", "202202031401"], date(2022, 1, 3), 6),
        (["2022-03", "2022-04"], date(2022, 3, 1), 0),
        (["Mar-22", "Apr-22"], date(2022, 3, 1), 0),
        (["3/2022", "11/2022"], date(2022, 3, 1), 0),
        (["15. 6. 2024", "2. 7. 2024"], date(2024, 6, 15), 0),
        (["1/13/2024 6:00 PM", "1/2/2024 1:00 AM"], date(2024, 1, 13), 18),
        (["2024-01-15 09:00-05:00", "2024-07-15 09:00-04:00"], date(2024, 1, 15), 9),
        (["2024-07-15 09:00 EDT", "2024-01-15 09:00 EST"], date(2024, 7, 15), 9),
    ],
)
def test_dates(cells, day, hour, read):
    assert read(cells)[1][0] == (day - date(1970, 1, 1)).days + hour / 24


def test_an_older_model_keeps_the_century_that_it_was_fitted_to(write):
    path = write("a,y\n01-Jan-65,p\n01-Jan-85,q\n")
    schema = read_table(path, "y").schema
    older = schema._replace(columns=(schema.columns[0]._replace(sign=""), schema.columns[1]))
    assert (1970 + read_features(path, older)[:, 0] / 365.25).round().tolist() == [2065, 1985]


def test_the_year_can_be_first(read):
    column, _ = read(["24-01-15", "23-11-05"], form=Format(dates="year-first"))
    assert column.note == "2023-11-05 to 2024-01-15"


def test_times_of_day(read):
    assert read(["12:30 AM", "12:00 PM", "6:15 pm", "18.00.00"])[1] == [0.5, 12, 18.25, 18]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["AAA", "Aaa", "Baa"], ("AAA", "Aaa", "Baa")),
        (["Yes", "yes", "YES", "no"], ("no", "yes")),
        (["NA", "EU"], ("eu", "na")),
        (["NA", "MALE", "FEMALE"], ("female", "male")),
        (["None", "mild"], ("mild", "none")),
    ],
)
def test_categories(cells, levels, read):
    assert read(cells)[0].levels == levels


def test_the_class_na_is_kept_or_asked_about(write):
    table = read_table(write("a,y\n" + "1,NA\n5,EU\n2,APAC\n" * 2), "y")
    assert (table.schema.classes, table.without_target) == (("APAC", "EU", "NA"), [])
    path = write("a,y\n" + "1,NA\n5,Europe\n2,Asia\n" * 2)
    with pytest.raises(ValueError, match="--literal 'y'"):
        read_table(path, "y")
    assert read_table(path, "y", Format(missing="NA")).without_target == [1, 4]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("n", range(1001, 1031), "unused"),
        ("n", [1001 + i * 37 % 60 for i in range(60)], "unused"),
        ("tripid", [i * i for i in range(30)], "unused"),
        ("n", range(2001, 2101), "unused"),
        ("account_number", [i * 37 % 1000 for i in range(60)], "unused"),
        ("id_cliente", [i * 37 % 1000 for i in range(60)], "unused"),
        ("index", [i * 37 % 1000 for i in range(60)], "unused"),
        ("EMPID", [10_000 + i * 37 % 1000 for i in range(60)], "unused"),
        ("ID (mm)", [i * 1.25 for i in range(60)], "number"),
        ("acid", [i * i for i in range(60)], "number"),
        ("Reynolds number", [i * i for i in range(60)], "number"),
        ("year", range(1990, 2020), "number"),
        ("paid", [i * 37 % 1000 for i in range(60)], "number"),
        ("area", [i * i for i in range(60)], "number"),
    ],
)
def test_counters_are_left_out(name, cells, kind, read):
    assert read(cells, name)[0].kind == kind
    assert read(cells, name, keep=[name])[0].kind == "number"


def test_a_counter_that_is_the_only_column_is_kept(write):
    table = read_table(write("dose,y\n" + "".join(f"{i},{i}.5\n" for i in range(5, 25))), "y")
    assert table.rows.x[:2].tolist() == [[5], [6]]


def test_wild_cells_are_reported_and_kept(read):
    cells = [20.5 + i % 17 for i in range(60)]
    cells[3] = cells[40] = 9999
    column, values = read(cells)
    assert (column.note, values[3]) == ("wild cells such as 9999 in rows 4, 41", 9999)
    assert column.span == (20.5, 36.5)
    assert read(np.exp(np.linspace(-4, 9, 60)).round(4))[0].note == ""


@pytest.mark.parametrize(
    ("rows", "left_out"),
    [
        ("a,1,2.5 b,2,3.5 a,4,6 Total,7,12 Average,2.3,4 Max,4,6", [4, 5, 6]),
        ("a,1,2.5 b,2,3.5 Subtotal,3,6 a,4,1 b,2,2 Subtotal,6,3 a,1,1", [3, 6]),
        ("Total,9,21.5 a,1,1 b,2,2 a,1,3 b,2,4 a,1,5 b,2,6.5", [1]),
        ("a,1,1 b,2,2 a,1,3 b,2,4.5 Summe,6,10.5 Durchschnitt,1.5,2.6", [5, 6]),
        ("a,1,1 b,2,2 a,1,3 b,2,4.5 Total,6,10.5 Mean,1.5,2.6 Deviation,1,1", [5, 6, 7]),
        ("a,1,2.5 b,2,3.5 Average,1.5,3 Source,,", [3, 4]),
        ("Good,1,2.5 Average,2,3.5 Good,4,6 Average,7,4", []),
        ("Ann,1,2.5 Bo,2,3.5 Max,4,3.5", []),
    ],
)
def test_rows_that_sum_up_others_are_left_out(rows, left_out, write):
    assert read_table(write("\n".join(["s,n,y", *rows.split()])), "y").without_target == left_out


GROUPED = "shop,when,y\nb,2024-01-03,1.5\nc,,\nA,2024-01-01,2.5\nB,2024-01-02,0.5\n"


def test_groups_and_times_are_those_of_the_rows_with_a_target(write):
    table, groups, times = read_training_table(write(GROUPED), "y", group="Shop", time="when")
    assert (groups.tolist(), times.tolist()) == ([1, 0, 1], [19725, 19723, 19724])
    assert [(c.kind, "group" in c.note) for c in table.schema.columns[:2]] == [
        ("unused", True),
        ("date", False),
    ]


def test_times_with_offsets_are_ordered_as_they_happened(write):
    content = "t,y\n2024-10-27 02:30+02:00,1.5\n2024-10-27 02:10+01:00,2.5\n"
    times = read_training_table(write(content), "y", time="t")[2]
    assert (times[1] - times[0]) * 24 * 60 == pytest.approx(40)


@pytest.mark.parametrize(
    ("last", "choice", "message"),
    [
        (",2024-01-05,1", {"group": "shop"}, "'shop' .* blank in row 5"),
        ("b,NA,1", {"time": "when"}, "'when' .* blank in row 5"),
        ("", {"time": "shop"}, "must hold dates or numbers"),
    ],
)
def test_groups_and_times_must_be_whole(last, choice, message, write):
    with pytest.raises(ValueError, match=message):
        read_training_table(write(GROUPED + last), "y", **choice)
