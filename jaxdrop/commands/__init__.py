"""The commands. Each has `add_arguments(parser)`, and `run(options)`, which returns an `Output`."""

from pathlib import Path
from typing import NamedTuple


class Output(NamedTuple):
    """What a command has made. No command writes files itself, so all of them fail alike.

    Attributes:
        files: The content of each file to write.
        message: What to print once the files are written.
    """

    files: dict[Path, bytes]
    message: str
