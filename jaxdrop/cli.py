"""The `jaxdrop` command. This module imports nothing slow, so that Ctrl-C works from the start."""

import gc
import os
import signal
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NoReturn

from jaxdrop import files


def command() -> None:
    """Run the command in a process of its own, which handles Ctrl-C and keeps compiled code."""
    # A shell starts its background jobs with Ctrl-C ignored, and that must stay so.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _exit_at_once)
    # Imports and tracing make many objects and little garbage, so searching it often is a waste.
    gc.set_threshold(1_000_000)
    from jaxdrop.commands import compile_cache

    compile_cache.enable()
    # Once the old files start to be replaced, it is too late to report that nothing was done.
    main(when_written=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    gc.freeze()  # Nor need Python search as it exits.


def main(
    arguments: Sequence[str] | None = None, when_written: Callable[[], object] = lambda: None
) -> None:
    """Run the command in this process.

    Args:
        arguments: The words after `jaxdrop`. By default they are those of the process.
        when_written: Called when the new files are whole, just before they replace the old ones.
    """
    from jaxdrop.commands.dispatch import dispatch

    dispatch(arguments, when_written)


def _exit_at_once(number: int, frame: FrameType | None) -> NoReturn:
    # KeyboardInterrupt is not reliable. Python drops an exception that is raised in a callback of
    # the garbage collector, and JAX has one. Compiled libraries turn it into errors of their own.
    files.remove_temporary_paths()
    os._exit(128 + number)
