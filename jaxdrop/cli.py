"""The `jaxdrop` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import jax
import platformdirs

from jaxdrop.commands import compare, fit, predict

COMMANDS = {"compare": compare, "fit": fit, "predict": predict}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")  # one line, without the usage


def command() -> None:
    """`main` in a process of its own, which can keep its compiled code for the next time."""
    folder = platformdirs.user_cache_path("jaxdrop") / "compiled"
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": 2**29,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    main()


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
