"""From text to amounts, dates and times of day. What is none of them becomes NaN."""

import contextlib
import functools
import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxdrop.data.tables.columns import Column

MISSING = {"", "na", "n/a", "nan", "null", "?", "-", "--", ".", "#n/a", "<na>", "nat", r"\n"}
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
SAMPLE = 1000  # So many cells decide a column's kind and style.

# T marks thousands, also as in India, and D marks decimals. The point of Rs.5 marks neither.
_WHOLE = r"\d+|[1-9]\d{0,2}(?:(?:T\d{3})+|(?:[ ']\d{3})+|(?:T\d\d)+T\d{3})|(?<![a-zA-Z])(?=D\d)"
_DIGITS = rf"[-+]?(?:{_WHOLE})(?:D\d*)?(?:[eE][-+]?\d+)?"
_POINT = _DIGITS.replace("T", ",").replace("D", r"\.")
_COMMA = _DIGITS.replace("T", r"\.").replace("D", ",")
_UNIT = r"(?:/?[^\W\d_]|[%°$£¥\u20a0-\u20bf])[^\d()]{0,11}?(?:(?<=[mtn])[23])?"
_AMOUNT = re.compile(
    rf"(?P<lead>[-+( ]*+(?P<currency>[^-+(\d ]*?)[-+( ]*+)(?P<digits>{_POINT}|{_COMMA})"
    rf"(?:(?<=[.,])-+)?\)? ?(?P<unit>{_UNIT}|)\)?(?P<minus>-?)"
)
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019\uff0e", "--   '.")
_NIL = re.compile(r"^([^-\d]+?) *-$|^- +([^-\w]+)$")  # Accountants write 0 as "$ -".
_PLAIN_LINES = re.compile(r"(?:-?\d++[.,]?\d*+(?:e[-+]\d+)?+\n)*+")

ORDERS = {"day-first": (3, 2, 1), "month-first": (3, 1, 2), "year-first": (1, 2, 3)}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMERIC_DATE = re.compile(r"^(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d\d|\d{4})\b")
_SHORT_YEAR = re.compile(
    rf"(?i)(\d[- /.]*{_MONTH}|^{_MONTH}(?:[- /.]+\d\d?\b|(?=-\d\d$)))[- /.,]*(\d\d)\b(?!:)"
)
# pandas would also take much that is no date, and swap a month of 13 with the day.
_DATE = re.compile(
    r"(?i)\d{4}[-/.](0?[1-9]|1[0-2])[-/.]\d\d?(\D.*)?"
    r"|\d{4}[-/](0[1-9]|1[0-2])|\d\d?/(19|20)\d\d"  # These are months.
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([T ]\d.*|\d{4,6})?"  # These have no separators.
    rf"|(?=.*\d{{4}})(.*[\W\d])?{_MONTH}.*"
)
_ZONE = re.compile(r"((?::\d\d|T\d{6})[.\d]*(?: ?[AP]M)?) ?(?:Z|UTC|[A-Z]{2,3}T|[-+]\d\d:?\d*)$")
_CLOCK = r"(?i)^(\d\d?)(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.](\d\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?$"


@functools.lru_cache(1024)
def is_currency(text: str) -> bool:
    from price_parser import Price  # Plain numbers should not wait for this import.

    return Price.fromstring(f"{text} 1").currency in (text, text.removesuffix("."))


def singular(unit: str) -> str:
    return re.sub(r"^(\w+[a-rt-z])s$", r"\1", unit)  # It changes lbs, but not ms or m/s.


def split_amount(text: str) -> tuple[str, str]:
    """Return a cell's signed digits and its unit, or two empty texts if it is no amount."""
    found = _AMOUNT.fullmatch(_NIL.sub(r"\1\2 0", text.translate(_TYPOGRAPHY)))
    if not found or (found["currency"] and not is_currency(found["currency"])):
        return "", ""
    sign = "-" if found["minus"] or "-" in found["lead"] or "(" in found["lead"] else ""
    return sign + found["digits"], singular(found["currency"] + found["unit"])


def split_amounts(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    text = "\n".join([*cells.tolist(), ""])
    if _PLAIN_LINES.fullmatch(text) and text.count("\n") == len(cells):
        return cells, pd.Series("", cells.index, object)  # Most columns are this plain.
    codes, distinct = pd.factorize(cells)
    digits, units = np.array([split_amount(cell) for cell in distinct], object)[codes].T
    return pd.Series(digits, cells.index, object), pd.Series(units, cells.index, object)


def numbers(digits: pd.Series, decimal: str) -> pd.Series:
    if decimal != "comma":
        with contextlib.suppress(ValueError):  # Most columns have no thousands marks.
            return digits.astype(float)
    pattern, thousands = (_COMMA, "[. ']") if decimal == "comma" else (_POINT, "[, ']")
    bare = digits.str.replace(thousands, "", regex=True).str.replace(",", ".")
    return bare.where(digits.str.fullmatch(pattern)).astype(float)


def decimal_marks(digits: pd.Series) -> set[str]:
    """Return the decimal marks that some cell fits to the exclusion of the other."""
    text = "\n".join([cell for cell in digits.tolist() if "." in cell or "," in cell][:SAMPLE])
    only = {"point": f"^(?!{_COMMA}$){_POINT}$", "comma": f"^(?!{_POINT}$){_COMMA}$"}
    return {mark for mark, pattern in only.items() if re.search(pattern, text, re.MULTILINE)}


def choose_decimal(
    column: Column, digits: pd.Series, separator: str | None, elsewhere: Callable[[], set[str]]
) -> str:
    """Return the decimal mark by the column, or else the rest of the file, or else training."""
    if len(own := decimal_marks(digits)) > 1:
        raise ValueError(f"column {column.name!r} has both decimal points and decimal commas")
    if own:
        return own.pop()
    if not (cell := next((cell for cell in digits.tolist() if "." in cell or "," in cell), "")):
        return ""
    mark, size = "point" if "." in cell else "comma", abs(float(cell.replace(",", ".")))
    is_price = bool(column.unit) and is_currency(column.unit)
    # A price rarely has three decimals, so decimals in other columns do not settle it.
    if len(others := elsewhere()) == 1 and not (is_price and mark in others):
        return next(iter(others))
    # Training settles it, unless that would make the number far larger than any seen then.
    if column.style == mark or (column.style and column.span and column.span[1] > 500 * size):
        return column.style
    if mark == "comma":
        is_english = separator == "," or column.unit in ("$", "£", "¥", "₹")
    else:  # Round numbers, 950 beside 1.200, and large numbers in training suggest thousands.
        are_round = digits.str.endswith("00").mean() > 0.5 or 3 in set(digits.str.len())
        were_large = abs(column.fill or 0) > 32 * size
        is_english = separator in (",", " ") and not (is_price or are_round or were_large)
    if is_english and column.style != "comma":
        return "point"
    raise ValueError(
        f"column {column.name!r} has {cell!r} in row {(digits == cell).idxmax()}, which may be "
        "about one or about a thousand; give --decimal point or --decimal comma"
    )


def hours(cells: pd.Series) -> pd.Series:
    """Return the time of day, from cells such as 18:30, 6:30 PM and 18.30.00."""
    parts = cells.str.extract(_CLOCK)
    hour, half = parts[0].astype(float), parts[3]
    hour = hour.where(half.isna() | (hour > 12), hour % 12 + 12 * half.isin(["p", "P"]))
    total = hour + parts[1].astype(float) / 60 + parts[2].astype(float).fillna(0) / 3600
    return total.where(total <= 24)


def days(stamps: pd.Series, zone: str) -> pd.Series:
    """Return the days since 1970 by the clocks of `zone`, or else by the stamps' own clocks."""
    local = stamps.dt.tz_convert(zone) if zone and stamps.dt.tz else stamps
    seconds = local.dt.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")
    return pd.Series(seconds / np.timedelta64(1, "D"), stamps.index)


def days_of_text(cells: pd.Series, order: str, zone: str = "", pivot: int = 40) -> pd.Series:
    """Return the days since 1970. `order` settles dates such as 01/02/2024."""
    codes, distinct = pd.factorize(cells)
    texts = pd.Series([_spell_out(text, order, pivot) for text in distinct], dtype=object)
    clocks = texts.str.replace(_ZONE, r"\1", regex=True)
    found = days(pd.to_datetime(clocks, format="mixed", errors="coerce", utc=True), "")
    if zone and len(aware := texts[texts != clocks]):
        found.update(days(pd.to_datetime(aware, format="mixed", errors="coerce", utc=True), zone))
    return pd.Series(found.to_numpy()[codes], cells.index)


def _spell_out(text: str, order: str, pivot: int) -> str:
    """Return a date with one reading, or an empty text. Jan 2, 65 is in 1965 if 65 >= `pivot`."""

    def full(year: str, pivot: int = 40) -> str:  # pandas' century depends on today's date.
        return year if len(year) > 2 else ("19" if int(year) >= pivot else "20") + year.zfill(2)

    if found := _NUMERIC_DATE.match(text):
        year, month, day = found.group(*ORDERS[order or "day-first"])
        text = f"{full(year)}-{month:0>2}-{day:0>2}{text[found.end() :]}"
    elif not text[:4].isdigit():
        text = _SHORT_YEAR.sub(lambda found: f"{found[1]} {full(found[2], pivot)}", text)
    return text if _DATE.fullmatch(text) else ""


def choose_order(column: Column, cells: pd.Series) -> str:
    """Return the order of day, month and year that the dates show, or else that of training."""
    dates = cells.drop_duplicates().str.extract(f"({_NUMERIC_DATE.pattern})")[0].dropna()
    readings = pd.DataFrame({order: days_of_text(dates, order) for order in ORDERS})
    spans, usual = readings.max() - readings.min(), column.style
    # A short year comes last, unless there are hyphens or the dates would then lie further apart.
    may_lead = usual == "year-first" or any("-" in date for date in dates[:1])
    if not may_lead and spans["year-first"] >= spans.iloc[:2].min():
        readings["year-first"] = np.nan
    best = readings.loc[:, readings.count() == readings.count().max()]
    unclear = best.ne(best.iloc[:, 0], axis=0).any(axis=1) & best.notna().any(axis=1)
    if usual in best or (best.shape[1] > 1 and not unclear.any()):
        return usual
    if unclear.any():
        raise ValueError(
            f"column {column.name!r} has {dates[unclear.idxmax()]!r} in row {unclear.idxmax()}, "
            f"and no date shows the order; give --dates {' or --dates '.join(best)}"
        )
    if usual and readings[usual].notna().any():
        raise ValueError(
            f"column {column.name!r} has some {best.columns[0]} dates, but the model was fitted "
            f"to {usual} ones; mend them, or give --dates {best.columns[0]} if all are so"
        )
    return best.columns[0]
