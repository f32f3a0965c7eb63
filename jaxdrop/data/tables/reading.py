"""A table to learn from, with its target, and the same features from any later file."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.datasets import Rows
from jaxdrop.data.tables.columns import Column, Schema, in_use
from jaxdrop.data.tables.features import describe, encode, spelling_notes, wild_cells
from jaxdrop.data.tables.files import load
from jaxdrop.data.tables.formats import (
    Format,
    as_texts,
    check_choice,
    checked,
    fold,
    list_rows,
    log,
)
from jaxdrop.data.tables.parser import Parser

MAX_CLASSES = 1000
_FOOT = 6  # A total must be within so many rows of the end to end the table.
_TOTAL = r"(?i)((grand |sub-?)?totals?|totale|sum|summe|gesamt|average|avg|mean|median):?"
_SUMMARY = re.compile(rf"{_TOTAL}|(min|max|count|std):?|.*\b(sub)?total\b.*")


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
    return read_training_table(path, target, form, task, categorical, literal, drop, keep)[0]


def read_training_table(
    path: str | os.PathLike,
    target: str,
    form: Format | None = None,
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
    parser = load(Path(path), form, [] if by_place else [target])
    cells = parser.cells = parser.cells.set_axis(range(1, len(parser.cells) + 1))
    _check_distinct(cells)
    target, group = _find(cells, target), None if group is None else _find(cells, str(group))
    categories, literals, dropped, kept = (
        {_find(cells, name) for name in as_texts(names)}
        for names in (categorical, literal, drop, keep)
    )

    def guess(name: str) -> Column:
        given = name in categories | literals
        return Column(name, "category", literal=name in literals) if given else parser.guess(name)

    def described(name: str, counters: bool) -> Column:
        if name == target:
            return Column(name, "target", note)
        if name in dropped or name == group:
            return Column(name, "unused", "it gives the groups" if name == group else "--drop")
        return describe(parser, guess(name), name in kept | categories | literals, counters)

    if len(summaries := _summary_rows(parser, guess(target))):
        log.warning(f"Left out {list_rows(summaries)}: totals or averages of the other rows")
        parser = parser.take(cells.index.difference(summaries))
    y, classes, note = _targets(parser, guess(target), task)
    parser = parser if len(y) == len(parser.cells) else parser.take(y.index)
    columns = tuple(described(name, counters=True) for name in cells)
    if not in_use(columns):  # A counter is then the only thing to learn from.
        columns = tuple(described(name, counters=False) for name in cells)
    if not in_use(columns):
        reasons = "; ".join(f"{c.name}: {c.note}" for c in columns if c.name != target)
        raise ValueError(f"{path} has no column to predict from ({reasons or 'check --separator'})")
    schema = Schema(columns, target, classes, bool(parser.form.header), form.missing)
    rows = Rows(encode(parser, schema.features), y.to_numpy(copy=True))
    groups = times = None
    if group is not None:
        levels = parser.categories(Column(group, "category", literal=group in literals))[1]
        groups = pd.factorize(_without_gaps(group, levels.reindex(y.index)), sort=True)[0]
    if time is not None:
        column = parser.guess(_find(cells, str(time)))._replace(zone="UTC")  # One clock orders all.
        if column.kind == "category":
            raise ValueError(f"the time column {column.name!r} must hold dates or numbers")
        times = _without_gaps(column.name, parser.measure(column)[1])
    return Table(schema, rows, cells.index.difference(y.index).tolist()), groups, times


def read_features(
    path: str | os.PathLike, schema: Schema, form: Format | None = None
) -> np.ndarray:
    """Return the features of another file's rows. Columns that had names are matched by name."""
    return read_new_rows(path, schema, form, mark_unknown=False)[0]


def read_new_rows(
    path: str | os.PathLike,
    schema: Schema,
    form: Format | None = None,
    *,
    carry: Sequence[str] = (),
    mark_unknown: bool = True,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return another file's features, and the text of its columns `carry`, by row number.

    With `mark_unknown`, features are NaN where those of `encode_frame` are.
    """
    form, needed = checked(form), {fold(column.name): column.name for column in schema.features}
    form = form._replace(missing=(*form.missing, *schema.missing))
    if not schema.has_header and all(column.kind != "number" for column in schema.features):
        form = form._replace(header=bool(form.header))  # Nothing could show a header.
    parser = load(Path(path), form, list(needed), schema.has_header)
    cells, ids = parser.cells, [_find(parser.cells, name) for name in as_texts(carry)]
    carried = pd.DataFrame({name: parser.texts(name) for name in ids}, cells.index)
    names = [needed.get(fold(name), name) for name in cells]
    absent = sorted(set(needed.values()) - set(names))
    if parser.form.header and not absent:
        _check_distinct(name for name in names if fold(name) in needed)
    elif parser.form.header and schema.has_header:
        raise ValueError(f"{path} lacks columns that the model needs: {str(absent)[1:-1]}")
    else:
        names = [column.name for column in schema.columns]
        if cells.shape[1] == len(names) - 1:
            names.remove(schema.target)
        if cells.shape[1] != len(names):
            raise ValueError(
                f"{path} has {cells.shape[1]} columns; the model needs {len(names)}, "
                "or one fewer without the target"
            )
    parser.cells = cells.set_axis(names, axis=1)
    return encode(parser, schema.features, mark_unknown, report=True), carried


def _find(cells: pd.DataFrame, wanted: str) -> str:
    """Return the name of the column that has this name or position."""
    names = list(cells)
    if found := [name for name in names if fold(name) == fold(wanted)]:
        _check_distinct(found)
        return found[0]
    while len(names) > 1 and cells[names[-1]].isin([""]).all():  # Lines may end in separators.
        names.pop()
    place = {"first": "1", "last": "-1"}.get(fold(wanted), wanted)
    if re.fullmatch(r"-?\d+", place) and 0 < abs(int(place)) <= len(names):
        return names[int(place) - 1 if int(place) > 0 else int(place)]
    raise ValueError(
        f"no column is {wanted!r}; give a position from 1 to {len(names)}, or one of {names[:30]}"
    )


def _check_distinct(names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}; rename one")


def _without_gaps(name: str, values: pd.Series) -> np.ndarray:
    if len(gaps := values.index[values.isna()]):
        raise ValueError(
            f"column {name!r} decides which rows are held out, but is blank in "
            f"{list_rows(gaps)}; fill in or remove those rows"
        )
    return values.to_numpy(copy=True)


def _are_classes(y: pd.Series) -> bool:
    """Return whether a target is at most ten whole numbers, which come again."""
    return y.nunique() <= min(10, max(2, len(y) - 1)) and not (y % 1).any()


def _targets(
    parser: Parser, column: Column, task: str | None
) -> tuple[pd.Series, tuple[str, ...], str]:
    """Return the number or class of each row that has one, the classes, and a note."""
    name, texts, hint = column.name, parser.texts(column.name), ""
    if task == "regression" or (task is None and column.kind == "number"):
        keys = parser.measure(column._replace(kind="number"))[1].dropna()
        if len(keys) and (task or not _are_classes(keys)):
            return keys, (), ", ".join(["regression", *wild_cells(keys)[1]])
        if keys.nunique() > 2:
            hint = "; they are whole numbers, so --task regression may suit too"
    else:
        keys = parser.categories(column)[1]
        if column.kind == "number" or not (parser.typed or column.literal):
            numbers = pd.to_numeric(keys, errors="coerce")  # Numbers are sorted by their size.
            keys = numbers if numbers.notna().all() else keys
        lost = (texts.drop(keys.index) == "NA").sum()
        if lost > 0.1 * len(texts) and "NA" not in parser.form.missing:
            raise ValueError(
                f"the target {name!r} is NA in {lost:,} rows; give --literal {name!r} if that is "
                "a class, or else --missing NA"
            )
    if keys.empty:
        raise ValueError(f"the target {name!r} is empty")
    codes, cells = pd.Series(pd.factorize(keys, sort=True)[0], keys.index), texts[keys.index]
    if not 2 <= (count := codes.nunique()) <= min(MAX_CLASSES, max(10, len(keys) / 2)):
        raise ValueError(
            f"the target {name!r} has {count:,} different values in {len(keys):,} rows; "
            f"classes must number from 2 to {MAX_CLASSES:,}, and at most half the rows"
        )
    classes = tuple(cells.groupby(codes).agg(lambda same: same.mode()[0]))
    notes = [f"classification, {count} classes", *spelling_notes(cells, count)]
    return codes, classes, ", ".join(notes) + hint


def _summary_rows(parser: Parser, target: Column) -> pd.Index:
    """Return the rows of totals and averages, which spreadsheets often have."""
    labels = {} if parser.typed else _summary_labels(parser.cells)
    rows, blank = parser.cells.index, parser.cells[target.name].isin([""])
    # A label that comes again is a category, and "Max" alone may be a name.
    once = pd.Series(labels, dtype=object).drop_duplicates(keep=False)
    last = itertools.takewhile(lambda row: row in once or blank[row], rows[::-1])
    foot = once[once.index.isin(list(last))]
    found = foot.index if any(re.fullmatch(_TOTAL, label) for label in foot) else rows[:0]
    if target.kind == "number":
        y = (parser.take(rows.difference(found)) if len(found) else parser).measure(target)[1]
        totals = [row for row, label in labels.items() if "total" in label.lower()]
        found = found.union(_sums(y.dropna(), totals))
    return found.sort_values()


def _summary_labels(cells: pd.DataFrame) -> dict[int, str]:
    # Numbers have no letter but e, so most columns need no closer look.
    texts = (c for _, c in cells.items() if re.search("[a-df-zA-DF-Z]", "".join(c.tolist())))
    labels = (c[c.isin(list(filter(_SUMMARY.fullmatch, c.unique())))] for c in texts)
    return {row: label for column in labels for row, label in column.items()}


def _sums(y: pd.Series, totals: list[int]) -> pd.Index:
    """Return the rows whose target adds up others. Those in `totals` are labelled as totals."""
    labelled = y.index.isin(totals)
    blocks = y.mask(labelled).groupby(np.cumsum(labelled) - labelled)  # Each ends with a label.
    found = labelled & np.isclose(blocks.transform("sum"), y) & (blocks.transform("count") > 1)
    found &= found.sum() >= labelled.sum() / 2  # Fewer would be chance.
    if len(y) > 5 and not _are_classes(y):
        rest = y[~found] if found.sum() > 1 else y
        top = rest.abs().idxmax()
        if top in y.index[-_FOOT:] and np.isclose(rest.loc[:top].sum(), 2 * y[top], rtol=1e-4):
            found |= y.index >= top  # What follows a grand total is a summary too.
        elif top in totals and np.isclose(rest.sum(), 2 * y[top], rtol=1e-4):
            found |= y.index == top
    return y.index[found]
