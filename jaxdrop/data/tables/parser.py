"""From a column's cells to typed values: numbers, days, hours or categories."""

import functools
import re
from collections import Counter
from numbers import Number

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxdrop.data.tables import values
from jaxdrop.data.tables.columns import Column
from jaxdrop.data.tables.formats import Format, fold
from jaxdrop.data.tables.values import MISSING, SAMPLE

# Beside text, these words may be categories.
_NO_VALUE = MISSING | {"none", "nil", "missing", "n.a.", "\u2013", "\u2014"}
_KINDS = dict.fromkeys(["datetime64", "datetime", "date", "period"], "date") | {"time": "time"}
# Genotypes, ratings and symbols, such as Aa, AAA and mB, differ by case. Words do not.
_CODE = re.compile(r"(?i:(([a-z])\2+)+[-+\d]?)|(?=.{2,4}$).*[a-z][A-Z].*")
# A bare number cannot stand beside these, as 0.07 beside 5%, or 900 beside 1.2k.
_SCALE = re.compile(r"%|\b([kKMB]|mn|bn|Mio|million|billion|thousand)\b")


class Parser:
    """Reads a table's columns. The types of a `typed` one are believed; other cells are text."""

    def __init__(self, cells: pd.DataFrame, form: Format, typed: bool) -> None:
        self.cells, self.form, self.typed = cells, form, typed
        self.measured: dict[str, pd.Series] = {}  # Encoding need not parse a column again.

    def take(self, rows: pd.Index) -> "Parser":
        return Parser(self.cells.loc[rows], self.form, self.typed)

    def texts(self, name: str) -> pd.Series:
        cells = self.cells[name]
        if not self.typed:
            return cells
        return cells.astype(object).map(as_text).astype(object).where(cells.notna(), "")

    def _present(self, name: str, missing: set[str]) -> pd.Series:
        cells = self.texts(name)
        codes = {"", *missing, *(code.strip().casefold() for code in self.form.missing)}
        return cells[np.array([cell.casefold() not in codes for cell in cells.tolist()], bool)]

    def categories(self, column: Column) -> tuple[Column, pd.Series]:
        """Return the column, `literal` if spelling matters, and each present cell's category."""
        known = {level.casefold() for level in column.levels + column.rare}
        if not known:  # Beside a plus, a minus is a value. Beside EU or US, so is NA.
            distinct = self.texts(column.name).unique()
            known |= {"-" for cell in distinct if cell == "+"}
            known |= {"na" for cell in distinct if re.fullmatch("(?!NA|NO)[A-Z]{2}", cell)}
        believed = not column.levels and (column.literal or self.typed)
        cells = self._present(column.name, set() if believed else MISSING - known)
        # Programs write the code 1 as 1, 01 and 1.0.
        folded = {cell: re.sub(r"^0*(\d+)(\.0+)?$", r"\1", fold(cell)) for cell in cells.unique()}
        levels = pd.Series(folded, dtype=object)
        clashes = [] if column.levels else levels.index[levels.duplicated(keep=False)]
        if column.literal or any(self.typed or _CODE.fullmatch(cell) for cell in clashes):
            return column._replace(literal=True), cells
        return column, cells.map(folded).astype(object)

    def guess(self, name: str) -> Column:
        """Return a column of the kind that its type, or else most of its cells, show."""
        if self.typed:
            return _guess_by_type(name, self.cells[name].dropna())
        cells = self._present(name, _NO_VALUE)
        cells = cells.iloc[:: 1 + len(cells) // SAMPLE]
        digits, units = values.split_amounts(cells)
        fits = {"number": digits != ""}
        if unit := _common_unit(units):  # Other currencies are errors, but 1st and 2nd are text.
            alike = units.isin(["", unit]) | values.is_currency(unit)
            fits["number"] &= alike & (alike.all() or cells.nunique() > 10)
        if not fits["number"].all() or (len(cells) and re.match(r"\d{8}", cells.iloc[0])):
            by_order = [values.days_of_text(cells, order).notna() for order in values.ORDERS]
            fits = {"date": np.any(by_order, axis=0), **fits, "time": values.hours(cells).notna()}
        kind = max(fits, key=lambda kind: fits[kind].sum())
        # A few odd spellings among values are typing errors or codes; many make the column text.
        good, odd = cells[fits[kind]], cells[~fits[kind]]
        few = len(odd) <= 0.1 * len(cells) or odd.nunique() <= 10
        if few and (len(odd) < len(good) or good.nunique() > 10):
            return Column(name, kind, zone="UTC" if good.iloc[0].endswith("Z") else "")
        return Column(name, "category")

    def measure(self, column: Column) -> tuple[Column, pd.Series]:
        """Return the column with this table's style, and each row's value, or NaN for none."""
        found = _typed_values(column, self.cells[column.name].dropna()) if self.typed else None
        if found is None:
            column, found = self._parse(column, self._present(column.name, _NO_VALUE))
        if len(bad := found.index[~np.isfinite(found.to_numpy())]):
            cell = self.texts(column.name)[bad[0]]
            options = f", give --missing={cell!r}, or fit with --categorical {column.name!r}"
            raise ValueError(
                f"column {column.name!r} holds {column.kind}s, but row {bad[0]} has "
                f"{cell!r}; mend it{'' if self.typed else options}"
            )
        if column.kind == "number" and self.form.missing:  # The code -200 is -200,0 too.
            codes = [code.replace(",", ".") for code in self.form.missing]
            found = found[~found.isin(pd.to_numeric(codes, errors="coerce"))]
        self.measured[column.name] = found.reindex(self.cells.index)
        return column, self.measured[column.name]

    def _parse(self, column: Column, cells: pd.Series) -> tuple[Column, pd.Series]:
        if column.kind == "time":
            return column, values.hours(cells)
        if column.kind == "date":
            order = self.form.dates or values.choose_order(column, cells)
            pivot = 40 if column.sign is None else 77  # Older models read Jan 2, 65 as 2065.
            found = values.days_of_text(cells, order, column.zone, pivot)
            return column._replace(style=order), found
        digits, units = values.split_amounts(cells)
        column = column._replace(unit=_settle_unit(column, cells, digits, units))
        style = self.form.decimal or values.choose_decimal(
            column, digits, self.form.separator, lambda: self._decimal_marks
        )
        return column._replace(style=style), values.numbers(digits, style)

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        columns = () if self.typed else self.cells.head(SAMPLE).items()
        digits = (values.split_amounts(cells[cells != ""])[0] for _, cells in columns)
        return set().union(*(values.decimal_marks(d) for d in digits if (d != "").mean() >= 0.5))


def as_text(cell: object) -> str:
    """Return a value as a person would type it."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _guess_by_type(name: str, cells: pd.Series) -> Column:
    stated, zone = infer_dtype(cells), str(getattr(cells.dtype, "tz", None) or "")
    kind = "number" if _are_numbers(cells) or "timedelta" in stated else _KINDS.get(stated)
    # A frame that comes from `read_csv` holds its dates as text.
    if stated == "string" and all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in cells):
        kind = "date" if values.days_of_text(cells, "").notna().all() else None
    elif (
        cells.dtype != "category"
        and kind is None
        and cells.astype(str).nunique() > max(10, len(cells) / 2)
    ):
        # One stray cell makes `read_csv` give text. As categories, these would be left out.
        kind = "number" if pd.to_numeric(cells, errors="coerce").notna().mean() > 0.9 else None
    return Column(name, kind or "category", zone=zone if re.fullmatch(r"[\w/+:-]+", zone) else "")


def _are_numbers(cells: pd.Series) -> bool:
    if cells.dtype == object:
        return all(isinstance(cell, Number) and not isinstance(cell, bool) for cell in cells)
    return cells.dtype.kind in "iuf"


def _typed_values(column: Column, cells: pd.Series) -> pd.Series | None:
    """Return numbers or days, or None if the cells must be read from their text."""
    stated = infer_dtype(cells)
    if column.kind == "number" and "timedelta" in stated:
        return pd.to_timedelta(cells).dt.total_seconds()
    if column.kind == "date" and stated == "datetime64":
        return values.days(pd.to_datetime(cells), column.zone)
    if column.kind == "date" and isinstance(cells.dtype, pd.PeriodDtype):
        return values.days(cells.dt.to_timestamp(), "")
    return cells.astype(float) if column.kind == "number" and _are_numbers(cells) else None


def _common_unit(units: pd.Series) -> str:
    """Return the commonest unit. Unless it is a currency, it must be commoner than none."""
    counts = Counter(units.tolist())
    unit = next((unit for unit, _ in counts.most_common(2) if unit), "")
    return unit if counts[unit] >= counts[""] or values.is_currency(unit) else ""


def _settle_unit(column: Column, cells: pd.Series, digits: pd.Series, units: pd.Series) -> str:
    """Return the unit of the training rows, or else the commonest, and refuse any other."""
    unit, found = values.singular(column.unit or column.sign or ""), _common_unit(units)
    if found and not unit and (column.span is None or values.is_currency(found)):
        unit = found
    odd = ~units.isin([unit, ""])
    if _SCALE.search(unit):
        odd |= (units == "") & ~digits.isin(["", "0"])
    if odd.any():
        others = "the model was fitted to cells" if column.span else "most of its cells come"
        raise ValueError(
            f"column {column.name!r} has {cells[odd.idxmax()]!r} in row {odd.idxmax()}, but "
            f"{others} with {unit or 'no unit'}; write all alike, or fit with --categorical"
        )
    return unit
