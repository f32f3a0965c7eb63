"""What is remembered about a column."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from jaxdrop.data.tables.formats import fold


class Column(NamedTuple):
    """What the training rows showed about one column.

    Attributes:
        name: Its header.
        kind: "number", "date", "time", "category", "target" or "unused".
        note: What a user should know about it, such as why it is unused.
    """

    name: str
    kind: str
    note: str = ""
    style: str = ""  # The decimal mark or the order of dates, if the file showed it.
    unit: str = ""
    levels: tuple[str, ...] = ()  # The categories that have a feature.
    fill: float | None = None  # The median, which stands for a missing cell.
    flag_missing: bool = False  # Whether any cell was missing.
    sign: str | None = None  # Older models keep a currency or percent sign here.
    span: tuple[float, float] | None = None  # The lowest and highest cells that are not wild.
    literal: bool = False  # Whether categories are taken exactly as typed.
    rare: tuple[str, ...] = ()  # The categories that have no feature.
    zone: str = "UTC"  # Whose clocks give the time of day. With none, each cell's own does.


def in_use(columns: Iterable[Column]) -> list[Column]:
    """Return the columns that give features, by name, so that their order changes no model."""
    used = [column for column in columns if column.kind not in ("unused", "target")]
    return sorted(used, key=lambda column: fold(column.name))


def levels_of(cells: pd.Series, literal: bool) -> pd.Series:
    """Return each cell's category. Programs write the code 1 as 1, 01 and 1.0."""
    if literal:
        return cells
    levels = {cell: re.sub(r"^0*(\d+)(\.0+)?$", r"\1", fold(cell)) for cell in cells.unique()}
    return cells.map(levels).astype(object)


def list_rows(numbers: Iterable[int]) -> str:
    """Return the first few of these rows' numbers, for a message."""
    shown = list(map(str, numbers))
    listed = ", ".join(shown if len(shown) <= 5 else [*shown[:5], "..."])
    return f"rows {listed}" if len(shown) > 1 else f"row {listed}"
