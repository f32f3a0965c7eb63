"""From a file's rows to named columns: the title, the header and rows that hold nothing."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from jaxdrop.data.tables import amounts
from jaxdrop.data.tables.files import TITLE_ROWS, Grid, load
from jaxdrop.data.tables.formats import Format, fold, log
from jaxdrop.data.tables.parser import MISSING


def read_cells(
    path: Path, form: Format, names: Collection[str], usual_header: bool | None = None
) -> tuple[pd.DataFrame, Format, bool]:
    """Return the rows below the header, what the file has settled, and whether it has types.

    The header is the row that has most of `names`. Skipped rows leave gaps in the index.
    """
    wanted = set() if form.header is False else set(map(fold, names))
    rows, separator = load(path, form, wanted)
    if isinstance(rows, pd.DataFrame):
        if rows.empty:
            raise ValueError(f"{path} is empty")
        return rows.set_axis(range(1, len(rows) + 1)), form._replace(header=True), True
    filled = [index for index, row in enumerate(rows) if any(row)]
    if not filled:
        raise ValueError(f"{path} is empty")
    width = Counter(len(rows[index]) for index in reversed(filled)).most_common(1)[0][0]
    named = _find_header(rows, wanted)
    start = next((i for i in filled if not _is_title(rows[i], width)), filled[0])
    start = start if named is None else named
    if start > filled[0]:
        log.warning(f"Skipped a title, up to line {start}: {rows[filled[0]][0][:60]!r}")
    first, *rest = rows[start:]
    if len(first) == 1:  # In a file of one column, an empty line is an empty cell.
        body = {number: row or [""] for number, row in enumerate(rest, 1)}
    else:
        body = {number: row for number, row in enumerate(rest, 1) if any(row)}
    has_row_names = len(first) == width - 1 and _are_row_names(list(body.values()), separator)
    header = named is not None or form.header or (form.header is None and has_row_names)
    if not header and form.header is None:
        header = usual_header or _is_header(first, [row for row in rest[:200] if any(row)], form)
    if header:  # Files that were joined end to end repeat their header.
        body = {number: row for number, row in body.items() if row != first}
    else:
        body = {number + 1: row for number, row in {0: first, **body}.items()}
    if not body:
        raise ValueError(f"{path} has a header but no rows")
    if skipped := max(body) - len(body):
        log.warning(f"Skipped {skipped:,} rows that are empty or repeat the header")
    titles = ["", *first] if has_row_names else first
    titles = titles if header else [""] * len(first)
    frame = pd.DataFrame(_rectangle(path, body, titles), list(body), dtype=object)
    frame.columns = pd.Index([name or f"column {place}" for place, name in enumerate(titles, 1)])
    return frame, form._replace(header=bool(header), separator=separator), False


def _rectangle(path: Path, body: dict[int, list[str]], titles: list[str]) -> np.ndarray:
    """Return the rows as an array. They may differ only by separators at their ends."""
    width, named = len(titles), max((i + 1 for i, name in enumerate(titles) if name), default=0)
    for number, row in body.items():
        if len(row) != width:
            if len(row) < (named or width) or any(row[width:]):
                raise ValueError(
                    f"{path} is not one table: it starts with {width} cells a row, but {row[:3]} "
                    f"in row {number} has {len(row)}; mend or remove that, or give --separator"
                )
            row[:] = (row + [""] * width)[:width]
    return np.array(list(body.values()), object)


def _find_header(rows: Grid, wanted: set[str]) -> int | None:
    ranked = []
    for index, row in enumerate(rows[:TITLE_ROWS] if wanted else ()):
        places = [place for place, cell in enumerate(row) if fold(cell) in wanted]
        if places and not (index and sum(map(amounts.is_amount, row)) >= len(row) / 2):
            # A name stands once in its column, but a value comes again.
            others = [o for o in rows[:1000] if len(o) == len(row) and o != row and any(o[1:])]
            if any(all(other[place] != row[place] for other in others) for place in places):
                ranked.append((len(places), sum(map(bool, row)), -index))
    return -max(ranked)[2] if ranked else None


def _is_title(row: list[str], width: int) -> bool:
    is_lone = sum(map(bool, row)) == 1 and (width > 2 or len(row) < width)
    return (is_lone or len(row) < width - 1) and not any(map(amounts.is_amount, row[:1]))


def _are_row_names(rows: Grid, separator: str | None) -> bool:
    """Return whether rows start with the names that R writes, and gives no header."""
    names = [row[0] for row in rows]
    # An unquoted decimal comma also makes each row one cell too long.
    split_number = separator == "," and "".join(names[:1]).isdigit() and names[:2] != ["1", "2"]
    return len(set(names)) == len(names) and any(row[-1] for row in rows) and not split_number


def _is_header(first: list[str], rest: Grid, form: Format) -> bool:
    """Return whether the columns of numbers start with words."""
    gaps, heads, words = MISSING | set(map(str.casefold, form.missing)), [], 0
    for head, *cells in zip(first, *(rest or [first]), strict=False):
        below = [amounts.split_cell(cell) for cell in cells if cell.casefold() not in gaps]
        if (
            below
            and np.mean([bool(digits) for digits, _ in below]) > 0.9
            and head.casefold() not in gaps
        ):
            digits, unit = amounts.split_cell(head)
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


def find_column(cells: pd.DataFrame, wanted: str) -> str:
    """Return the name of the column that has this name or position."""
    names = list(cells)
    if found := [name for name in names if fold(name) == fold(wanted)]:
        check_distinct(found)
        return found[0]
    while len(names) > 1 and cells[names[-1]].isin([""]).all():  # Lines may end in separators.
        names.pop()
    place = {"first": "1", "last": "-1"}.get(fold(wanted), wanted)
    if re.fullmatch(r"-?\d+", place) and 0 < abs(int(place)) <= len(names):
        return names[int(place) - (int(place) > 0)]
    raise ValueError(
        f"no column is {wanted!r}; give a position from 1 to {len(names)}, or one of {names[:30]}"
    )


def check_distinct(names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}; rename one")
