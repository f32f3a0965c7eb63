"""From text to numbers, with their signs, thousands marks, currencies and units."""

import functools
import re

import numpy as np
import pandas as pd
from price_parser import Price

from jaxdrop.data.tables.columns import Column

_GROUPED = r"[-+]?(?:\d+|[1-9]\d?(?:T\d\d)+T\d{3}|[1-9]\d{0,2}(?:[T ']\d{3})+|(?=D\d))(?:D\d*)?"
_NUMBER = {
    name: _GROUPED.replace("T", thousands).replace("D", decimal) + r"(?:[eE][-+]?\d+)?"
    for name, decimal, thousands in [("point", r"\.", ","), ("comma", ",", r"\.")]
}
_AMOUNT = re.compile(
    rf"(?P<lead>[-+( ]*(?P<currency>[^-+(\d ]*?)[-+( ]*)(?P<digits>{'|'.join(_NUMBER.values())})"
    r"\)? ?(?P<unit>(?:[^\W\d_]|[%°$£¥\u20a0-\u20bf])[^\d()]{0,11}?(?:(?<=[mtn])[23])?|)\)?-?"
)
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019\uff0e", "--   '.")
_NIL = re.compile(r"^([^-\d]+?) *-$|^- +([^-\w]+)$")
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
    return "-" * negative + found["digits"], singular(found["currency"] + found["unit"])


def singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 3 else unit


def is_amount(text: str) -> bool:
    return bool(split_cell(text)[0])


def split(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return each cell's signed digits and its unit. A cell that is no amount has no digits."""
    if re.fullmatch(r"(?:-?\d++[.,]?\d*+\n)*+", "\n".join([*cells.tolist(), ""])):
        return cells, pd.Series("", cells.index, object)  # Most columns are this plain.
    codes, distinct = pd.factorize(cells)
    digits, units = np.array([split_cell(text) for text in distinct], object)[codes].T
    return pd.Series(digits, cells.index, object), pd.Series(units, cells.index, object)


def common_unit(units: pd.Series) -> str:
    """Return the commonest unit. Unless it is a currency, it must be commoner than none."""
    counts = units.value_counts()
    unit = next((unit for unit in counts.index if unit), "")
    return unit if counts.get(unit, 0) >= counts.get("", 0) or is_currency(unit) else ""


def decimal_marks(digits: pd.Series) -> set[str]:
    """Return the conventions that some cell fits to the exclusion of the other."""
    text = "\n".join(digits.tolist())
    return {
        name
        for name, other, signs in [
            ("point", "comma", r"\.|,\d+,"),
            ("comma", "point", r",|\.\d+\."),
        ]
        if re.search(signs, text)
        and re.search(f"^(?!{_NUMBER[other]}$){_NUMBER[name]}$", text, re.MULTILINE)
    }


def choose_decimal(column: Column, digits: pd.Series, others: set[str], mark: str | None) -> str:
    """Return the decimal mark that a column shows, or else its file, or else the training rows.

    `others` are the decimal marks of the file's other columns, and `mark` is its separator.
    """
    if len(own := decimal_marks(digits)) > 1:
        raise ValueError(f"column {column.name!r} has both decimal points and decimal commas")
    if own or not (found := _TWO_WAYS.search("\n".join(digits.tolist()))):
        return own.pop() if own else "comma" * (others == {"comma"})
    small = "point" if "." in found[0] else "comma"
    # Prices rarely have three decimals, and "950" beside "1.200" suggests thousands.
    is_price = is_currency(column.unit)
    if len(others) == 1 and not (is_price and small in others):
        return next(iter(others))
    if column.style == small:
        return small
    if small == "point":
        plain = mark != ";" and not is_price and not (digits.str.len() == 3).any()
    else:
        plain = mark == "," or column.unit in ("$", "£", "¥", "₹")
    likely = column.style or "point" * plain
    if likely and column.fill:  # Of the two readings, it must be the nearer to the training rows.
        nearer_large = abs(column.fill) > abs(float(found[0].replace(",", "."))) * 1000**0.5
        likely *= nearer_large == (likely != small)
    if not likely:
        raise ValueError(
            f"column {column.name!r} has {found[0]!r} in row {(digits == found[0]).idxmax()}, which "
            "may be about one or about a thousand; give --decimal point or --decimal comma"
        )
    return likely


def numbers(digits: pd.Series, style: str) -> pd.Series:
    """Return the numbers, and NaN for digits that do not fit the style."""
    text = "\n".join(digits.tolist())
    if re.search(r"(?m)[. ']|^$|,\d+," if style == "comma" else r"(?m)[, ']|^$|\.\d+\.", text):
        text = re.sub(f"(?m)^(?!{_NUMBER[style or 'point']}$).*$", "nan", text)
    text = text.translate(str.maketrans(",", ".", ". '" if style == "comma" else ", '"))
    return pd.Series(np.array(text.split("\n"), object)[: len(digits)], digits.index, float)


def check_units(column: Column, cells: pd.Series, digits: pd.Series, units: pd.Series) -> None:
    odd = (digits != "") & (units != column.unit)
    odd &= (units != "") | ((digits != "0") & bool(_SCALE.search(column.unit)))
    if odd.any():
        others = "the model was fitted to cells" if column.span else "most of its cells come"
        raise ValueError(
            f"column {column.name!r} has {cells[odd.idxmax()]!r} in row {odd.idxmax()}, but {others} "
            f"with {column.unit or 'no unit'}; write all alike, or fit with --categorical"
        )
