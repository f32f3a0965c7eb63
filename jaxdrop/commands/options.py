"""Checks of the options that several commands have."""

import os
from pathlib import Path


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise ValueError(f"--seed must be from 0 to 2^32 - 1, got {seed}")


def check_output(out: Path, *inputs: Path) -> None:
    """Refuse an output path now, rather than after the work."""
    for source in inputs:
        if out.exists() and out.samefile(source):
            raise ValueError(f"--out would overwrite the input {source}")
    if (out.exists() and not out.is_file()) or not out.parent.is_dir():
        raise ValueError(f"--out must be a file in a folder that exists, got {out}")
    if not os.access(out.resolve().parent, os.W_OK):
        raise ValueError(f"--out must be in a folder that you may write to, got {out}")
