"""From text to numbers, with their signs, thousands marks, currencies and units."""

import functools
import re

import numpy as np
import pandas as pd
from price_parser import Price

from jaxdrop.data.tables.columns import Column

# Digits are bare, or grouped as in India or elsewhere. T marks thousands, and D decimals.
_DIGITS = r"[-+]?(?:\d+|[1-9]\d?(?:T\d\d)+T\d{3}|[1-9]\d{0,2}(?:[T ']\d{3})+|(?=D\d))(?:D\d*)?"
_POINT = _DIGITS.replace("T", ",").replace("D", r"\.") + r"(?:[eE][-+]?\d+)?"
_COMMA = _DIGITS.replace("T", r"\.").replace("D", ",") + r"(?:[eE][-+]?\d+)?"
_UNIT = r"(?:[^\W\d_]|[%°$£¥\u20a0-\u20bf])[^\d()]{0,11}?(?:(?<=[mtn])[23])?"
_AMOUNT = re.compile(
    rf"(?P<lead>[-+( ]*+(?P<currency>[^-+(\d ]*?)[-+( ]*+)(?P<digits>{_POINT}|{_COMMA})"
    rf"\)? ?(?P<unit>{_UNIT}|)\)?-?"
)
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019\uff0e", "--   '.")
_NIL = re.compile(r"^([^-\d]+?) *-$|^- +([^-\w]+)$")
_PLAIN = re.compile(r"(?:-?\d++[.,]?\d*+(?:e[-+]\d+)?+\t)*+")
_TWO_WAYS = re.compile(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$", re.MULTILINE)
# A bare number cannot stand beside these, as 0.07 beside 5%, or 900 beside 1.2k.
_SCALE = re.compile(r"%|\b([kKMB]|mn|bn|Mio|million|billion|thousand)\b")


@functools.lru_cache(1024)
def is_currency(text: str) -> bool:
    return Price.fromstring(f"{text} 1").currency in (text, text.removesuffix("."))


def split_cell(text: str) -> tuple[str, str]:
    """Return an amount's signed digits and its unit, or two empty texts."""
    # Shops write 100,00 as "100,-", and accountants write 0 as "$ -".
    text = re.sub(r"(?<=\d[.,])-+", "", text.translate(_TYPOGRAPHY))
    text = _NIL.sub(r"\1\2 0", text)
    found = _AMOUNT.fullmatch(text)
    if not found or (found["currency"] and not is_currency(found["currency"])):
        return "", ""
    negative = "-" in found["lead"] or "(" in found["lead"] or text.endswith("-")
    return ("-" if negative else "") + found["digits"], singular(found["currency"] + found["unit"])


def singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 3 else unit


def is_amount(text: str) -> bool:
    return bool(split_cell(text)[0])


def split(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return each cell's signed digits and its unit. A cell that is no amount has no digits."""
    text = "\t".join([*cells.tolist(), ""])
    if _PLAIN.fullmatch(text) and text.count("\t") == len(cells):
        return cells, pd.Series("", cells.index, object)  # Most columns are this plain.
    codes, distinct = pd.factorize(cells)
    digits, units = np.array([split_cell(cell) for cell in distinct], object)[codes].T
    return pd.Series(digits, cells.index, object), pd.Series(units, cells.index, object)


def common_unit(units: pd.Series) -> str:
    """Return the commonest unit. Unless it is a currency, it must be commoner than none."""
    counts = units.value_counts()
    unit = next((unit for unit in counts.index if unit), "")
    return unit if counts.get(unit, 0) >= counts.get("", 0) or is_currency(unit) else ""


def decimal_marks(digits: pd.Series) -> set[str]:
    """Return the conventions that some cell fits to the exclusion of the other."""
    text, marks = "\n".join(digits.tolist()), set()
    if re.search(r"\.|,\d+,", text) and re.search(f"(?m)^(?!{_COMMA}$){_POINT}$", text):
        marks.add("point")
    if re.search(r",|\.\d+\.", text) and re.search(f"(?m)^(?!{_POINT}$){_COMMA}$", text):
        marks.add("comma")
    return marks


def choose_decimal(
    column: Column, digits: pd.Series, others: set[str], separator: str | None
) -> str:
    """Return the decimal mark that a column shows, or else the `others`, or else training."""
    if len(own := decimal_marks(digits)) > 1:
        raise ValueError(f"column {column.name!r} has both decimal points and decimal commas")
    if own:
        return own.pop()
    if not (unclear := _TWO_WAYS.search("\n".join(digits.tolist()))):
        return "comma" if others == {"comma"} else ""
    cell, is_price = unclear[0], is_currency(column.unit)
    as_decimal = "point" if "." in cell else "comma"
    # A price rarely has three decimals, so a point in other columns does not settle it.
    if len(others) == 1 and not (is_price and as_decimal in others):
        return next(iter(others))
    if as_decimal == "point":  # Round numbers, or 950 beside 1.200, suggest thousands.
        doubt = is_price or digits.str.endswith("00").mean() > 0.5 or 3 in set(digits.str.len())
        is_english = separator in (",", " ") and not doubt
    else:
        is_english = separator == "," or column.unit in ("$", "£", "¥", "₹")
    likely = column.style or ("point" if is_english else "")
    if column.fill and column.span and column.style != as_decimal:  # Training must agree.
        small = abs(float(cell.replace(",", ".")))
        is_large = abs(column.fill) > 32 * small or (column.style and 500 * small < column.span[1])
        likely = likely if bool(is_large) == (likely != as_decimal) else ""
    if not likely:
        raise ValueError(
            f"column {column.name!r} has {cell!r} in row {(digits == cell).idxmax()}, which may be "
            "about one or about a thousand; give --decimal point or --decimal comma"
        )
    return likely


def numbers(digits: pd.Series, style: str) -> pd.Series:
    """Return the numbers, and NaN for digits that do not fit the style."""
    text = "\n".join(digits.tolist())
    if re.search(r"(?m)[. ']|^$|,\d+," if style == "comma" else r"(?m)[, ']|^$|\.\d+\.", text):
        text = re.sub(f"(?m)^(?!{_COMMA if style == 'comma' else _POINT}$).*$", "nan", text)
    text = text.translate(str.maketrans(",", ".", ". '" if style == "comma" else ", '"))
    return pd.Series(np.array(text.split("\n"), object)[: len(digits)], digits.index, float)


def settle_unit(column: Column, cells: pd.Series, digits: pd.Series, units: pd.Series) -> str:
    """Return the unit of the training rows, or else the commonest, and refuse any other."""
    unit, found = singular(column.unit or column.sign or ""), common_unit(units)
    if not unit and (column.span is None or is_currency(found)):
        unit = found
    may_be_bare = digits == "0" if _SCALE.search(unit) else True
    if (odd := (digits != "") & (units != unit) & ~((units == "") & may_be_bare)).any():
        others = "the model was fitted to cells" if column.span else "most of its cells come"
        raise ValueError(
            f"column {column.name!r} has {cells[odd.idxmax()]!r} in row {odd.idxmax()}, but "
            f"{others} with {unit or 'no unit'}; write all alike, or fit with --categorical"
        )
    return unit
