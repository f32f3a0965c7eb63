"""From a column's cells to typed values: numbers, days, hours or categories."""

import functools
import re

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxdrop.data.tables import amounts, dates
from jaxdrop.data.tables.columns import Column, levels_of
from jaxdrop.data.tables.files import as_text
from jaxdrop.data.tables.formats import Format

MISSING = {"", "na", "n/a", "nan", "null", "?", "-", "--", ".", "#n/a", "<na>", "nat", r"\n"}
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_NO_VALUE = {"none", "nil", "missing", "n.a.", "\u2013", "\u2014"}  # These can be categories.
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal")
_KINDS = dict.fromkeys([*_NUMERIC, "timedelta", "timedelta64"], "number")
_KINDS |= dict.fromkeys(["datetime64", "datetime", "date"], "date") | {"time": "time"}
_SAMPLE = 1000  # So many cells decide a column's kind.
# Genotypes, ratings and symbols, such as Aa, AAA and mB, differ by case. Words do not.
_CODE = re.compile(r"(?i:(([a-z])\2+)+[-+\d]?)|(?=.{2,4}$).*[a-z][A-Z].*")


class Parser:
    """Reads the columns of one table, which tell about each other's decimal marks.

    The types of a `typed` table are believed. In any other, each cell is text.
    """

    def __init__(self, cells: pd.DataFrame, form: Format, typed: bool) -> None:
        self.cells, self.form, self.typed = cells, form, typed
        self.measured: dict[str, pd.Series] = {}  # Encoding need not parse a column again.

    def texts(self, name: str) -> pd.Series:
        """Return every cell as text."""
        cells = self.cells[name]
        if not self.typed:
            return cells
        return cells.astype(object).map(as_text).astype(object).where(cells.notna(), "")

    def _present(self, name: str, missing: set[str]) -> pd.Series:
        cells = self.texts(name)
        codes = {"", *missing, *(code.strip().casefold() for code in self.form.missing)}
        return cells[[cell.casefold() not in codes for cell in cells.tolist()]]

    def labels(self, column: Column) -> pd.Series:
        """Return the cells of a column of categories, without those that are missing."""
        if not column.levels and (column.literal or self.typed):
            return self._present(column.name, set())
        values = {level.casefold() for level in column.levels + column.rare}
        if not column.levels:  # Beside a plus, a minus is a value. Beside EU or US, so is NA.
            distinct = self.texts(column.name).unique()
            values |= {"-" for cell in distinct if cell == "+"}
            values |= {"na" for cell in distinct if re.fullmatch("(?!NA|NO)[A-Z]{2}", cell)}
        return self._present(column.name, MISSING - values)

    def guess(self, name: str) -> Column:
        """Return a column of the kind that its type, or else most of its cells, show."""
        return self._guess_by_type(name) if self.typed else self._guess_by_text(name)

    def _guess_by_type(self, name: str) -> Column:
        cells = self.cells[name].dropna()
        stated, zone = infer_dtype(cells), str(getattr(cells.dtype, "tz", None) or "")
        # A frame that comes from `read_csv` holds its dates as text.
        if stated == "string" and all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in cells):
            stated = "date" if dates.days_of_text(cells, "").notna().all() else stated
        is_named = re.fullmatch(r"[\w/+:-]+", zone)
        return Column(name, _KINDS.get(stated, "category"), zone=zone if is_named else "")

    def _guess_by_text(self, name: str) -> Column:
        cells = self._present(name, MISSING | _NO_VALUE)
        cells = cells.iloc[:: 1 + len(cells) // _SAMPLE]
        digits, units = amounts.split(cells)
        unit = amounts.common_unit(units)
        # Other currencies are errors, but 1st, 2nd and 3rd are no numbers at all.
        alike = units.isin(["", unit]) | amounts.is_currency(unit)
        is_ordinal = cells.nunique() <= 10 and units[~alike].any() and unit
        fits = {"number": (digits != "") & alike & (not is_ordinal)}
        if not fits["number"].all() or (len(cells) and re.match(r"\d{8}", cells.iloc[0])):
            by_order = [dates.days_of_text(cells, order) for order in dates.ORDERS]
            is_date = pd.concat(by_order, axis=1).notna().any(axis=1)
            fits = {"date": is_date, **fits, "time": dates.hours(cells).notna()}
        kind = max(fits, key=lambda kind: fits[kind].sum())
        # A few odd spellings among values are typing errors or codes; many make the column text.
        good, odd = cells[fits[kind]], cells[~fits[kind]]
        few = odd.nunique() <= 10 or len(odd) <= 0.1 * len(cells)
        if few and (len(odd) < len(good) or good.nunique() > 10):
            return Column(name, kind, zone="UTC" if good.iloc[0].endswith("Z") else "")
        return Column(name, "category")

    def measure(self, column: Column) -> tuple[Column, pd.Series]:
        """Return the column with this table's style, and each row's value, or NaN for none."""
        cells = self.cells[column.name].dropna() if self.typed else pd.Series()
        stated = infer_dtype(cells)
        if column.kind == "number" and stated in _NUMERIC:
            values = cells.astype(float)
        elif column.kind == "number" and stated.startswith("timedelta"):
            values = pd.to_timedelta(cells).dt.total_seconds()
        elif column.kind == "date" and stated == "datetime64":
            values = dates.days(pd.to_datetime(cells), column.zone)
        else:
            column, values = self._parse(column, self._present(column.name, MISSING | _NO_VALUE))
        if len(bad := values.index[~np.isfinite(values)]):
            cell = self.texts(column.name)[bad[0]]
            options = f", give --missing={cell!r}, or fit with --categorical {column.name!r}"
            raise ValueError(
                f"column {column.name!r} holds {column.kind}s, but row {bad[0]} has "
                f"{cell!r}; mend it{'' if self.typed else options}"
            )
        if column.kind == "number" and self.form.missing:  # The code -200 is -200,0 too.
            codes = [code.replace(",", ".") for code in self.form.missing]
            values = values[~values.isin(pd.to_numeric(codes, errors="coerce"))]
        self.measured[column.name] = values.reindex(self.cells.index)
        return column, self.measured[column.name]

    def _parse(self, column: Column, cells: pd.Series) -> tuple[Column, pd.Series]:
        if column.kind == "time":
            return column, dates.hours(cells)
        if column.kind == "date":
            order = self.form.dates or dates.choose_order(column, cells)
            return column._replace(style=order), dates.days_of_text(cells, order, column.zone)
        digits, units = amounts.split(cells)
        column = column._replace(unit=amounts.settle_unit(column, cells, digits, units))
        style = self.form.decimal or amounts.choose_decimal(
            column, digits, self._decimal_marks, self.form.separator
        )
        return column._replace(style=style), amounts.numbers(digits, style)

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        columns = () if self.typed else self.cells.head(_SAMPLE).items()
        digits = (amounts.split(cells[cells != ""])[0] for _, cells in columns)
        return {m for d in digits if (d != "").mean() >= 0.5 for m in amounts.decimal_marks(d)}

    def keeps_spellings(self, cells: pd.Series) -> bool:
        """Return whether labels that differ only in their spelling are different categories."""
        distinct = cells.drop_duplicates()
        clashes = distinct[levels_of(distinct, False).duplicated(keep=False)]
        return any(self.typed or _CODE.fullmatch(cell) for cell in clashes)
