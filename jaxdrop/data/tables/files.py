"""From a file to named columns of text, or of the file's own types."""

import csv
import glob
import io
import itertools
import json
import re
import statistics
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from xopen import xopen

from jaxdrop.data.tables.formats import LIMITS, Format, check_choice, check_size, fold, log
from jaxdrop.data.tables.parser import Parser, as_text
from jaxdrop.data.tables.values import MISSING, split_amount
from jaxdrop.files import temporary_folder

Grid = list[list[str]]
_TITLE_ROWS = 50  # The header must come within so many rows.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_ALIGNED = re.compile(r" *(?!\d{1,3}( \d{3})+\t)[-+\d.eE?]+( +[-+\d.eE?]+){2,} *\t")


def load(path: Path, form: Format, expected: list[str], usual_header: bool = False) -> Parser:
    """Return a file's table. The `expected` names help to find its sheet and its header."""
    names = set() if form.header is False else set(map(fold, expected))
    try:
        content = _unpack(path)
        if content.startswith(b"PAR1") and b"\0" in content:
            return Parser(_read_parquet(content), form._replace(header=True), typed=True)
        if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            rows = _read_workbook(content, form.sheet, names)
        else:
            rows, separator = _read_text(_decode(content, form.encoding), form.separator, names)
            form = form._replace(separator=separator)
    except (FileNotFoundError, PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise ValueError(f"cannot read {path}: {error}") from error
    if not any(map(any, rows)):
        raise ValueError(f"{path} is empty")
    return _name_columns(path, _skip_title(rows, names), form, names, usual_header)


def _unpack(path: Path) -> bytes:
    with xopen(path.absolute(), "rb", threads=0) as file:
        content = file.read(LIMITS["bytes"] + 1)
    check_size({"bytes": len(content)})
    if content.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        check_size({"bytes": sum(member.file_size for member in archive.infolist())})
        members = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
        if len(members) == 1:
            return archive.read(members[0])
        if not {"[Content_Types].xml", "mimetype"} & set(members):  # A workbook has one of them.
            raise ValueError(f"it holds {len(members)} files; unpack the one with the table")
    return content


def _decode(content: bytes, encoding: str | None) -> str:
    if encoding is None and not content.isascii():
        from charset_normalizer import from_bytes

        # Statistics cannot tell code pages apart in a table of numbers, so only these may match.
        matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9)
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="")
    if encoding == "" or "\0" in (text := content.decode(encoding or "ascii"))[:4]:
        raise ValueError("it is not text, or needs --encoding, such as utf-16-le or cp850")
    if encoding == "cp1252":
        log.warning("Read as Western Windows text; if letters look wrong, give --encoding")
    return text.replace("\ufeff", "")


def _read_text(text: str, separator: str | None, names: set[str]) -> tuple[Grid, str]:
    lines = re.sub(r"\r+\n?", "\n", text).removesuffix("\x1a").rstrip("\n").split("\n")
    top = [line for line in lines[: 4 * _TITLE_ROWS] if line.strip()]
    separator = separator or _find_separator(top, names)
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator, separator)
    width = max(map(len, _split(top, separator)), default=0)
    check_size({"rows": len(lines), "columns": width, "cells": width * len(lines)})
    rows = _split(lines, separator)
    if len(rows) < len(lines):  # A cell may have several lines, but not ones that are whole rows.
        for joined in (separator.join(row).strip("\n").split("\n") for row in rows):
            if len(joined) > 1 and {line.count(separator) for line in joined} == {width - 1}:
                raise ValueError(f"a stray quote would join rows, in {joined[0][:60]!r}; remove it")
    return rows, separator


def _split(lines: list[str], separator: str) -> Grid:
    tidy = (line.replace("\t", " ").strip() for line in lines) if separator == " " else lines
    reader = csv.reader((f"{line}\n" for line in tidy), delimiter=separator, skipinitialspace=True)
    return [list(map(str.strip, row)) for row in reader]


def _find_separator(lines: list[str], names: set[str]) -> str:
    """Return the mark that gives most lines one width. Commas may be decimal, so they lose ties."""

    def share(separator: str) -> float:
        widths = Counter(map(len, _split(lines, separator)))
        return max((n / len(lines) for width, n in widths.items() if width > 1), default=0)

    first, *rest = [fold(line.strip('"')) for line in lines] or [""]
    if {first} == names and not any(first in line and first != line for line in rest[:3]):
        return "\x1f"  # There is only the one column, so its commas and spaces separate nothing.
    best = max("\t;|,", key=share)
    aligned = sum(bool(_ALIGNED.match(line)) for line in lines) > len(lines) / 2
    marked, spaced = share(best), share(" ")
    decimal_commas = best == "," and "," not in first and marked <= spaced
    return " " if aligned or (spaced > 0.5 and (marked < 0.5 or decimal_commas)) else best


def _read_workbook(content: bytes, sheet: str | None, names: set[str]) -> Grid:
    """Return the named sheet, or else the first with most of `names`, or else the widest."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    def suits(name: str) -> tuple[bool, int]:
        top = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=_TITLE_ROWS)
        found = len(names & {fold(as_text(cell)) for row in top for cell in row})
        return found > 0, found or max(map(len, top), default=0)

    def text(cell: object) -> str:  # A fourth decimal shows that a point marks no thousands.
        return f"{cell}0" if isinstance(cell, float) and str(cell)[-4:-3] == "." else as_text(cell)

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    check_choice("sheet", sheet, *book.sheet_names)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if sheet is None and len(visible) > 1:
        sheet = max(visible, key=suits)
        log.warning(f"Read the sheet {sheet!r} of {visible}; --sheet chooses another")
    cells = book.get_sheet_by_name(sheet or visible[0], load_merged_cells=False)
    check_size({"columns": cells.width, "cells": cells.width * cells.height})
    return [list(map(text, row)) for row in cells.to_python()]


def _read_parquet(content: bytes) -> pd.DataFrame:
    import duckdb  # Unlike pyarrow, it does not slow down the import of pandas.

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with temporary_folder() as folder, duckdb.connect(config=dict(offline)) as database:
        (folder / "table").write_bytes(content)
        pattern = glob.escape(str(folder / "table"))
        table = database.read_parquet(pattern, hive_partitioning=False)
        rows, width = table.shape
        if not rows:
            raise ValueError("it is empty")
        check_size({"rows": rows, "columns": width, "cells": rows * width})
        frame = table.df().set_axis(range(1, rows + 1))
        query = "select value from parquet_kv_metadata(?) where key = 'pandas'"
        (notes,) = database.execute(query, [pattern]).fetchone() or ("{}",)
    # pandas notes the types that Parquet lacks: categories of numbers, and time zones.
    noted = {column["field_name"]: column for column in json.loads(notes).get("columns", [])}
    for name in frame:
        if noted.get(name, {}).get("pandas_type") == "categorical":
            frame[name] = frame[name].astype("category")
        elif isinstance(frame[name].dtype, pd.DatetimeTZDtype):
            zone = (noted.get(name, {}).get("metadata") or {}).get("timezone", "UTC")
            frame[name] = frame[name].dt.tz_convert(zone)
    return frame


def _skip_title(rows: Grid, names: set[str]) -> Grid:
    """Return the rows from the one with most of `names`, or else from the first full one."""

    def named(row: list[str]) -> set[str]:
        return {cell for cell in row if fold(cell) in names and not cell.isdigit()}

    top = list(itertools.islice(filter(any, rows), 4 * _TITLE_ROWS))
    first = max(top[:_TITLE_ROWS], key=lambda row: (len(named(row)), sum(map(bool, row))))
    found, below = named(first), top[top.index(first) :]
    # A name stands only in the header, but a value comes again.
    if not found or any(found.issubset(row) for row in below if row != first):
        width = statistics.mode(map(len, reversed(top)))
        first = next((row for row in top if not _is_title(row, width)), top[0])
    if first != top[0]:
        log.warning(f"Skipped a title, up to line {rows.index(first)}: {top[0][0][:60]!r}")
    return rows[rows.index(first) :]


def _is_title(row: list[str], width: int) -> bool:
    is_lone = sum(map(bool, row)) == 1 and (width > 2 or len(row) < width)
    return (is_lone or len(row) < width - 1) and not split_amount(row[0])[0]


def _name_columns(path: Path, rows: Grid, form: Format, names: set[str], usual: bool) -> Parser:
    """Return the rows below the header. Those that are skipped leave gaps in the index."""
    first, below = rows[0], [row for row in rows[1:200] if any(row)]
    row_names = _have_row_names(below, len(first), form.separator)
    header = form.header
    if header is None:
        is_named = usual or row_names or not names.isdisjoint(map(fold, first))
        header = is_named or _is_header(first, below, form)
    titles = ["", *first] if row_names else first
    titles = titles if header else [""] * len(first)
    width = len(titles)
    needed = max((place for place, name in enumerate(titles, 1) if name), default=width)
    body = {}
    for number, row in enumerate(rows[1:] if header else rows, 1):
        # Joined files repeat their header. In a file of one column, an empty line is a cell.
        if (header and row == first) or (width > 1 and not any(row)):
            continue
        if row and len(row) != width and (len(row) < needed or any(row[width:])):
            raise ValueError(
                f"{path} is not one table: it starts with {width} cells a row, but {row[:3]} "
                f"in row {number} has {len(row)}; mend or remove that, or give --separator"
            )
        body[number] = row if len(row) == width else (row + [""] * width)[:width]
    if not body:
        raise ValueError(f"{path} has a header but no rows")
    if skipped := max(body) - len(body):
        log.warning(f"Skipped {skipped:,} rows that are empty or repeat the header")
    titles = [name or f"column {place}" for place, name in enumerate(titles, 1)]
    cells = pd.DataFrame(np.array(list(body.values()), object), list(body), titles, object)
    return Parser(cells, form._replace(header=header), typed=False)


def _have_row_names(rows: Grid, width: int, separator: str | None) -> bool:
    """Return whether rows start with the names that R writes, and gives no header."""
    names = [row[0] for row in rows if len(row) == width + 1]
    # An unquoted decimal comma also makes each row one cell too long.
    if separator == "," and "".join(names[:1]).isdigit() and names[:2] != ["1", "2"]:
        return False
    return len(set(names)) == len(rows) and any(row[-1] for row in rows)


def _is_header(first: list[str], rest: Grid, form: Format) -> bool:
    """Return whether the columns of numbers start with words."""
    gaps, heads, words = MISSING | set(map(str.casefold, form.missing)), [], 0
    for head, *cells in zip(first, *(rest or [first]), strict=False):
        below = [split_amount(cell) for cell in cells if cell.casefold() not in gaps]
        is_numeric = sum(bool(digits) for digits, _ in below) > 0.9 * len(below)
        if is_numeric and head.casefold() not in gaps:
            digits, unit = split_amount(head)
            words += not digits or unit not in ("", below[0][1])
            heads.append(head)
    # Years, and numbers in even steps, are often names.
    steps = np.diff([float(head) if head.isdecimal() else np.nan for head in heads])
    counts = len(steps) > 1 and (steps == steps[0]).all() and steps[0] > 0
    years = all(re.fullmatch(r"(19|20)\d\d", head) for head in heads)
    if not heads or (rest and (counts or years)) or 0 < words <= len(heads) / 2:
        raise ValueError(
            f"the first row, {first[:6]}, may be names or data; give --header or --no-header"
        )
    return words > 0
