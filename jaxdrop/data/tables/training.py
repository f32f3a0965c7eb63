"""A table to learn from: its target, the rows that have one, and their groups and times."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.datasets import Rows
from jaxdrop.data.tables.cells import check_distinct, find_column, read_cells
from jaxdrop.data.tables.columns import Column, in_use, levels_of, list_rows
from jaxdrop.data.tables.features import describe, encode, wild_cells
from jaxdrop.data.tables.formats import Format, as_texts, check_choice, checked, log
from jaxdrop.data.tables.parser import Parser
from jaxdrop.data.tables.schema import Schema

MAX_CLASSES = 1000
_FEW_INTEGERS = 10  # A target with no more is taken for classes.
_TOTAL = r"(grand |sub-?)?totals?|totale|sum|summe|gesamt|average|avg|mean|median"
_SUMMARY = re.compile(rf"(?i)^(({_TOTAL}|min|max|count):?|.*\b(sub)?total\b.*)$")


class Table(NamedTuple):
    """A file's schema, its features and targets, and the numbers of the rows left out."""

    schema: Schema
    rows: Rows
    without_target: list[int]


def read_table(
    path: str | os.PathLike, target: str, form: Format | None = None, **choices: Any
) -> Table:
    """Read a table to learn from. The `choices` are those of `read_training_table`."""
    return read_training_table(path, target, form, **choices)[0]


def read_training_table(
    path: str | os.PathLike,
    target: str,
    form: Format | None = None,
    *,
    task: str | None = None,
    categorical: Sequence[str] = (),
    literal: Sequence[str] = (),
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
) -> tuple[Table, np.ndarray | None, np.ndarray | None]:
    """Return a table, and its rows' group codes and times if those columns are given.

    Columns are given by name, or by position: from 1, from -1 at the end, "first" or "last".
    """
    form, target = checked(form), str(target)
    check_choice("task", task, "classification", "regression")
    by_place = re.fullmatch(r"-?\d{1,3}|first|last", target) and not form.header
    cells, form, typed = read_cells(Path(path), form, [] if by_place else [target])
    check_distinct(cells)
    cells, target = cells.set_axis(range(1, len(cells) + 1)), find_column(cells, target)
    categories, literals, dropped, kept = (
        {find_column(cells, name) for name in as_texts(names)}
        for names in (categorical, literal, drop, keep)
    )
    group, time = (
        None if name is None else find_column(cells, str(name)) for name in (group, time)
    )

    def guess(name: str) -> Column:
        given = name in categories | literals
        return Column(name, "category", literal=name in literals) if given else parser.guess(name)

    def described(name: str, counts: bool) -> Column:
        if name == target:
            return Column(name, "target", note)
        if name in dropped or name == group:
            return Column(name, "unused", "it gives the groups" if name == group else "--drop")
        return describe(parser, guess(name), name in kept | categories | literals, counts)

    parser = Parser(cells, form, typed)
    if len(summaries := _summary_rows(parser, guess(target))):
        log.warning(f"Left out {list_rows(summaries)}: totals or averages of the other rows")
        parser = Parser(cells.drop(summaries), form, typed)
    y, classes, note = _targets(parser, guess(target), task)
    parser = Parser(cells if len(y) == len(cells) else cells.loc[y.index], form, typed)
    columns = tuple(described(name, counts=True) for name in cells)
    if not in_use(columns):
        columns = tuple(described(name, counts=False) for name in cells)
    if not in_use(columns):
        reasons = "; ".join(f"{c.name}: {c.note}" for c in columns if c.name != target)
        raise ValueError(f"{path} has no column to predict from ({reasons or 'check --separator'})")
    schema = Schema(columns, target, classes, bool(form.header), form.missing)
    rows = Rows(encode(parser, schema.features), y.to_numpy(copy=True))
    table = Table(schema, rows, cells.index.difference(y.index).tolist())
    groups = (
        None
        if group is None
        else _groups(parser, Column(group, "category", literal=group in literals))
    )
    return table, groups, None if time is None else _times(parser, parser.guess(time))


def _summary_rows(parser: Parser, target: Column) -> pd.Index:
    """Return the rows that sum up others, as a spreadsheet's last rows often do."""
    labels: dict[int, str] = {}
    for _, cells in () if parser.typed else parser.cells.items():
        if re.search("[a-zA-Z]", "".join(cells.tolist())):
            labels |= cells[
                cells.isin([cell for cell in cells.unique() if _SUMMARY.match(cell)])
            ].to_dict()
    # A label that comes again is a category, and "Max" alone may be a name.
    once, rows = pd.Series(labels, dtype=object).drop_duplicates(keep=False), parser.cells.index
    last = list(itertools.takewhile(once.__contains__, rows[::-1]))
    found = pd.Index(last if once[last].str.fullmatch(f"(?i)({_TOTAL}):?").any() else [], int)
    if target.kind != "number":
        return found.sort_values()
    y = Parser(parser.cells.drop(found), parser.form, parser.typed).measure(target)[1].dropna()
    # A subtotal is the sum of the rows since the last one.
    labelled = y.index.isin([row for row, label in labels.items() if "total" in label.lower()])
    blocks = y.mask(labelled).groupby(np.cumsum(labelled) - labelled)
    sums = labelled & np.isclose(blocks.transform("sum"), y) & (blocks.transform("count") > 1)
    if sums.sum() >= labelled.sum() / 2:
        found, y = found.union(y.index[sums]), y[~sums]
    # A total is the sum of all other rows, and may have no label if it is the last.
    if (
        len(y) > 5
        and not _are_classes(y)
        and np.isclose(y.sum(), 2 * y[top := y.abs().idxmax()], rtol=1e-4)
    ):
        found = found.union([top] if top == y.index[-1] or top in labels else [])
    return found.astype(int).sort_values()


def _are_classes(y: pd.Series) -> bool:
    """Return whether a target is a few whole numbers that come again."""
    return y.nunique() <= min(_FEW_INTEGERS, max(2, len(y) - 1)) and not (y % 1).any()


def _targets(
    parser: Parser, column: Column, task: str | None
) -> tuple[pd.Series, tuple[str, ...], str]:
    """Return the number or class of each row that has one, the classes, and a note."""
    name, note = column.name, ""
    if task == "regression" or (task is None and column.kind == "number"):
        keys = parser.measure(column._replace(kind="number"))[1].dropna()
        if len(keys) and (task or not _are_classes(keys)):
            return keys, (), ", ".join(["regression", *wild_cells(keys)[1]])
        cells = parser.texts(name)[keys.index]
        note = "; they are whole numbers, so --task regression may suit too" * (keys.nunique() > 2)
    else:
        cells = parser.labels(column)
        keys = levels_of(cells, column.literal or parser.keeps_spellings(cells))
        if not (parser.typed and column.kind == "category" or column.literal):
            numbers = pd.to_numeric(keys, errors="coerce")
            keys = numbers if numbers.notna().all() else keys
        lost = (parser.texts(name).drop(cells.index) == "NA").sum()
        if lost > 0.1 * len(parser.cells) and "NA" not in parser.form.missing:
            raise ValueError(
                f"the target {name!r} is NA in {lost:,} rows; give --literal {name!r} if that is "
                "a class, or else --missing NA"
            )
    codes = pd.Series(pd.factorize(keys, sort=True)[0], keys.index)
    if not 2 <= (count := codes.nunique()) <= min(MAX_CLASSES, max(10, len(keys) / 2)):
        raise ValueError(
            f"the target {name!r} has {count:,} different values in {len(keys):,} rows; "
            f"classes must number from 2 to {MAX_CLASSES:,}, and at most half the rows"
        )
    classes = tuple(cells.groupby(codes).agg(lambda same: same.mode()[0]))
    return codes, classes, f"classification, {count} classes{note}"


def _groups(parser: Parser, column: Column) -> np.ndarray:
    cells = parser.labels(column)
    levels = levels_of(cells, column.literal or parser.keeps_spellings(cells))
    return pd.factorize(_without_gaps(column, levels.reindex(parser.cells.index)), sort=True)[0]


def _times(parser: Parser, column: Column) -> np.ndarray:
    if column.kind == "category":
        raise ValueError(f"the time column {column.name!r} must hold dates or numbers")
    return _without_gaps(column, parser.measure(column._replace(zone="UTC"))[1]).to_numpy(copy=True)


def _without_gaps(column: Column, values: pd.Series) -> pd.Series:
    if len(gaps := values.index[values.isna()]):
        raise ValueError(
            f"column {column.name!r} decides which rows are held out, but is blank in "
            f"{list_rows(gaps)}; fill in or remove those rows"
        )
    return values
