"""What the commands that read a table share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from jaxdrop.analysis.report import format_table

if TYPE_CHECKING:
    import numpy as np

    from jaxdrop.data.tables import Format, Table


def add_format_arguments(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    """Add the options for a file's format, and return a function that adds more to their group."""
    add = parser.add_argument_group("reading the table, where it is ambiguous").add_argument
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="also means a missing cell; repeatable",
    )
    add("--separator", help='one character, "tab" or "space"')
    add("--decimal", choices=["point", "comma"])
    add("--dates", choices=["day-first", "month-first", "year-first"])
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--encoding", help="of text that is not UTF-8, UTF-16 or Western Windows text")
    add("--sheet", metavar="NAME", help="of a workbook")
    return add


def add_target_arguments(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--target", required=required, metavar="COLUMN", help="a name, a position from 1, or last"
    )
    add = add_format_arguments(parser)
    add("--task", choices=["classification", "regression"])
    add(
        "--categorical",
        action="append",
        default=[],
        metavar="COLUMN",
        help="read it as categories; repeatable",
    )
    add(
        "--literal",
        action="append",
        default=[],
        metavar="COLUMN",
        help="read it as categories, exactly as typed; repeatable",
    )
    add("--keep", action="append", default=[], metavar="COLUMN", help="use it anyway; repeatable")
    add("--drop", action="append", default=[], metavar="COLUMN", help="leave it out; repeatable")


def add_split_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that decide which rows are held out."""
    add = parser.add_argument_group("holding out rows").add_argument
    add("--group", metavar="COLUMN", help="rows that share its value are held out together")
    add("--time", metavar="COLUMN", help="dates or numbers; the latest rows are held out")


def file_format(options: argparse.Namespace) -> "Format":
    """Return what the options say about the table's format."""
    from jaxdrop.data.tables import Format  # pandas is slow to import.

    return Format(**{name: getattr(options, name) for name in Format._fields})


def read_and_describe(options: argparse.Namespace) -> "Table":
    """Read the table, print what became of each column, and return it."""
    return read_with_splits(options)[0]


def read_with_splits(
    options: argparse.Namespace,
) -> "tuple[Table, np.ndarray | None, np.ndarray | None]":
    """Do as `read_and_describe`, and also return the rows' groups and times, or None for each."""
    from jaxdrop.data.tables import read_training_table

    names = ("task", "categorical", "literal", "drop", "keep", "group", "time")
    choices = {name: value for name, value in vars(options).items() if name in names}
    table, groups, times = read_training_table(
        options.table, options.target, file_format(options), **choices
    )
    print(f"{options.table.name}: {len(table.rows.x):,} rows")
    if left := table.without_target:
        shown = ", ".join(map(str, left[:5])) + (", ..." if len(left) > 5 else "")
        print(f"Left out {len(left):,} more that have no target of their own: {shown}")
    lines = [
        [f"   {c.name}", c.kind.replace("unused", "left out"), c.note] for c in table.schema.columns
    ]
    print(format_table(lines))
    return table, groups, times
