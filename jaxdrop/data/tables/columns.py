"""What a column means, and the features that it becomes."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.tables import values
from jaxdrop.data.tables.cells import Format, fold, log

MAX_LEVELS = 100  # rarer categories are treated as unseen ones are
_ID, _INDEX = r"(?i:(^|[\W_])id$)|[a-z]I[dD]$", r"column 1|Unnamed: \d+|__index_level_\d+__"
_PERIODS = {"date": (365.25, 7, 1), "time": (24,)}


class Column(NamedTuple):
    name: str
    kind: str  # "number", "date", "time", "category", "target" or "unused"
    note: str = ""
    style: str = ""  # the decimal mark or the order of dates, if the file showed it
    unit: str = ""
    levels: tuple[str, ...] = ()
    fill: float | None = None  # stands for a missing cell
    flag_missing: bool = False
    sign: str | None = None  # of a currency, or percent
    span: tuple[float, float] | None = None
    literal: bool = False


def is_missing(cells: pd.Series, form: Format) -> pd.Series:
    codes = values.MISSING | {code.strip().casefold() for code in form.missing}
    signs = {"-"} if (cells == "+").any() else set()  # beside a plus, a minus is a value
    return cells.str.casefold().isin(codes - signs)


def levels_of(cells: pd.Series, literal: bool) -> pd.Series:
    """Each cell's category. Programs write the code 1 as 1, 01 and 1.0."""
    if literal:
        return cells
    return cells.map({cell: re.sub(r"^0*(\d+)(\.0+)?$", r"\1", fold(cell)) for cell in set(cells)})


def mostly_values(cells: pd.Series, parsed: pd.Series) -> bool:
    """A few odd spellings among values are typing errors or codes; many make the column text."""
    odd = cells[parsed.index[parsed.isna()]]
    few = odd.nunique() <= 10 or len(odd) <= 0.1 * len(cells)
    return few and (len(odd) < len(cells) / 2 or parsed.nunique() > 10)


class Reader:
    """Reads the columns of one file, which tell about each other's decimal marks."""

    def __init__(self, cells: pd.DataFrame, form: Format, literal: Collection[str] = ()) -> None:
        self.cells, self.form, self.literal = cells, form, literal
        self.present = {
            name: each[
                ~(each.isin(["", *form.missing]) if name in literal else is_missing(each, form))
            ]
            for name, each in cells.items()
        }
        self.evidence = set().union(*map(values.decimal_evidence, self.present.values()))
        codes = pd.Series(form.missing, dtype=str)  # -200 is -200,0 too
        self.codes = values.numbers(codes, "point").fillna(values.numbers(codes, "comma")).dropna()

    def parse(self, column: Column) -> tuple[Column, pd.Series]:
        """The column with this file's style, and its present cells as numbers."""
        cells, form = self.present[column.name], self.form
        if column.kind == "time":
            return column, values.hours(cells)
        if column.kind == "date":
            order = form.dates or values.choose_order(column.name, cells, column.style)
            return column._replace(style=order), values.days(cells, order)
        if column.unit:
            cells = cells.str.removesuffix(column.unit).str.rstrip()
        decimal = form.decimal or values.choose_decimal(
            column.name, cells, self.evidence, column.style
        )
        parsed = values.numbers(cells, decimal or "point")
        if not decimal and self.evidence == {"comma"}:  # so that a later 1.200 is not taken for 1.2
            decimal = "comma"
        return column._replace(style=decimal), parsed[~parsed.isin(self.codes)]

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
        sign = values.common_sign(column.name, self.present[column.name], column.sign)
        return column._replace(sign=sign), parsed.reindex(self.cells.index)

    def infer(self, name: str, categorical: bool = False, keep: bool = False) -> Column:
        cells, literal = self.present[name], name in self.literal
        categorical |= literal
        if cells.empty:
            return Column(name, "unused", "it is empty")
        for kind in () if categorical else ("number", "time", "date"):
            unit = values.common_unit(cells) if kind == "number" else ""
            column, parsed = self.parse(Column(name, kind, unit=unit))
            if mostly_values(cells, parsed):
                return self._measured(*self.strict(column), keep)
        counts = levels_of(cells, literal).value_counts()
        merged = [f"{cells.nunique():,} spellings, which --literal would keep apart"]
        merged *= cells.nunique() > len(counts)
        if len(counts) > max(10, len(cells) / 2) and not (categorical or keep):
            return Column(name, "unused", f"it is text with {len(counts):,} different values")
        if len(counts) == 1 and len(cells) == len(self.cells):
            return Column(name, "unused", ", ".join(["it is the same in every row", *merged]))
        levels = sorted(counts.index, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        notes = [
            f"{len(levels)} levels" + f" of {len(counts):,}" * (len(counts) > MAX_LEVELS),
            *merged,
            *self._gaps(len(cells)),
        ]
        numeric = cells[cells.str.match(r"[-+]?\d")]
        if len(numeric) and not categorical:
            notes.append(f"cells such as {numeric.iloc[0]!r} are read as text, not as numbers")
        return Column(
            name, "category", ", ".join(notes), levels=tuple(sorted(levels)), literal=literal
        )

    def _measured(self, column: Column, parsed: pd.Series, keep: bool) -> Column:
        known = parsed.dropna()
        if known.nunique() <= 1 and len(known) in (0, len(parsed)):
            return column._replace(kind="unused", note="it is the same in every row")
        counted = known.iloc[0] in (0, 1) and (known.diff().iloc[1:] == 1).all() and len(known) > 10
        # A data frame's index is saved without a name, and after a sort it gives the target away.
        nameless = self.form.header and re.fullmatch(_INDEX, column.name) and not (known % 1).any()
        named = (nameless or re.search(_ID, column.name)) and known.nunique() > 0.9 * len(known)
        if column.kind == "number" and (counted or named) and not keep:
            return column._replace(kind="unused", note="it numbers the rows; --keep overrules that")
        notes = self._gaps(len(known))
        if column.kind == "number":
            lowest, others = known.min(), known[known > known.min()]
            if (
                len(known) - len(others) >= 5
                and lowest < 0
                and others.min() - lowest > others.std()
            ):
                notes.append(f"if {lowest:g} means missing, give --missing {lowest:g}")
            if self.present[column.name].str.match(r"0\d").any():
                notes.append("leading zeros: if these are codes, give --categorical")
        span = float(known.min()), float(known.max())
        if column.kind == "date":
            notes.insert(0, " to ".join(str(np.datetime64(int(day), "D")) for day in span))
        return column._replace(
            note=", ".join(notes),
            fill=float(known.median()),
            flag_missing=len(known) < len(parsed),
            span=span,
        )

    def _gaps(self, present: int) -> list[str]:
        return [f"{len(self.cells) - present:,} missing"] if present < len(self.cells) else []

    def encode(self, column: Column) -> np.ndarray:
        """The column's features. A missing or unseen category has none of its levels."""
        if column.kind == "category":
            levels = levels_of(self.present[column.name], column.literal)
            if len(unseen := levels[~levels.isin(column.levels)]):
                log.warning(
                    f"{column.name!r} has {len(unseen):,} unseen values, like {unseen.iloc[0]!r}"
                )
            places = pd.Index(column.levels).get_indexer(levels.reindex(self.cells.index))
            return places[:, None] == np.arange(len(column.levels))
        parsed = self.strict(column)[1]
        _warn_of_novelty(column, parsed)
        filled = parsed.fillna(column.fill).to_numpy(float)
        angles = [2 * np.pi * (filled / period % 1) for period in _PERIODS.get(column.kind, ())]
        # Rounded, or a wave that should be constant would become noise when it is scaled.
        waves = [wave(angle).round(9) for angle in angles for wave in (np.sin, np.cos)]
        return np.column_stack([filled, *waves, *([parsed.isna()] if column.flag_missing else [])])


def _warn_of_novelty(column: Column, parsed: pd.Series) -> None:
    """The model has learned nothing about such cells, and its uncertainty may not show that."""
    if not column.flag_missing and (gaps := parsed.isna().sum()):
        log.warning(f"{column.name!r} has {gaps:,} missing cells, though none was in training")
    if column.span is not None:
        low, high = column.span
        if len(far := parsed[(parsed - (low + high) / 2).abs() > 1.5 * (high - low)]):
            log.warning(
                f"{column.name!r} has {len(far):,} values far outside those of the training rows, "
                f"as in row {far.index[0]}"
            )
