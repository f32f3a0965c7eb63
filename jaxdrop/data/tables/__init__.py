"""Tables as users have them: from a file to cells, and from cells to numbers for a net."""

from jaxdrop.data.tables.columns import Column, Schema
from jaxdrop.data.tables.features import describe_frame, encode_frame
from jaxdrop.data.tables.formats import Format
from jaxdrop.data.tables.reading import (
    Table,
    read_features,
    read_new_rows,
    read_table,
    read_training_table,
)

__all__ = [
    "Column",
    "Format",
    "Schema",
    "Table",
    "describe_frame",
    "encode_frame",
    "read_features",
    "read_new_rows",
    "read_table",
    "read_training_table",
]
