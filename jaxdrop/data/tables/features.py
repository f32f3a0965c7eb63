"""From typed values to a description of each column, and to the features that it gives."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxdrop.data.tables.columns import Column, in_use, levels_of, list_rows
from jaxdrop.data.tables.formats import Format, check_size, log
from jaxdrop.data.tables.parser import Parser

MAX_LEVELS = 100  # Rarer categories get no feature.
_ID = re.compile(r"(?i:(^|[\W_]|customer|user|client|patient|order)id$)|[a-z]I[dD]$")
_INDEX = re.compile(r"column 1|Unnamed: \d+|__index_level_\d+__")
_PERIODS = {"date": (365.25, 7, 1), "time": (24,)}


def describe_frame(frame: pd.DataFrame) -> tuple[Column, ...]:
    """Describe each column of a data frame by its type. Ids and free text are "unused"."""
    parser = _frame_parser(frame)
    columns = tuple(describe(parser, parser.guess(name)) for name in parser.cells)
    if not in_use(columns):
        columns = tuple(describe(parser, parser.guess(name), keep=True) for name in parser.cells)
    return columns


def encode_frame(frame: pd.DataFrame, columns: Iterable[Column]) -> np.ndarray:
    """Return a data frame's features, in the order of the columns' names.

    They are NaN for an unseen category, and for a missing cell in a column that had none.
    """
    parser, columns = _frame_parser(frame), in_use(columns)
    if absent := [column.name for column in columns if column.name not in parser.cells]:
        raise ValueError(f"the data frame lacks columns that the model needs: {absent}")
    return encode(parser, columns, mark_unknown=True)


def _frame_parser(frame: pd.DataFrame) -> Parser:
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise ValueError(f"two columns are called {names[names.duplicated()][0]!r}; rename one")
    return Parser(frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1)), Format(), True)


def describe(parser: Parser, column: Column, keep: bool = False, counts: bool = False) -> Column:
    """Fill in a column of a known kind. With `counts`, a counter of any name is left out."""
    if column.kind == "category":
        return _describe_categories(parser, column, keep)
    column, values = parser.measure(column)
    known = values.dropna()
    if known.empty or values.nunique(dropna=False) == 1:
        return _unused(column, "it is empty" if known.empty else "it is the same in every row")
    if column.kind == "number" and not keep and _is_id(column.name, known, parser, counts):
        return _unused(column, "it numbers the rows; --keep overrules that")
    wild, notes = wild_cells(known) if column.kind == "number" else (known[:0], [])
    tame = known.drop(wild.index)
    span = float(tame.min()), float(tame.max())
    if column.kind == "date":
        notes.append(" to ".join(str(np.datetime64(int(day // 1), "D")) for day in span))
    elif re.search("(?i)date|day|stamp", column.name) and 2e4 < span[0] < span[1] < 6e4:
        notes.append("if these are a spreadsheet's dates, format them as dates")
    if column.kind == "number" and not parser.typed and _some(parser.texts(column.name), r"0\d"):
        notes.append("leading zeros: if these are codes, give --categorical")
    gaps = len(values) - len(known)
    note = _note(column.unit and f"in {column.unit}", gaps and f"{gaps:,} missing", *notes)
    return column._replace(note=note, fill=float(known.median()), flag_missing=gaps > 0, span=span)


def _note(*remarks: object) -> str:
    return ", ".join(str(remark) for remark in remarks if remark)


def _some(cells: pd.Series, start: str) -> str | None:
    """Return one of the first cells that starts with this pattern, if any does."""
    return next(filter(re.compile(start).match, cells.head(1000).tolist()), None)


def _unused(column: Column, reason: str) -> Column:
    return Column(column.name, "unused", reason)


def _is_id(name: str, known: pd.Series, parser: Parser, counts: bool) -> bool:
    distinct, whole = known.nunique(), not (known % 1).any()
    # A data frame's index is saved without a name, and after a sort it gives the target away.
    is_index = _INDEX.fullmatch(name) and whole
    if parser.form.header is False:  # With no names at all, an id is long and mostly rises.
        is_index = is_index and known.min() >= 10**4 and (known.diff() > 0).mean() > 0.7
    if _ID.search(name) or is_index:
        return distinct > 0.9 * len(known)
    if not whole or distinct < len(known) or distinct <= 10 or known.between(1800, 2100).all():
        return False
    # A long counter may have been shuffled, or have lost some rows.
    in_steps = (known.diff().iloc[1:].abs() == 1).all() or 50 <= distinct > 0.8 * np.ptp(known)
    named = name.lower().endswith("id") and (in_steps or known.is_monotonic_increasing)
    return bool(named or (counts and in_steps))


def wild_cells(known: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return the cells that a wide gap parts from all the others, and notes about them."""
    distinct = np.unique(known)
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="lower")
    ranked = np.sort(np.abs(distinct - middle))
    past_gap = ranked[1:][(ranked[1:] > 3 * ranked[:-1]) & (ranked[1:] > 8 * (high - low))]
    wild = known[(known - middle).abs() >= past_gap.min(initial=np.inf)]
    wild = wild if high > low and len(wild) <= len(known) / 5 else known[:0]
    notes = [f"wild cells such as {cell:g} in {list_rows(wild.index)}" for cell in wild[:1]]
    lowest, others = distinct[0], known[known > distinct[0]]
    if lowest < 0 and len(known) - len(others) >= 5 and others.min() - lowest > others.std():
        notes.append(f"if {lowest:g} means missing, give --missing {lowest:g}")
    return wild, notes


def _describe_categories(parser: Parser, column: Column, keep: bool) -> Column:
    cells = parser.labels(column)
    literal = column.literal or parser.keeps_spellings(cells)
    counts, gaps = levels_of(cells, literal).value_counts(), len(parser.cells) - len(cells)
    merged = cells.nunique() > len(counts)
    spellings = merged and f"{cells.nunique():,} spellings, which --literal would keep apart"
    names_rows = _INDEX.fullmatch(column.name) and parser.form.header and len(counts) == len(cells)
    if cells.empty:
        return _unused(column, "it is empty")
    if len(counts) == 1 and not gaps:
        return _unused(column, _note("it is the same in every row", spellings))
    number = not (keep or parser.typed) and _some(cells, r"\W?\d")
    numbers = number and f"cells such as {number!r} are read as text, not as numbers"
    if not keep and (len(counts) > max(10, len(cells) / 2) or names_rows):
        return _unused(column, _note(f"it is text with {len(counts):,} different values", numbers))
    ranked = counts.sort_index().sort_values(ascending=False, kind="stable").index.tolist()
    levels, rare = tuple(sorted(ranked[:MAX_LEVELS])), tuple(ranked[MAX_LEVELS:])
    size = f"{len(levels)} levels of {len(ranked):,}" if rare else f"{len(levels)} levels"
    note = _note(size, gaps and f"{gaps:,} missing", spellings, numbers)
    return column._replace(
        note=note, levels=levels, rare=rare, literal=literal, flag_missing=gaps > 0
    )


def encode(
    parser: Parser, columns: list[Column], mark_unknown: bool = False, report: bool = False
) -> np.ndarray:
    """Return the features. `report` logs the cells that are unlike the training rows."""
    edges = np.cumsum([0, *map(_width, columns)])
    check_size({"features": edges[-1], "feature values": edges[-1] * len(parser.cells)})
    x = np.zeros((len(parser.cells), edges[-1]))
    for column, start, stop in zip(columns, edges, edges[1:], strict=False):
        encoder = _encode_categories if column.kind == "category" else _encode_values
        x[:, start:stop], blank, novel = encoder(parser, column)
        # Older models tell of a category's missing cells only in its note.
        blank = blank & (not column.flag_missing and not re.search(r"\d missing", column.note))
        if mark_unknown:
            x[blank | (novel & (column.kind == "category")), start:stop] = np.nan
        if report and len(rows := parser.cells.index[blank]):
            what = f"{len(rows):,} missing cells, though none was in training"
            log.warning(f"{column.name!r} has {what}: {list_rows(rows)}")
        if report and len(rows := parser.cells.index[novel]):
            what = "unseen values" if column.levels else "values far outside the training range"
            example = f"like {parser.texts(column.name)[rows[0]]!r}: {list_rows(rows)}"
            log.warning(f"{column.name!r} has {len(rows):,} {what}, {example}")
    return x


def _width(column: Column) -> int:
    return len(column.levels) or 1 + 2 * len(_PERIODS.get(column.kind, ())) + column.flag_missing


def _encode_categories(parser: Parser, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, and which cells are missing, and which unseen."""
    levels = levels_of(parser.labels(column), column.literal).reindex(parser.cells.index)
    places = pd.Index(column.levels + column.rare, dtype=object).get_indexer(levels)
    blank = levels.isna().to_numpy()
    return places[:, None] == np.arange(len(column.levels)), blank, (places < 0) & ~blank


def _encode_values(parser: Parser, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, and which cells are missing, and which far from the training rows."""
    known = parser.measured.get(column.name)
    values = (parser.measure(column)[1] if known is None else known).to_numpy()
    blank, (low, high) = np.isnan(values), column.span or (-np.inf, np.inf)
    filled = np.where(blank, column.fill or 0.0, values)
    angles = [2 * np.pi * (filled / period % 1) for period in _PERIODS.get(column.kind, ())]
    # Unless it is rounded, a wave that should be constant becomes noise when it is scaled.
    waves = [wave(angle).round(9) for angle in angles for wave in (np.sin, np.cos)]
    far = np.maximum(low - values, values - high) > (high - low) / 4
    flags = [blank] if column.flag_missing else []
    return np.column_stack([filled, *waves, *flags]), blank, far
