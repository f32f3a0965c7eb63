"""From text to dates and times of day. What is neither becomes NaN."""

import re

import numpy as np
import pandas as pd

from jaxdrop.data.tables.columns import Column

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMERIC = re.compile(r"^(\d\d?)[/.-](\d\d?)[/.-](\d\d|\d{4})\b")
_SHORT_YEAR = re.compile(rf"(?i)(\d[- /.]*{_MONTH}|^{_MONTH}[- /.]+\d\d?\b)[- /.,]*(\d\d)\b(?!:)")
# pandas would also take much that is no date, and swap a month of 13 with the day.
_DATE = re.compile(
    r"(?i)\d{4}[-/.](0?[1-9]|1[0-2])[-/.]\d\d?(\D.*)?|\d{4}[-/](0[1-9]|1[0-2])|(0[1-9]|1[0-2])/\d{4}"
    rf"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([T ]\d.*|\d{{6}})?|(?=.*\d{{4}})(.*[\W\d])?{_MONTH}.*"
)
_ZONE = re.compile(r"((?::\d\d|T\d{6})[.\d]*(?: ?[AP]M)?) ?(?:Z|UTC|[A-Z]{2,3}T|[-+]\d\d:?\d*)$")
_CLOCK = r"(?i)^(\d\d?)(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.](\d\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?$"
ORDERS = {"day-first": (3, 2, 1), "month-first": (3, 1, 2), "year-first": (1, 2, 3)}


def hours(cells: pd.Series) -> pd.Series:
    """Return the time of day, from cells such as 18:30, 6:30 PM and 18.30.00."""
    hour, minute, second, half = (part for _, part in cells.str.extract(_CLOCK).items())
    hour = hour.astype(float)
    hour = hour.where(half.isna() | (hour > 12), hour % 12 + 12 * half.isin(["p", "P"]))
    total = hour + minute.astype(float) / 60 + second.astype(float).fillna(0) / 3600
    return total.where(total <= 24)


def days_of_text(cells: pd.Series, order: str, zone: str = "") -> pd.Series:
    """Return the days since 1970. `order` settles dates such as 01/02/2024."""
    codes, distinct = pd.factorize(cells)
    texts = pd.Series([_with_full_year(text, order) for text in distinct], dtype=object)
    clocks = texts.str.replace(_ZONE, r"\1", regex=True)
    found = days(pd.to_datetime(clocks, format="mixed", errors="coerce", utc=True), "")
    if zone and len(aware := texts[texts != clocks]):
        found.update(days(pd.to_datetime(aware, format="mixed", errors="coerce", utc=True), zone))
    return pd.Series(found.to_numpy()[codes], cells.index)


def days(stamps: pd.Series, zone: str) -> pd.Series:
    """Return the days since 1970 by the clocks of `zone`, or else by the stamps' own clocks."""
    local = stamps.dt.tz_convert(zone) if zone and stamps.dt.tz else stamps
    seconds = local.dt.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")
    return pd.Series(seconds / np.timedelta64(1, "D"), stamps.index)


def _with_full_year(text: str, order: str) -> str:
    """Return a date that can be read in only one way, or else an empty text."""

    def full(year: str) -> str:  # Left to pandas, the century would depend on today's date.
        return year if len(year) > 2 else ("19" if int(year) >= 40 else "20") + year.zfill(2)

    if found := _NUMERIC.match(text):
        year, month, day = found.group(*ORDERS[order or "day-first"])
        text = f"{full(year)}-{month:0>2}-{day:0>2}{text[found.end() :]}"
    elif not text[:4].isdigit():
        text = _SHORT_YEAR.sub(lambda found: f"{found[1]} {full(found[2])}", text)
    return text if _DATE.fullmatch(text) else ""


def choose_order(column: Column, cells: pd.Series) -> str:
    """Return the order of day, month and year that the dates show, or else the training rows."""
    short = cells.drop_duplicates().str.extract(f"({_NUMERIC.pattern})")[0].dropna()
    short, usual = short.drop_duplicates(), column.style
    if short.empty:
        return usual
    readings = pd.DataFrame({order: days_of_text(short, order) for order in ORDERS})
    spans = (readings.max() - readings.min()).to_numpy()
    # A short year comes last, unless there are hyphens or the dates would then lie further apart.
    if "-" not in short.iloc[0] and usual != "year-first" and (spans[2] >= spans[:2]).any():
        readings["year-first"] = np.nan
    best = readings.loc[:, readings.count() == readings.count().max()]
    unclear = best.nunique(axis=1) > 1
    if usual in best or (best.shape[1] > 1 and not unclear.any()):
        return usual if usual in best else ""
    if unclear.any():
        raise ValueError(
            f"column {column.name!r} has {short[unclear.idxmax()]!r} in row {unclear.idxmax()}, "
            f"and no date shows the order; give --dates {' or --dates '.join(best)}"
        )
    order = best.columns[0]
    if usual and readings[usual].notna().any():
        raise ValueError(
            f"column {column.name!r} has some {order} dates, but the model was fitted to {usual} "
            f"ones; mend them, or give --dates {order} if all are so"
        )
    return order
