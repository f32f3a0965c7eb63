"""Save and load nets, parameters, training states and estimators. docs/saving.md has the format.

Loading runs no code from the file. A file holds arrays and JSON, and can only name classes that
are already defined, whose objects are filled in without calling them.
"""

from jaxdrop.files import replacing
from jaxdrop.storage.archive import load, save, to_bytes
from jaxdrop.storage.classes import Storable

__all__ = ["Storable", "load", "replacing", "save", "to_bytes"]
