"""What was learned about a table, and the same features from any later file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxdrop.data.tables.cells import check_distinct, find_column, read_cells
from jaxdrop.data.tables.columns import Column, in_use
from jaxdrop.data.tables.features import encode
from jaxdrop.data.tables.formats import Format, as_texts, checked, fold
from jaxdrop.data.tables.parser import Parser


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


def read_features(
    path: str | os.PathLike, schema: Schema, form: Format | None = None
) -> np.ndarray:
    """Return the features of another file's rows. Columns that had names are matched by name."""
    return read_new_rows(path, schema, form, mark_unknown=False)[0]


def read_new_rows(
    path: str | os.PathLike,
    schema: Schema,
    form: Format | None = None,
    *,
    carry: Sequence[str] = (),
    mark_unknown: bool = True,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return another file's features, and the text of its columns `carry`, by row number.

    With `mark_unknown`, features are NaN where those of `encode_frame` are.
    """
    form, needed = checked(form), [column.name for column in schema.features]
    form = form._replace(missing=(*form.missing, *schema.missing))
    if not schema.has_header and all(column.kind != "number" for column in schema.features):
        form = form._replace(header=bool(form.header))  # Nothing could show a header.
    cells, form, typed = read_cells(Path(path), form, needed, schema.has_header)
    parser = Parser(cells, form, typed)
    names = [find_column(cells, name) for name in as_texts(carry)]
    carried = pd.DataFrame({name: parser.texts(name) for name in names}, cells.index)
    known = {fold(name): name for name in needed}
    names = [known.get(fold(name), name) for name in cells]
    absent = sorted(set(needed) - set(names))
    if form.header and not absent:
        check_distinct(name for name in names if fold(name) in known)
    elif form.header and schema.has_header:
        raise ValueError(f"{path} lacks columns that the model needs: {str(absent)[1:-1]}")
    else:
        names = [column.name for column in schema.columns]
        if cells.shape[1] == len(names) - 1:
            names.remove(schema.target)
        if cells.shape[1] != len(names):
            raise ValueError(
                f"{path} has {cells.shape[1]} columns; the model needs {len(names)}, "
                "or one fewer without the target"
            )
    parser = Parser(cells.set_axis(names, axis=1), form, typed)
    return encode(parser, schema.features, mark_unknown, report=True), carried
