"""From a column of text to numbers or dates. What does not parse becomes NaN."""

import contextlib
import re

import numpy as np
import pandas as pd

MISSING = frozenset(["", "na", "n/a", "nan", "null", "?", "-", "--", ".", "#n/a"])
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!"}

_AFFIXES = re.compile(r"^([-+]?)[$€£¥] ?|(?<=\d) ?[$€£¥%]$")
_NUMBER = {
    "point": r"[-+]?(\d+|[1-9]\d{0,2}([, ']\d{3})+|(?=\.\d))(\.\d*)?([eE][-+]?\d+)?",
    "comma": r"[-+]?(\d+|[1-9]\d{0,2}([. ']\d{3})+|(?=,\d))(,\d*)?([eE][-+]?\d+)?",
}
_CLOCK = r"(\d\d?)(?::|\.(?=\d\d\.))(\d\d)(?:[:.](\d\d))?"
_NUMERIC_DATE = r"\d\d?([/.-])\d\d?[/.-](\d\d|\d{4})\b.*"
_PLAIN_DATE = (
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d\d?.*|.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"
)


def _only(cells: pd.Series, characters: str) -> bool:
    return not re.search(f"[^{characters}]", "".join(cells.tolist()))


def _bare(cells: pd.Series) -> pd.Series:
    """Without currency signs, and with an accountant's brackets as a minus."""
    if _only(cells, r"-+\d.,eE"):
        return cells
    cells = cells.str.replace("\u2212", "-").str.replace("[\u00a0\u202f]", " ", regex=True)
    cells = cells.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    return cells.str.replace(_AFFIXES, lambda match: match[1] or "", regex=True)


def numbers(cells: pd.Series, decimal: str) -> pd.Series:
    if _only(cells, r"-+\d.eE" if decimal == "point" else r"-+\d"):
        with contextlib.suppress(ValueError):  # the usual column needs no pattern matching
            return cells.astype(float).where(np.isfinite)
    cells = _bare(cells)
    valid = cells.where(cells.str.fullmatch(_NUMBER[decimal]))
    digits = valid.str.replace("[, ']" if decimal == "point" else "[. ']", "", regex=True)
    values = digits.str.replace(",", ".").astype(float)
    return values.where(np.isfinite(values))


def common_unit(cells: pd.Series) -> str:
    """The "kg" of a column in which every cell is like "12 kg"."""
    if _only(cells, r"-+\d.,"):
        return ""
    units = cells.str.extract(r"^[-+]?[\d.,]+ ?([^\W\d_][^\d]{0,7})$")[0]
    return units.iloc[0] if units.notna().all() and units.nunique() == 1 else ""


def decimal_evidence(cells: pd.Series) -> set[str]:
    """The conventions that some cell of a column of numbers fits to the exclusion of the other."""
    bare = _bare(cells.drop_duplicates().head(2000))  # a later cell that differs fails to parse
    fits = {name: bare.str.fullmatch(pattern) for name, pattern in _NUMBER.items()}
    if (fits["point"] | fits["comma"]).mean() < 0.5:
        return set()
    return {
        name
        for name, other in (("point", "comma"), ("comma", "point"))
        if (fits[name] & ~fits[other]).any()
    }


def choose_decimal(name: str, cells: pd.Series, elsewhere: set[str], usual: str) -> str:
    """By this column, or else the rest of the file, or else what is `usual`. "" if it has none."""
    own, cells = decimal_evidence(cells), cells.drop_duplicates()
    if len(own) == 1:
        return own.pop()
    if own:
        raise ValueError(
            f"column {name!r} has both decimal points and decimal commas; make them alike"
        )
    two_ways = cells[_bare(cells).str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")]
    if two_ways.empty or numbers(cells, "point").isna().mean() > 0.5:
        return ""
    as_decimal = "point" if "." in two_ways.iloc[0] else "comma"
    if elsewhere == {as_decimal} or (elsewhere == {"point"} and usual != "comma"):
        return next(iter(elsewhere))
    if not elsewhere and (
        usual == as_decimal
        or (as_decimal == "point" and not usual and not cells.str.fullmatch(r"\d{3}").any())
    ):
        return as_decimal
    raise ValueError(
        f"column {name!r} has {two_ways.iloc[0]!r} in row {two_ways.index[0]}, which may be about "
        "one or about a thousand; give --decimal point or --decimal comma"
    )


def common_sign(name: str, cells: pd.Series, usual: str | None) -> str:
    """The currency or percent sign. 5% beside 0.07, or dollars beside euros, have no one scale."""
    signs = set(re.findall("[$€£¥%]", "".join(cells.tolist())))
    if len(signs) > 1 or (signs == {"%"} and not cells.str.contains(r"%|^0$").all()):
        raise ValueError(
            f"column {name!r} has {' and '.join(sorted(signs))} in only some cells; make them alike"
        )
    sign = "".join(signs)
    if (
        usual is not None
        and len(cells)
        and sign != usual
        and ("%" in sign + usual or (sign and usual))
    ):
        raise ValueError(
            f"column {name!r} has cells like {cells.iloc[0]!r}, but the model was fitted to cells "
            f"with {usual or 'no sign'}; write them in that way"
        )
    return sign


def hours(cells: pd.Series) -> pd.Series:
    """The time of day, from cells such as 18:30 and 18.30.00."""
    parts = cells.str.extract(f"^{_CLOCK}$").astype(float)
    total = parts[0] + parts[1] / 60 + parts[2].fillna(0) / 3600
    return total.where((total <= 24) & (parts[1] < 60))


def days(cells: pd.Series, order: str) -> pd.Series:
    """Days since 1970. `order` settles dates such as 01/02/2024."""
    distinct = cells.drop_duplicates()
    numeric = distinct[distinct.str.fullmatch(_NUMERIC_DATE)]
    # Put the month first and check it, or pandas would swap the two where only that makes a date.
    swap = r"\2/\1/" if order == "day-first" else r"\1/\2/"
    american = numeric.str.replace(r"^(\d\d?)[/.-](\d\d?)[/.-]", swap, regex=True)
    # Left to pandas, the century of a short year would depend on today's date.
    american = american.str.replace(
        r"^(\d+/\d+/)(\d\d)\b", lambda m: f"{m[1]}{19 if m[2] >= '40' else 20}{m[2]}", regex=True
    )
    american = american[american.str.extract(r"^(\d+)")[0].astype(int) <= 12]
    readable = pd.concat([american, distinct[distinct.str.fullmatch(_PLAIN_DATE)]])
    stamps = pd.to_datetime(readable, format="mixed", errors="coerce", utc=True)
    stamps = stamps.where(stamps.dt.year >= 1000)  # Jan-24 has no day, and would be the year 1
    found = (
        stamps.dt.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")
    ) / np.timedelta64(1, "D")
    return cells.map(dict(zip(distinct[readable.index], found, strict=True))).astype(float)


def choose_order(name: str, cells: pd.Series, usual: str) -> str:
    """Whether day or month comes first: by the dates themselves, or else by what is `usual`."""
    dates = cells[cells.str.fullmatch(_NUMERIC_DATE)]
    parts = dates.str.extract(r"^(\d+)\D(\d+)").astype(int)
    if len(dates) <= len(cells) / 2 or (parts[0] == parts[1]).all():
        return usual
    if (parts > 12).any(axis=None):
        order = "day-first" if (parts[0] > 12).sum() >= (parts[1] > 12).sum() else "month-first"
        if usual not in ("", order) and (parts <= 12).all(axis=1).any():
            raise ValueError(
                f"column {name!r} has some {order} dates, but the model was fitted to {usual} "
                f"ones; mend them, or give --dates {order} if all are so"
            )
        return order
    if not usual:
        example = dates[parts[0] != parts[1]]
        raise ValueError(
            f"column {name!r} has {example.iloc[0]!r} in row {example.index[0]}, and no date shows "
            "which is the day; give --dates day-first or --dates month-first"
        )
    return usual
