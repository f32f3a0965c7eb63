"""A table to learn from: its target, the rows that have one, and their groups and times."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.datasets import Rows
from jaxdrop.data.tables.cells import check_distinct, find_column, read_cells
from jaxdrop.data.tables.columns import Column, in_use, levels_of, list_rows
from jaxdrop.data.tables.features import describe, encode
from jaxdrop.data.tables.formats import Format, as_texts, check_choice, checked, log
from jaxdrop.data.tables.parser import Parser
from jaxdrop.data.tables.schema import Schema
from jaxdrop.data.tables.targets import read_targets, summary_rows


class Table(NamedTuple):
    """A file's schema, its features and targets, and the numbers of the rows left out."""

    schema: Schema
    rows: Rows
    without_target: list[int]


def read_table(
    path: str | os.PathLike,
    target: str,
    form: Format | None = None,
    *,
    task: str | None = None,
    categorical: Sequence[str] = (),
    literal: Sequence[str] = (),
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Table:
    """Read a text file, workbook or Parquet file to learn from, by docs/reading-tables.md.

    Columns are given by name, or by position: from 1, from -1 at the end, "first" or "last".
    """
    return read_training_table(
        path,
        target,
        form,
        task=task,
        categorical=categorical,
        literal=literal,
        drop=drop,
        keep=keep,
    )[0]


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
    """Do as `read_table`, and also return the rows' group codes and times, or None for each."""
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
    group = None if group is None else find_column(cells, str(group))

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
    if summaries := summary_rows(parser, guess(target)):
        log.warning(f"Left out {list_rows(summaries)}: totals or averages of the other rows")
        parser = Parser(cells.drop(summaries), form, typed)
    y, classes, note = read_targets(parser, guess(target), task)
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
    groups = None if group is None else _groups(parser, group, group in literals)
    return table, groups, None if time is None else _times(parser, find_column(cells, str(time)))


def _groups(parser: Parser, name: str, literal: bool) -> np.ndarray:
    cells = parser.labels(Column(name, "category", literal=literal))
    levels = levels_of(cells, literal or parser.keeps_spellings(cells))
    return pd.factorize(_without_gaps(name, levels.reindex(parser.cells.index)), sort=True)[0]


def _times(parser: Parser, name: str) -> np.ndarray:
    column = parser.guess(name)._replace(zone="UTC")  # Only one clock gives the true order.
    if column.kind == "category":
        raise ValueError(f"the time column {name!r} must hold dates or numbers")
    return _without_gaps(name, parser.measure(column)[1]).to_numpy(copy=True)


def _without_gaps(name: str, values: pd.Series) -> pd.Series:
    if len(gaps := values.index[values.isna()]):
        raise ValueError(
            f"column {name!r} decides which rows are held out, but is blank in "
            f"{list_rows(gaps)}; fill in or remove those rows"
        )
    return values
