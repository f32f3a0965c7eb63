"""What a user can say about a file, the limits on its size, and the words for messages."""

import logging
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

LIMITS = {"bytes": 10**9, "rows": 5 * 10**6, "columns": 10**4, "cells": 5 * 10**7}
LIMITS |= {"features": 2 * 10**4, "feature values": 25 * 10**7}

log = logging.getLogger("jaxdrop")


class Format(NamedTuple):
    """What to assume about a file. None leaves it to be found from the file.

    Attributes:
        separator: One character, "tab" or "space".
        encoding: Any that Python knows.
        header: Whether the first row has names.
        decimal: "point" or "comma".
        dates: "day-first", "month-first" or "year-first".
        missing: More texts that stand for a missing cell.
        sheet: The name of a workbook's sheet.
    """

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    sheet: str | None = None


def checked(form: Format | None) -> Format:
    form = form or Format()
    check_choice("decimal", form.decimal, "point", "comma")
    check_choice("dates", form.dates, "day-first", "month-first", "year-first")
    return form._replace(missing=as_texts(form.missing))


def check_choice(name: str, value: str | None, *choices: str) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")


def check_size(sizes: dict[str, int]) -> None:
    for name, size in sizes.items():
        if size > LIMITS[name]:
            raise ValueError(f"the table has over {LIMITS[name]:,} {name}; use a part of it")


def as_texts(values: Any) -> tuple[str, ...]:
    """Return a tuple of texts. One text or number stands for a list of it."""
    return tuple(map(str, [values] if isinstance(values, str | int | float) else values))


def fold(text: str) -> str:
    """Return the same text for any case, spacing or Unicode form of a name or category."""
    words = unicodedata.normalize("NFKC", text).replace("\0", " ").split()
    return " ".join(words).casefold().removesuffix(".") or text


def list_rows(numbers: Iterable[int]) -> str:
    shown = list(map(str, numbers))
    listed = ", ".join(shown if len(shown) <= 5 else [*shown[:5], "..."])
    return f"rows {listed}" if len(shown) > 1 else f"row {listed}"
