"""From a file to a grid of text. DuckDB finds the dialect; we find the header."""

import csv
import io
import itertools
import re
import tempfile
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd

_TITLE_LINES = 50  # the header must come within so many
_ALIGNED = r"(?!\d{1,3}( \d{3})+$)[-+\d.eE?]+(\s+[-+\d.eE?]+){2,}"  # several numbers in one cell


class Format(NamedTuple):
    """What to assume about a file. None leaves it to be found from the file."""

    separator: str | None = None  # one character, "tab" or "space"
    encoding: str = "utf-8"
    header: bool | None = None
    decimal: str | None = None  # "point" or "comma"
    dates: str | None = None  # "day-first" or "month-first"
    missing: tuple[str, ...] = ()


def fold(text: str) -> str:
    """Names and categories are the same whatever their case, spacing or Unicode form."""
    words = unicodedata.normalize("NFKC", text).replace("\0", " ").split()
    return " ".join(words).casefold().removesuffix(".") or text


def read_cells(path: Path, form: Format, names: Collection[str] = ()) -> tuple[pd.DataFrame, bool]:
    """The rows that are not empty, and whether the first of them is known to be the header.

    The header is the row that has most of `names`, and what stands above it is a title. Rows are
    indexed by their place below the title, from 1.
    """
    with open(path, "rb") as file:
        if file.read(4) == b"PAR1":
            return _read_parquet(path), True
    try:
        text = path.read_text(form.encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {form.encoding} text ({error}); save it as CSV, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    lines = text.split("\n")
    if not text.strip():
        raise ValueError(f"{path} is empty")

    wanted, failure = {fold(name) for name in names}, None
    mentions = [sum(name in fold(line) for name in wanted) for line in lines[:_TITLE_LINES]]
    for start in sorted(range(len(mentions)), key=lambda line: -mentions[line])[:5]:
        try:
            cells = _parse(path, lines[start:], form) if mentions[start] else None
        except ValueError as error:  # a title that mentions a name does not fit the rows below
            failure = error
            continue
        first = [] if cells is None else [fold(cell) for cell in cells.iloc[0] if cell]
        if wanted.intersection(first) and len(first) >= min(2, cells.shape[1]):  # type: ignore[union-attr]
            return cells, True
    if failure is not None:
        raise failure
    return _parse(path, lines, form), False


def _parse(path: Path, lines: list[str], form: Format) -> pd.DataFrame:
    text = "\n".join(
        itertools.dropwhile(_is_blank, ("" if _is_blank(line) else line for line in lines))
    )
    separator = {"tab": "\t"}.get(form.separator or "", form.separator)
    try:
        cells = _by_spaces(text) if separator == "space" else _by_separator(text, separator)
        aligned = cells[0].str.strip().str.fullmatch(_ALIGNED).mean() > 0.5
        if separator is None and (aligned or _has_fields(cells)):
            cells = _by_spaces(text)
    except (duckdb.Error, pd.errors.ParserError) as error:
        cause = _uneven_row(text, separator) or str(error).splitlines()[0]
        raise ValueError(
            f"{path} is not one table ({cause}); mend it, or give --separator"
        ) from None
    return _tidy(cells)


def _uneven_row(text: str, separator: str | None) -> str | None:
    """DuckDB does not say which row it stumbled on."""
    rows = [
        row for row in csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=text.count)) if row
    ]
    for row in rows if separator != "space" else ():
        if len(row) != len(rows[0]):
            return f"it starts with {len(rows[0])} cells a row, but {row[:3]}... has {len(row)}"
    return None


def _is_blank(line: str) -> bool:
    return not line.strip(" \t,;|")


def _by_separator(text: str, separator: str | None) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder) / "table.csv"
        copy.write_text(text, "utf-8", newline="\n")
        # Left alone, the sniffer may skip rows that it takes for notes or comments.
        fixed = {
            "header": False,
            "all_varchar": True,
            "skiprows": 0,
            "comment": "",
            "quotechar": '"',
        }
        chosen = {} if separator is None else {"sep": separator}
        cells = database.read_csv(str(copy), **fixed, **chosen).df()  # type: ignore[arg-type]
    cells = cells.set_axis(range(cells.shape[1]), axis=1).fillna("").astype(str)
    if (
        cells.shape[1] == 1
        and separator is None
        and (found := re.search("[,;\t|]", cells.iat[0, 0]))
    ):
        return _by_separator(text, found[0])  # no separator fits every row: this says which fails
    return cells


def _has_fields(cells: pd.DataFrame) -> bool:
    """Whether a lone column is really several, with spaces between them."""
    return (
        cells.shape[1] == 1
        and len(set(cells[0].str.split().str.len()) - {0}) == 1
        and " " in cells.iat[0, 0].strip()
    )


def _by_spaces(text: str) -> pd.DataFrame:
    cells = pd.read_csv(
        io.StringIO(text), sep=r"\s+", header=None, dtype=str, keep_default_na=False
    )
    if (short := cells.iloc[:, -1].fillna("") == "").any():  # which cell it lacks cannot be known
        raise pd.errors.ParserError(f"row {short.argmax() + 1} is short")
    return cells


def _read_parquet(path: Path) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        link = Path(folder) / "table.parquet"  # DuckDB would take * or [ in a name as a pattern
        link.symlink_to(path.resolve())
        try:
            body = database.read_parquet(str(link)).project("COLUMNS(*)::VARCHAR").df()
        except duckdb.Error as error:
            raise ValueError(f"{path} is a damaged Parquet file: {error}") from None
    cells = pd.DataFrame([body.columns.tolist(), *body.fillna("NA").to_numpy()], dtype=str)
    return _tidy(cells)


def _tidy(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells[(cells != "").any(axis=1)]
    filled = (cells != "").any().to_numpy().nonzero()[0]
    if not len(filled):
        raise ValueError("the table has no cells with anything in them")
    return cells.iloc[:, : filled[-1] + 1].set_axis(range(1, len(cells) + 1))
