"""From a file to rows of text, or to a data frame if the file has types of its own."""

import csv
import glob
import io
import json
import re
import zipfile
from collections import Counter
from pathlib import Path

import charset_normalizer
import pandas as pd
from xopen import xopen

from jaxdrop.data.tables.formats import LIMITS, Format, check_choice, check_size, fold, log
from jaxdrop.files import temporary_folder

Grid = list[list[str]]
TITLE_ROWS = 50  # The header must come within so many rows.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_ALIGNED = re.compile(r" *(?!\d{1,3}( \d{3})+\t)[-+\d.eE?]+( +[-+\d.eE?]+){2,} *\t")


def load(path: Path, form: Format, names: set[str]) -> tuple[Grid | pd.DataFrame, str | None]:
    """Return a file's table, and its separator if it has one. `names` are columns to expect."""
    try:
        content = _unpack(path)
        if content.startswith(b"PAR1") and b"\0" in content:
            return _read_parquet(content), None
        if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            return _read_workbook(content, form.sheet, names), None
        return _read_text(_decode(content, form.encoding), form.separator, names)
    except (FileNotFoundError, PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise ValueError(f"cannot read {path}: {error}") from error


def _unpack(path: Path) -> bytes:
    check_size({"bytes": path.stat().st_size})
    with xopen(path.absolute(), "rb", threads=0) as file:
        content = file.read(LIMITS["bytes"] + 1)
    check_size({"bytes": len(content)})
    if content.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        check_size({"bytes": sum(member.file_size for member in archive.infolist())})
        members = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
        if len(members) == 1:
            return archive.read(members[0])
        if not {"[Content_Types].xml", "mimetype"} & set(members):
            raise ValueError(f"it holds {len(members)} files; unpack the one with the table")
    return content


def _decode(content: bytes, encoding: str | None) -> str:
    if encoding is None:
        # Statistics cannot tell code pages apart in a table of numbers, so only these may match.
        matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9)
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)
        if encoding is None or (encoding in ("utf_8", "cp1252") and content[1:4:2] == b"\0\0"):
            raise ValueError("it is not text, or needs an option such as --encoding utf-16-le")
        if encoding == "cp1252":
            log.warning("Read as Western Windows text; if letters look wrong, give --encoding")
    return content.decode(encoding).replace("\ufeff", "")


def _read_text(text: str, separator: str | None, names: set[str]) -> tuple[Grid, str]:
    lines = re.sub(r"\r+\n?", "\n", text).removesuffix("\x1a").rstrip("\n").split("\n")
    check_size({"rows": len(lines)})
    top = [line for line in lines[: 4 * TITLE_ROWS] if line.strip()]
    separator = {"tab": "\t", r"\t": "\t", "space": " ", None: ""}.get(separator, separator)
    separator = separator or _find_separator(top, names)
    width = max(map(len, _split(top, separator)), default=0)
    check_size({"columns": width, "cells": width * len(lines)})
    rows = _split(lines, separator)
    for row in rows if len(rows) < len(lines) else ():
        joined = separator.join(row).strip("\n").split("\n")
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
        widths = Counter(len(row) for row in _split(lines, separator))
        return max((n / widths.total() for width, n in widths.items() if width > 1), default=0)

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
        top = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=TITLE_ROWS)
        found = len(names & {fold(as_text(cell)) for row in top for cell in row})
        return found > 0, found or max(map(len, top), default=0)

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    check_choice("sheet", sheet, *book.sheet_names)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if sheet is None and len(visible) > 1:
        sheet = max(visible, key=suits)
        log.warning(f"Read the sheet {sheet!r} of {visible}; --sheet chooses another")
    cells = book.get_sheet_by_name(sheet or visible[0], load_merged_cells=False)
    check_size({"columns": cells.width, "cells": cells.width * cells.height})
    # A fourth decimal shows that the point of a true number does not mark thousands.
    return [
        [
            f"{cell}0" if isinstance(cell, float) and f"{cell}"[-4:-3] == "." else as_text(cell)
            for cell in row
        ]
        for row in cells.to_python()
    ]


def as_text(cell: object) -> str:
    """Return a value as a person would type it."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _read_parquet(content: bytes) -> pd.DataFrame:
    import duckdb  # Unlike pyarrow, it does not slow down the import of pandas.

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with temporary_folder() as folder, duckdb.connect(config=dict(offline)) as database:
        (folder / "table").write_bytes(content)
        pattern = glob.escape(str(folder / "table"))
        table = database.read_parquet(pattern, hive_partitioning=False)
        rows, width = len(table), len(table.columns)
        check_size({"rows": rows, "columns": width, "cells": rows * width})
        frame = table.df()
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
