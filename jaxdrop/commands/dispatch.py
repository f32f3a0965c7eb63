"""Read the command line, run the command that it names, and write that command's files."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from jaxdrop import files
from jaxdrop.commands import compare, fit, predict

COMMANDS = {"compare": compare, "fit": fit, "predict": predict}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Report a bad option in one line, without the usage."""
        self.exit(2, f"{self.prog}: error: {message}\n")


def dispatch(arguments: Sequence[str] | None, when_written: Callable[[], object]) -> None:
    """Run one command, and exit with a message of one line if it fails."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the console cannot show must not end the run, nor Ctrl-C lose printed lines.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    parser = _Parser(prog="jaxdrop", description="Dropout and the uncertainty it gives.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        output = COMMANDS[options.command].run(options)
        files.replace_all(output.files, when_written)
        print(output.message)
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"jaxdrop {options.command}: error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)
