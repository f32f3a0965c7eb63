"""What a column means, and the features that it becomes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.tables import values
from jaxdrop.data.tables.cells import Format, fold

MAX_LEVELS = 100  # rarer categories are treated as unseen ones are
_PERIODS = {"date": (365.25, 7, 1), "time": (24,)}


class Column(NamedTuple):
    name: str
    kind: str  # "number", "date", "time", "category" or "unused"
    note: str = ""
    style: str = ""  # the decimal mark or the order of dates
    unit: str = ""
    levels: tuple[str, ...] = ()
    fill: float | None = None  # stands for a missing cell
    flag_missing: bool = False


class Reader:
    """Reads the columns of one file, which tell about each other's decimal marks."""

    def __init__(self, cells: pd.DataFrame, form: Format) -> None:
        self.cells, self.form = cells, form
        gaps = values.MISSING | set(map(fold, form.missing))
        self.present = {name: each[~each.str.casefold().isin(gaps)] for name, each in cells.items()}
        self.evidence = set().union(*map(values.decimal_evidence, self.present.values()))

    def parse(self, column: Column) -> tuple[Column, pd.Series]:
        """The column with this file's style, and its present cells as numbers."""
        cells, form = self.present[column.name], self.form
        if column.kind == "time":
            return column, values.hours(cells)
        if column.kind == "date":
            order = form.dates or values.choose_order(column.name, cells, column.style or None)
            return column._replace(style=order), values.days(cells, order)
        bare = cells.str.removesuffix(column.unit).str.rstrip() if column.unit else cells
        decimal = form.decimal or values.choose_decimal(
            column.name, bare, self.evidence, column.style or None
        )
        parsed = values.numbers(cells, decimal, column.unit)
        codes = values.numbers(
            pd.Series(form.missing, dtype=str), decimal
        ).dropna()  # -200 is -200,0
        return column._replace(style=decimal), parsed[~parsed.isin(codes)]

    def strict(self, column: Column) -> tuple[Column, pd.Series]:
        """As `parse`, but a cell that is no such value is an error, and every row is there."""
        column, parsed = self.parse(column)
        if parsed.isna().any():
            row = parsed.index[parsed.isna()][0]
            cell = self.cells.at[row, column.name]
            raise ValueError(
                f"column {column.name!r} holds {column.kind}s, but row {row} has {cell!r}; "
                f"mend it, give --missing={cell!r}, or fit with --categorical {column.name!r}"
            )
        return column, parsed.reindex(self.cells.index)

    def infer(self, name: str, categorical: bool = False) -> Column:
        cells = self.present[name]
        if cells.empty:
            return Column(name, "unused", "it is empty")
        note = ""
        for kind in () if categorical else ("number", "time", "date"):
            column, parsed = self.parse(
                Column(name, kind, unit=values.common_unit(cells) if kind == "number" else "")
            )
            odd = cells[parsed.index[parsed.isna()]]
            # A few odd spellings among values are typing errors or codes; many make it text.
            few = odd.nunique() <= 10 or len(odd) <= 0.1 * len(cells)
            if few and (len(odd) < len(cells) / 2 or parsed.nunique() > 10):
                return self._measured(*self.strict(column))
            if len(odd) < len(cells) and kind == "number":
                note = f"; numbers are mixed with text such as {odd.iloc[0]!r}"
        counts = cells.map(fold).value_counts()
        levels = sorted(counts.index, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        if len(counts) > max(10, len(cells) / 2) and not categorical:
            return Column(name, "unused", f"it is text with {len(counts):,} different values{note}")
        if len(counts) == 1 and len(cells) == len(self.cells):
            return Column(name, "unused", "it is the same in every row")
        kept = f" (the commonest of {len(counts):,})" if len(counts) > MAX_LEVELS else ""
        return Column(
            name,
            "category",
            f"{len(levels)} levels{kept}{note}{self._gaps(len(cells))}",
            levels=tuple(sorted(levels)),
        )

    def _measured(self, column: Column, parsed: pd.Series) -> Column:
        known = parsed.dropna()
        if known.nunique() <= 1 and len(known) in (0, len(parsed)):
            return column._replace(kind="unused", note="it is the same in every row")
        counted = known.iloc[0] in (0, 1) and (known.diff().iloc[1:] == 1).all() and len(known) > 10
        named = re.search(
            r"(?i:(^|[\W_])id$)|[a-z]I[dD]$", column.name
        ) and known.nunique() > 0.9 * len(known)
        if column.kind == "number" and (counted or named):
            return column._replace(kind="unused", note="it numbers the rows")
        note = self._gaps(len(known)).removeprefix(", ")
        return column._replace(
            note=note, fill=float(known.median()), flag_missing=len(known) < len(parsed)
        )

    def _gaps(self, present: int) -> str:
        return f", {len(self.cells) - present:,} missing" if present < len(self.cells) else ""

    def encode(self, column: Column) -> np.ndarray:
        """The column's features. A missing or unseen category has none of its levels."""
        if column.kind == "category":
            cells = self.present[column.name].map(fold).reindex(self.cells.index)
            return pd.Index(column.levels).get_indexer(cells)[:, None] == np.arange(
                len(column.levels)
            )
        parsed = self.strict(column)[1]
        filled = parsed.fillna(column.fill).to_numpy(float)
        # Rounded, or a wave that should be constant would become noise when it is scaled.
        waves = [
            f(2 * np.pi * (filled / period % 1)).round(9)
            for period in _PERIODS.get(column.kind, ())
            for f in (np.sin, np.cos)
        ]
        return np.column_stack([filled, *waves, *([parsed.isna()] if column.flag_missing else [])])
