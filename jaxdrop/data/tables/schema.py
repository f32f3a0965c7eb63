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
from jaxdrop.data.tables.cells import Format, as_texts, check_choice, checked, fold, log, read_cells
from jaxdrop.data.tables.columns import Column, Reader, is_missing, mostly_values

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
    """Read a CSV, TSV or Parquet file to learn from. docs/tables.md has the rules.

    Columns are given by name, or by position: from 1, from -1 at the end, "first" or "last".
    """
    path, form, target = Path(path), checked(form), str(target)
    check_choice("task", task, "classification", "regression")
    by_place = re.fullmatch(r"-?\d{1,3}|first|last", target) and not form.header
    cells, form = read_cells(path, form, [] if by_place or form.header is False else [target])
    has_header = _starts_with_header(cells, form)
    cells, form = _named(cells, has_header), form._replace(header=has_header)
    _check_distinct(list(cells))
    name = _find(cells, target)
    categories, literals, dropped, kept = (
        {_find(cells, each) for each in as_texts(names)}
        for names in (categorical, literal, drop, keep)
    )

    y, classes, note = _targets(
        Reader(cells, form, literals), name, "classification" if name in categories else task
    )
    if not classes and len(known := y.dropna()) > 5 and _is_total(known):
        log.warning(f"Row {known.index[-1]} has no target of its own: it is the sum of the others")
        y = y.mask(y.index == known.index[-1])
    reader = Reader(cells[y.notna()], form, literals)

    def describe(each: str) -> Column:
        if each == name:
            return Column(each, "target", note)
        return (
            Column(each, "unused", "--drop")
            if each in dropped
            else reader.infer(each, each in categories, each in kept)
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
    """Return the features of another file's rows. Columns that had names are matched by name."""
    path, form = Path(path), checked(form)
    form = form._replace(missing=(*form.missing, *schema.missing))
    needed = [column.name for column in schema.features]
    cells, form = read_cells(path, form, [] if form.header is False else needed)
    if form.header is None:
        numeric = any(column.kind == "number" for column in schema.features)
        form = form._replace(
            header=schema.has_header or (numeric and _starts_with_header(cells, form))
        )
    cells = _named(cells, bool(form.header))
    found = {fold(name): name for name in cells}
    absent = [name for name in needed if fold(name) not in found]
    if form.header and not absent:
        _check_distinct([name for name in cells if fold(name) in map(fold, needed)])
        cells = cells[[found[fold(name)] for name in needed]].set_axis(needed, axis=1)
    elif form.header and schema.has_header:
        raise ValueError(
            f"{path} lacks columns that the model needs: {', '.join(map(repr, absent))}"
        )
    else:
        names = [column.name for column in schema.columns]
        if cells.shape[1] not in (len(names), len(names) - 1):
            raise ValueError(
                f"{path} has {cells.shape[1]} columns; the model needs {len(names)}, "
                "or one fewer without the target"
            )
        if cells.shape[1] < len(names):
            names.remove(schema.target)
        cells = cells.set_axis(names, axis=1)
    return _features(Reader(cells, form, [c.name for c in schema.columns if c.literal]), schema)


def _is_total(y: pd.Series) -> bool:
    return bool(
        np.isclose(y.iloc[:-1].sum(), y.iloc[-1], rtol=1e-4) and y.abs().idxmax() == y.index[-1]
    )


def _features(reader: Reader, schema: Schema) -> np.ndarray:
    return np.concatenate(
        [reader.encode(column) for column in schema.features], axis=1, dtype=float
    )


def _starts_with_header(cells: pd.DataFrame, form: Format) -> bool:
    """It does if the columns of numbers start with words."""
    if form.header is not None:
        return form.header
    top = cells.head(200)
    number = top.apply(
        lambda each: values.numbers(each, "point").fillna(values.numbers(each, "comma")).notna()
    )
    gap = top.apply(is_missing, form=form)
    numeric = number.any() & ((number | gap).iloc[min(1, len(top) - 1) :].mean() > 0.9)
    words = ~number.iloc[0][numeric & ~gap.iloc[0]]
    first = top.iloc[0].tolist()
    counting = len(first) > 2 and first in (
        [str(i + start) for i in range(len(first))] for start in (0, 1)
    )
    if not numeric.any() or counting or 0 < words.mean() <= 0.5:
        raise ValueError(
            f"the first row, {first[:6]}, may be names or data; give --header or --no-header"
        )
    return bool(words.any())


def _named(cells: pd.DataFrame, has_header: bool) -> pd.DataFrame:
    given = cells.iloc[0] if has_header else [""] * cells.shape[1]
    names = [name or f"column {place}" for place, name in enumerate(given, start=1)]
    body = cells.iloc[int(has_header) :].set_axis(names, axis=1)
    if body.empty:
        raise ValueError("the table has a header but no rows")
    return body.set_axis(range(1, len(body) + 1))


def _check_distinct(names: list[str]) -> None:
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}; rename one")


def _find(cells: pd.DataFrame, wanted: str) -> str:
    names = list(cells)
    for name in names:
        if fold(name) == fold(wanted):
            return name
    while len(names) > 1 and (cells[names[-1]] == "").all():  # separators at the ends of the lines
        names.pop()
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
    parsed, note = reader.parse(column)[1], ""
    if name in reader.literal:
        keys = cells
    elif (
        parsed.notna().all()
        or task == "regression"
        or (task is None and mostly_values(cells, parsed))
    ):
        y = reader.strict(column)[1]
        keys = y.dropna()
        few = keys.nunique() <= _FEW_INTEGERS and (keys % 1 == 0).all()
        if task == "regression" or (task is None and not few):
            return y, (), "regression"
        if task is None and keys.nunique() > 2:
            note = "; they are whole numbers, so --task regression may suit too"
    else:
        keys = cells.map(fold)
    codes = pd.factorize(keys, sort=True)[0]
    classes = tuple(cells[keys.index].groupby(codes).agg(lambda same: same.mode()[0]))
    if not 2 <= len(classes) <= min(MAX_CLASSES, max(10, len(keys) / 2)):
        raise ValueError(
            f"the target {name!r} has {len(classes):,} different values in {len(keys):,} rows; "
            f"classes must number from 2 to {MAX_CLASSES:,}, and at most half the rows"
        )
    y = pd.Series(codes, keys.index).reindex(reader.cells.index)
    return y, classes, f"classification, {len(classes)} classes{note}"
