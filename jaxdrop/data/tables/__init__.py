"""Tables as users have them: from a file to cells, and from cells to numbers for a net."""

from jaxdrop.data.tables.cells import Format
from jaxdrop.data.tables.schema import Schema, Table, read_features, read_table

__all__ = ["Format", "Schema", "Table", "read_features", "read_table"]
