"""A whole table: its header, its target, and the same features from any later file."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.datasets import Rows
from jaxdrop.data.tables import values
from jaxdrop.data.tables.cells import Format, fold, read_cells
from jaxdrop.data.tables.columns import Column, Reader

MAX_CLASSES = 1000
_FEW_INTEGERS = 10  # a target with no more is taken for classes


class Schema(NamedTuple):
    """What was learned about a table's columns, to read others like it."""

    columns: tuple[Column, ...]  # in the file's order, the target among them
    target: str
    classes: tuple[str, ...]  # none for regression
    has_header: bool
    missing: tuple[str, ...]

    @property
    def features(self) -> list[Column]:
        """In order of name, so that the file's order does not change the model."""
        used = [column for column in self.columns if column.kind not in ("unused", "target")]
        return sorted(used, key=lambda column: fold(column.name))


class Table(NamedTuple):
    schema: Schema
    rows: Rows
    without_target: list[int]  # the rows left out


def read_table(
    path: str | os.PathLike,
    target: str,
    form: Format | None = None,
    *,
    task: str | None = None,
    categorical: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> Table:
    """Read a CSV, TSV or Parquet file to learn from. docs/tables.md has the rules.

    Columns are given by name, or by position: from 1, from -1 at the end, "first" or "last".
    """
    path, form, target = Path(path), form or Format(), str(target)
    by_name = form.header or (form.header is None and not re.fullmatch(r"-?\d{1,3}", target))
    cells, has_header = read_cells(path, form, [target] if by_name else [])
    cells, has_header = _named(cells, has_header or _starts_with_header(cells, form))
    name = _find(cells, target)
    categories, dropped = ({_find(cells, each) for each in names} for names in (categorical, drop))

    y, classes, note = _targets(
        Reader(cells, form), name, "classification" if name in categories else task
    )
    reader = Reader(cells[y.notna()], form)

    def describe(each: str) -> Column:
        if each == name:
            return Column(each, "target", note)
        return (
            Column(each, "unused", "--drop")
            if each in dropped
            else reader.infer(each, each in categories)
        )

    schema = Schema(tuple(map(describe, cells)), name, classes, has_header, tuple(form.missing))
    if not schema.features:
        reasons = "; ".join(f"{c.name}: {c.note}" for c in schema.columns if c.name != name)
        raise ValueError(f"{path} has no column to predict from ({reasons or 'check --separator'})")
    labels = y.dropna().to_numpy(int if classes else float)
    return Table(schema, Rows(_features(reader, schema), labels), y.index[y.isna()].tolist())


def read_features(
    path: str | os.PathLike, schema: Schema, form: Format | None = None
) -> np.ndarray:
    """The features of every row of another file. Columns are matched by name, if they had names."""
    path, form = Path(path), form or Format()
    form = form._replace(missing=(*form.missing, *schema.missing))
    needed = [column.name for column in schema.features]
    cells, has_header = read_cells(path, form, needed if schema.has_header else [])
    if schema.has_header and form.header is not False:
        cells = _named(cells, True)[0]
        found = {fold(name): name for name in cells}
        if absent := [name for name in needed if fold(name) not in found]:
            raise ValueError(
                f"{path} lacks columns that the model needs: {', '.join(map(repr, absent))}"
            )
        cells = cells[[found[fold(name)] for name in needed]].set_axis(needed, axis=1)
    else:
        numeric = any(column.kind == "number" for column in schema.features)
        cells = _named(
            cells, has_header or bool(form.header) or (numeric and _starts_with_header(cells, form))
        )[0]
        names = [column.name for column in schema.columns]
        if cells.shape[1] == len(names) - 1:
            names.remove(schema.target)
        if cells.shape[1] != len(names):
            raise ValueError(
                f"{path} has {cells.shape[1]} columns; the model needs {len(names)}, "
                "or one fewer without the target"
            )
        cells = cells.set_axis(names, axis=1)
    return _features(Reader(cells, form), schema)


def _features(reader: Reader, schema: Schema) -> np.ndarray:
    return np.concatenate(
        [reader.encode(column) for column in schema.features], axis=1, dtype=float
    )


def _starts_with_header(cells: pd.DataFrame, form: Format) -> bool:
    """It does if a column of numbers starts with a word."""
    if form.header is not None:
        return form.header
    top = cells.head(200)
    number = top.apply(
        lambda column: (
            values.numbers(column, "point").notna() | values.numbers(column, "comma").notna()
        )
    )
    gap = top.apply(
        lambda column: column.str.casefold().isin(values.MISSING | set(map(fold, form.missing)))
    )
    numeric = (number.iloc[1:] | gap.iloc[1:]).mean() > 0.9 if len(top) > 1 else number.iloc[0]
    numeric &= number.any()
    counting = top.iloc[0].tolist() in (
        [str(i + start) for i in range(top.shape[1])] for start in (0, 1)
    )
    if not numeric.any() or (counting and top.shape[1] > 2):
        raise ValueError(
            f"the first row, {top.iloc[0].tolist()[:6]}, may be names or data; "
            "give --header or --no-header"
        )
    return bool((numeric & ~number.iloc[0] & ~gap.iloc[0]).any())


def _named(cells: pd.DataFrame, has_header: bool) -> tuple[pd.DataFrame, bool]:
    given = cells.iloc[0] if has_header else [""] * cells.shape[1]
    names = [name or f"column {place}" for place, name in enumerate(given, start=1)]
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}; rename one")
    body = cells.iloc[int(has_header) :].set_axis(names, axis=1)
    if body.empty:
        raise ValueError("the table has a header but no rows")
    return body.set_axis(range(1, len(body) + 1)), has_header


def _find(cells: pd.DataFrame, wanted: str) -> str:
    names = list(cells)
    for name in names:
        if fold(name) == fold(wanted):
            return name
    place = {"first": "1", "last": "-1"}.get(fold(wanted), wanted)
    if re.fullmatch(r"-?\d+", place) and 0 < abs(int(place)) <= len(names):
        return names[int(place) - (int(place) > 0)]
    raise ValueError(
        f"no column is {wanted!r}; give a position from 1 to {len(names)}, or one of {names[:30]}"
    )


def _targets(reader: Reader, name: str, task: str | None) -> tuple[pd.Series, tuple[str, ...], str]:
    """Each row's number or class, the classes, and how the task was decided."""
    cells = reader.present[name]
    if cells.empty:
        raise ValueError(f"the target {name!r} is empty")
    column = Column(name, "number", unit=values.common_unit(cells))
    parsed = reader.parse(column)[1]
    numeric = parsed.notna().all() or (task is None and parsed.nunique() > _FEW_INTEGERS)
    note = ""
    if numeric or task == "regression":
        y = reader.strict(column)[1]
        few = y.nunique() <= _FEW_INTEGERS and (y.dropna() % 1 == 0).all()
        if task == "regression" or (task is None and not few):
            return y, (), "regression"
        if task is None and y.nunique() > 2:
            note = f"; it has {y.nunique()} whole numbers, so --task regression may suit too"
        codes, levels = pd.factorize(y.dropna(), sort=True)
        known, classes = y.dropna().index, tuple(f"{level:.15g}{column.unit}" for level in levels)
    else:
        codes, levels = pd.factorize(cells.map(fold), sort=True)
        known, classes = cells.index, tuple(cells.groupby(codes).agg(lambda same: same.mode()[0]))
    if not 2 <= len(classes) <= min(MAX_CLASSES, max(10, len(known) / 2)):
        raise ValueError(
            f"the target {name!r} has {len(classes):,} different values in {len(known):,} rows; "
            f"classes must number from 2 to {MAX_CLASSES:,}, and at most half the rows"
        )
    y = pd.Series(codes, known).reindex(reader.cells.index)
    return y, classes, f"classification, {len(classes)} classes{note}"
