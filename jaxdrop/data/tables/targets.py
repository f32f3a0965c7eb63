"""A table's target: numbers or classes, and the rows that only sum up the others."""

import itertools
import re

import numpy as np
import pandas as pd

from jaxdrop.data.tables.columns import Column, levels_of
from jaxdrop.data.tables.features import wild_cells
from jaxdrop.data.tables.parser import Parser

MAX_CLASSES = 1000
_FEW_INTEGERS = 10  # A target with no more is taken for classes.
_TOTAL = r"(?i)(grand |sub-?)?totals?:?|(totale|sum|summe|gesamt|average|avg|mean|median):?"
_SUMMARY = re.compile(rf"{_TOTAL}|(min|max|count):?|.*\b(sub)?total\b.*")


def _are_classes(y: pd.Series) -> bool:
    """Return whether a target is a few whole numbers that come again."""
    return y.nunique() <= min(_FEW_INTEGERS, max(2, len(y) - 1)) and not (y % 1).any()


def read_targets(
    parser: Parser, column: Column, task: str | None
) -> tuple[pd.Series, tuple[str, ...], str]:
    """Return the number or class of each row that has one, the classes, and a note."""
    name, note = column.name, ""
    if task == "regression" or (task is None and column.kind == "number"):
        keys = parser.measure(column._replace(kind="number"))[1].dropna()
        if len(keys) and (task or not _are_classes(keys)):
            return keys, (), ", ".join(["regression", *wild_cells(keys)[1]])
        cells = parser.texts(name)[keys.index]
        if keys.nunique() > 2:
            note = "; they are whole numbers, so --task regression may suit too"
    else:
        cells = parser.labels(column)
        keys = levels_of(cells, column.literal or parser.keeps_spellings(cells))
        if column.kind == "number" or not (parser.typed or column.literal):
            numbers = pd.to_numeric(keys, errors="coerce")
            keys = numbers if numbers.notna().all() else keys
        lost = (parser.texts(name).drop(cells.index) == "NA").sum()
        if lost > 0.1 * len(parser.cells) and "NA" not in parser.form.missing:
            raise ValueError(
                f"the target {name!r} is NA in {lost:,} rows; give --literal {name!r} if that is "
                "a class, or else --missing NA"
            )
    if keys.empty:
        raise ValueError(f"the target {name!r} is empty")
    codes = pd.Series(pd.factorize(keys, sort=True)[0], keys.index)
    if not 2 <= (count := codes.nunique()) <= min(MAX_CLASSES, max(10, len(keys) / 2)):
        raise ValueError(
            f"the target {name!r} has {count:,} different values in {len(keys):,} rows; "
            f"classes must number from 2 to {MAX_CLASSES:,}, and at most half the rows"
        )
    classes = tuple(cells.groupby(codes).agg(lambda same: same.mode()[0]))
    return codes, classes, f"classification, {count} classes{note}"


def summary_rows(parser: Parser, target: Column) -> list[int]:
    """Return the rows of totals and averages, which spreadsheets often have."""
    labels: dict[int, str] = {}
    for _, cells in () if parser.typed else parser.cells.items():
        if re.search("[a-zA-Z]", "".join(cells.tolist())):
            labels |= dict(cells[cells.isin(list(filter(_SUMMARY.fullmatch, cells.unique())))])
    # A label that comes again is a category, and "Max" alone may be a name.
    once = pd.Series(labels, dtype=object).drop_duplicates(keep=False)
    found = list(itertools.takewhile(lambda row: row in once, parser.cells.index[::-1]))
    if not any(re.fullmatch(_TOTAL, labels[row]) for row in found):
        found = []
    if target.kind == "number":
        y = Parser(parser.cells.drop(found), parser.form, parser.typed).measure(target)[1].dropna()
        found += _sums(y, y.index.isin([row for row in labels if "total" in labels[row].lower()]))
    return sorted(map(int, found))


def _sums(y: pd.Series, labelled: np.ndarray) -> list[int]:
    """Return the rows whose target is the sum of the rows since the last label, or of all."""
    blocks = y.mask(labelled).groupby(np.cumsum(labelled) - labelled)
    subtotal = labelled & np.isclose(blocks.transform("sum"), y) & (blocks.transform("count") > 1)
    subtotal &= subtotal.sum() >= labelled.sum() / 2  # Fewer would be chance.
    rest = y[~subtotal]
    total = np.isclose(2 * y, rest.sum(), rtol=1e-4) & (y.abs() == rest.abs().max())
    total &= (labelled | (np.arange(len(y)) == len(y) - 1)) & (len(y) > 5 and not _are_classes(y))
    return y.index[subtotal | total].tolist()
