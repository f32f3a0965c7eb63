"""From typed values to a description of each column, and to the features that it gives."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxdrop.data.tables.columns import Column, in_use
from jaxdrop.data.tables.formats import Format, check_size, list_rows, log
from jaxdrop.data.tables.parser import Parser

MAX_LEVELS = 100  # Rarer categories get no feature.
_THING = "customer|cust|user|client|patient|member|account|order|invoice|record|serial|case"
_ID = re.compile(rf"(?i:(^|[\W_])id$|^id[\W_]|({_THING})[\W_]?(id|no|nr|number|key)$)|[a-z]I[dD]$")
# Measurements such as "lipid" have these names too, so the cells must also look like ids.
_LIKE_ID = re.compile(r"(?i)((?<!ac|pa)id|(^|[\W_])(no|nr|key|#)\.?|^invoice)$")
_INDEX = re.compile(r"(?i)column 1|Unnamed: \d+|__index_level_\d+__|index|idx|row")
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


def describe(parser: Parser, column: Column, keep: bool = False, counters: bool = False) -> Column:
    """Fill in a column of a known kind. With `counters`, a counter of any name is left out."""
    name, is_text = column.name, column.kind == "category"
    column, values = parser.categories(column) if is_text else parser.measure(column)
    known = values.dropna()
    gaps, distinct = len(parser.cells) - len(known), known.nunique()
    notes = spelling_notes(parser.texts(name)[known.index], distinct) if is_text else []
    if is_text and not keep and (number := _example(parser, name, r"(\W|\D\D? )?\d")):
        notes.append(f"cells such as {number!r} are read as text, not as numbers")

    def unused(reason: str) -> Column:
        return Column(name, "unused", ", ".join([reason, *notes]))

    if known.empty or (distinct == 1 and not gaps):
        return unused("it is empty" if known.empty else "it is the same in every row")
    if column.kind == "number" and not keep and _is_id(name, known, parser.form, counters):
        return unused(f"it numbers the rows{'' if parser.typed else '; --keep overrules that'}")
    if is_text:
        names_rows = _INDEX.fullmatch(name) and parser.form.header and known.is_unique
        if not keep and (distinct > max(10, len(known) / 2) or names_rows):
            return unused(f"it is text with {distinct:,} different values")
        ranked = known.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
        levels, rare = tuple(sorted(ranked[:MAX_LEVELS])), tuple(ranked[MAX_LEVELS:])
        column = column._replace(levels=levels, rare=rare)
        notes.insert(0, f"{len(levels)} levels" + (f" of {distinct:,}" if rare else ""))
    else:
        column, notes = _describe_values(parser, column, known)
    if gaps:
        notes.append(f"{gaps:,} missing")
    return column._replace(note=", ".join(notes), flag_missing=gaps > 0)


def _describe_values(parser: Parser, column: Column, known: pd.Series) -> tuple[Column, list[str]]:
    wild, notes = wild_cells(known) if column.kind == "number" else (known[:0], [])
    tame = known.drop(wild.index) if len(wild) else known
    span = float(tame.min()), float(tame.max())
    if column.unit:
        notes.insert(0, f"in {column.unit}")
    if column.kind == "date":
        notes.append(" to ".join(str(np.datetime64(int(day // 1), "D")) for day in span))
    if column.kind == "number" and _example(parser, column.name, r"0\d"):
        notes.append("leading zeros: if these are codes, give --categorical")
    return column._replace(fill=float(known.median()), span=span), notes


def spelling_notes(cells: pd.Series, levels: int) -> list[str]:
    count = cells.nunique()
    return [f"{count:,} spellings, which --literal would keep apart"] if count > levels else []


def _example(parser: Parser, name: str, start: str) -> str | None:
    """Return one of a file's first cells that starts with this pattern, if any does."""
    cells = [] if parser.typed else parser.cells[name].head(1000).tolist()
    return next(filter(re.compile(start).match, cells), None)


def _is_id(name: str, known: pd.Series, form: Format, counters: bool) -> bool:
    if (known.to_numpy() % 1).any() or known.nunique() <= 0.9 * len(known):
        return False
    if form.header is False:  # With no names, an id comes first, is long, and mostly rises.
        if name == "column 1" and known.min() >= 10**4 and (known.diff() > 0).mean() > 0.7:
            return True
    elif _ID.search(name) or _INDEX.fullmatch(name):  # After a sort, an index gives y away.
        return True
    if not known.is_unique or len(known) <= 10:
        return False
    are_codes = len(f"{known.min():.0f}") == len(f"{known.max():.0f}") >= 5
    if _LIKE_ID.search(name) and (are_codes or known.is_monotonic_increasing):
        return True
    # A long counter may have been shuffled, or have lost some rows. Years are no counter.
    in_steps = (known.diff().iloc[1:].abs() == 1).all() or 50 <= len(known) > 0.8 * np.ptp(known)
    return bool(counters and in_steps and not known.between(1800, 2040).all())


def wild_cells(known: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return the cells that a wide gap parts from all the others, and notes about them."""
    cells = known.to_numpy()
    distinct = np.unique(cells)
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="lower")
    ranked = np.sort(np.abs(distinct - middle))
    past_gap = ranked[1:][(ranked[1:] > 3 * ranked[:-1]) & (ranked[1:] > 8 * (high - low))]
    wild = known[np.abs(cells - middle) >= past_gap.min(initial=np.inf)]
    wild = wild if high > low and len(wild) <= len(known) / 5 else known[:0]
    notes = [f"wild cells such as {cell:g} in {list_rows(wild.index)}" for cell in wild[:1]]
    lowest, others = distinct[0], cells[cells > distinct[0]]
    is_code = lowest < 0 and len(cells) - len(others) >= 5 and len(distinct) > 2
    if is_code and others.min() - lowest > others.std():
        notes.append(f"if {lowest:g} means missing, give --missing {lowest:g}")
    return wild, notes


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
    levels = parser.categories(column)[1].reindex(parser.cells.index)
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
