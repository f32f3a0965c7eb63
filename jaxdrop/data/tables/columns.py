"""What a model remembers about the columns of its table."""

from collections.abc import Iterable
from typing import NamedTuple

from jaxdrop.data.tables.formats import fold


class Column(NamedTuple):
    """What the training rows showed about one column. Its note tells a user what matters."""

    name: str
    kind: str  # It is "number", "date", "time", "category", "target" or "unused".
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


class Schema(NamedTuple):
    """What was learned about a table's columns, to read others like it."""

    columns: tuple[Column, ...]  # They are in the file's order, with the target among them.
    target: str
    classes: tuple[str, ...]  # Regression has none.
    has_header: bool
    missing: tuple[str, ...]

    @property
    def features(self) -> list[Column]:
        """The columns that give features, in the order of their names."""
        return in_use(self.columns)


def in_use(columns: Iterable[Column]) -> list[Column]:
    """Return the columns that give features, by name, so that their order changes no model."""
    used = [column for column in columns if column.kind not in ("unused", "target")]
    return sorted(used, key=lambda column: fold(column.name))
