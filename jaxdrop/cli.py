"""The `jaxdrop` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from jaxdrop.commands import compare, fit, predict

COMMANDS = {"compare": compare, "fit": fit, "predict": predict}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")  # one line, without the usage


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _Parser(prog="jaxdrop", description="Dropout and the uncertainty it gives.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        COMMANDS[options.command].run(options)
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"jaxdrop {options.command}: error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        sys.exit(130)
