"""From a file to a grid of text. DuckDB finds the dialect; we find the header."""

import csv
import glob
import io
import logging
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pandas as pd

from jaxdrop.files import temporary_folder

_TITLE_LINES = 50  # the header must come within so many
_SEPARATORS = "\t;,|"
_ALIGNED = r"(?!\d{1,3}( \d{3})+$)[-+\d.eE?]+(\s+[-+\d.eE?]+){2,}"  # several numbers in one cell

log = logging.getLogger("jaxdrop")


class Format(NamedTuple):
    """What to assume about a file. None leaves it to be found from the file.

    Attributes:
        separator: One character, "tab" or "space".
        encoding: Any that Python knows.
        header: Whether the first row has names.
        decimal: "point" or "comma".
        dates: "day-first" or "month-first".
        missing: More texts that stand for a missing cell.
    """

    separator: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()


def checked(form: Format | None) -> Format:
    form = form or Format()
    check_choice("decimal", form.decimal, "point", "comma")
    check_choice("dates", form.dates, "day-first", "month-first")
    return form._replace(missing=as_texts(form.missing))


def check_choice(name: str, value: str | None, *choices: str) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")


def as_texts(values: Any) -> tuple[str, ...]:
    """One text or number stands for a list of it."""
    return tuple(map(str, [values] if isinstance(values, str | int | float) else values))


def fold(text: str) -> str:
    """Names and categories are the same whatever their case, spacing or Unicode form."""
    words = unicodedata.normalize("NFKC", text).replace("\0", " ").split()
    return " ".join(words).casefold().removesuffix(".") or text


def read_cells(path: Path, form: Format, names: Collection[str]) -> tuple[pd.DataFrame, Format]:
    """The rows that are not empty, and `form` with what the file has settled.

    The header is the row that has most of `names`, and what stands above it is a title.
    """
    content = path.read_bytes()
    if content.startswith(b"PAR1") and b"\0" in content:
        return _read_parquet(content, path), form._replace(
            header=True, decimal=form.decimal or "point"
        )
    if content.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise ValueError(f"{path} is compressed or a workbook; unpack it, or save it as CSV")
    try:
        lines = re.split(r"\r\n?|\n", content.decode(form.encoding).removeprefix("\ufeff"))
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {form.encoding} text ({error}); save it as CSV, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    filled = [index for index, line in enumerate(lines) if _is_filled(line)]
    if not filled:
        raise ValueError(f"{path} is empty")
    lines = lines[filled[0] : filled[-1] + 1]

    start, cells = _find_header(path, lines, form, {fold(name) for name in names})
    if cells is None:
        start = _title_length(lines)
        cells = _parse(path, lines[start:], form)
    else:
        form = form._replace(header=True)
    if start:
        log.warning(f"Skipped a title, up to line {start}: {lines[0][:60]!r}")
    if form.header and (again := _repeats_first(cells)).any():  # files were joined end to end
        log.warning(f"Skipped {again.sum():,} repeats of the header")
        cells = cells[~again]
    if empty := sum(bool(line.strip()) and not _is_filled(line) for line in lines[start:]):
        log.warning(f"Skipped {empty:,} rows between others in which every cell is empty")
    return cells, form


def _repeats_first(cells: pd.DataFrame) -> pd.Series:
    again = cells.index > cells.index[0]
    for _, column in cells.items():
        again = again & (column.str.removeprefix("\ufeff") == column.iloc[0])
    return again


def _is_filled(line: str) -> bool:
    return bool(line.strip(f" {_SEPARATORS}"))


def _count_cells(line: str) -> int:
    """Roughly how many cells of a line are filled, before the dialect is known."""
    return sum(bool(cell.strip()) for cell in re.split(f"[{_SEPARATORS}]|  ", line))


def _find_header(
    path: Path, lines: list[str], form: Format, wanted: set[str]
) -> tuple[int, pd.DataFrame | None]:
    top = lines[:_TITLE_LINES]
    mentions = {
        i: n for i, line in enumerate(top) if (n := sum(name in fold(line) for name in wanted))
    }
    failures = []
    for start in sorted(mentions, key=lambda i: (-mentions[i], -min(_count_cells(top[i]), 3)))[:5]:
        try:
            cells = _parse(path, lines[start:], form, whole=fold(top[start]) in wanted)
        except ValueError as error:  # a title that mentions a name does not fit the rows below
            failures.append(error)
            continue
        first, body = cells.iloc[0], cells[~_repeats_first(cells)].iloc[1:]
        named = [place for place, cell in first.items() if fold(cell) in wanted]
        # A name stands once in its column, and a row of mostly numbers further down is data.
        is_value = any((body[place] == first[place]).any() for place in named)
        is_data = start > 0 and first.str.fullmatch(r"[-+\d.,]+").mean() >= 0.5
        if named and (first != "").sum() >= min(2, len(first)) and not (is_value or is_data):
            return start, cells
    if failures:
        raise failures[0]
    return 0, None


def _title_length(lines: list[str]) -> int:
    """With no name to go by, a title is lone words above rows of several cells."""
    if _count_cells(lines[-1]) < 3:
        return 0
    lone = (_count_cells(line) <= 1 and not re.match(r"\s*[-+.\d]", line) for line in lines)
    return next(index for index, is_lone in enumerate(lone) if not is_lone)


def _parse(path: Path, lines: list[str], form: Format, whole: bool = False) -> pd.DataFrame:
    """`whole` says that the first line is one name, even if it has spaces."""
    lines = ["NA" if line == '""' else line if _is_filled(line) else "" for line in lines]
    text = "\n".join(lines)
    separator = "\t" if form.separator in ("tab", r"\t") else form.separator
    try:
        cells = _by_spaces(text) if separator == "space" else _by_separator(text, separator)
        if separator is None and not whole and _is_aligned(cells):
            cells = _by_spaces(text)
    except (duckdb.Error, pd.errors.ParserError) as error:
        cause = (separator != "space" and _uneven_row(text)) or str(error).splitlines()[0]
        raise ValueError(
            f"{path} is not one table ({cause}); mend it, remove any footnotes, or give --separator"
        ) from None
    lines = [line for line in lines if line]
    marks = max(_SEPARATORS, key=text.count)
    if len(cells) < len(lines) and {line.count(marks) for line in lines} == {
        max(cells.shape[1] - 1, 1)
    }:
        stray = next(line for line in lines if line.count('"') % 2)
        raise ValueError(
            f"{path} has a stray quote that would join rows, in {stray[:60]!r}; remove it"
        )
    return _tidy(cells)


def _rows(text: str, separator: str) -> list[list[str]]:
    try:
        return [row for row in csv.reader(io.StringIO(text), delimiter=separator) if row]
    except csv.Error:
        return []


def _uneven_row(text: str) -> str | None:
    """DuckDB does not say which row it stumbled on."""
    rows = _rows(text, max(_SEPARATORS, key=text.count))
    odd = next((row for row in rows if len(row) != len(rows[0])), None)
    if odd is None:
        return None
    return f"it starts with {len(rows[0])} cells a row, but {odd[:3]}... has {len(odd)}"


def _connect() -> duckdb.DuckDBPyConnection:
    """Open a database that neither downloads extensions nor loads those that it finds."""
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def _pattern(path: Path) -> str:
    """Return a pattern that matches only this file, as DuckDB takes every path for a pattern."""
    return glob.escape(str(path))


def _by_separator(text: str, separator: str | None) -> pd.DataFrame:
    # Where commas and another mark both fit every row, the commas are decimal ones.
    top = "\n".join(text.split("\n", 200)[:200])
    for mark in "\t;" if separator is None else "":
        if len(widths := {len(row) for row in _rows(top, mark)}) == 1 and widths != {1}:
            return _by_separator(text, mark)
    with temporary_folder() as folder, _connect() as database:
        copy = folder / "table.csv"
        copy.write_text(text, "utf-8", newline="\n")
        # Left alone, the sniffer may skip rows that it takes for notes or comments.
        fixed = {
            "header": False,
            "all_varchar": True,
            "skiprows": 0,
            "comment": "",
            "quotechar": '"',
            "hive_partitioning": False,  # A folder named like job=17 would become a column.
        }
        chosen = {} if separator is None else {"sep": separator}
        cells = database.read_csv(_pattern(copy), **fixed, **chosen).df()  # type: ignore[arg-type]
    cells = cells.set_axis(range(cells.shape[1]), axis=1).fillna("").astype(str)
    found = re.search(f"[{_SEPARATORS}]", cells.iat[0, 0])
    if cells.shape[1] == 1 and separator is None and found:
        return _by_separator(text, found[0])  # no separator fits every row, so this one will fail
    return cells


def _is_aligned(cells: pd.DataFrame) -> bool:
    """Whether the first column is really several, with spaces between them."""
    first = cells[0].head(1000).str.strip()
    if first.str.fullmatch(_ALIGNED).mean() > 0.5:
        return True
    counts = set(first.str.split().str.len()) - {0}
    return cells.shape[1] == 1 and len(counts) == 1 and counts != {1}


def _by_spaces(text: str) -> pd.DataFrame:
    cells = pd.read_csv(
        io.StringIO(text), sep=r"\s+", header=None, dtype=str, keep_default_na=False
    )
    if (short := cells.iloc[:, -1].fillna("") == "").any():  # which cell it lacks cannot be known
        raise pd.errors.ParserError(f"row {short.argmax() + 1} is short")
    return cells


def _read_parquet(content: bytes, path: Path) -> pd.DataFrame:
    with temporary_folder() as folder, _connect() as database:
        copy = folder / "table.parquet"
        copy.write_bytes(content)
        try:
            table = database.read_parquet(_pattern(copy), hive_partitioning=False)
            body = table.project("COLUMNS(*)::VARCHAR").df()
        except duckdb.Error as error:
            raise ValueError(f"{path} is a damaged Parquet file: {error}") from None
    return _tidy(pd.DataFrame([body.columns.tolist(), *body.fillna("NA").to_numpy()], dtype=str))


def _tidy(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise ValueError("the table has no cells with anything in them")
    return cells
