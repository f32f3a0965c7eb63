"""Keep compiled code between runs, in JAX's cache, and mend the faults that JAX only warns of."""

import contextlib
import os
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

import jax
import platformdirs

_OUR_LIMIT = 2**29
# A folder that the user names may hold their scripts' code too, so nothing is evicted from it.
# A limit is still set, because only then does JAX lock the folder and stamp what it writes.
_NO_LIMIT = 2**62
_FAULT = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def enable() -> None:
    """Turn the cache on for this process. JAX's environment variables overrule our settings."""
    is_ours = "JAX_COMPILATION_CACHE_DIR" not in os.environ
    settings = {
        "jax_compilation_cache_dir": str(platformdirs.user_cache_path("jaxdrop") / "compiled"),
        "jax_compilation_cache_max_size": _OUR_LIMIT if is_ours else _NO_LIMIT,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        _add_missing_stamps(Path(folder))
        _mend_on_warning(Path(folder))


def _mend_on_warning(folder: Path) -> None:
    """Answer JAX's warnings about the cache with a repair. A fault only costs a compilation."""
    show_other = warnings.showwarning

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        match re.match(_FAULT, str(message)):
            case None:
                show_other(message, *details, **named)
            case fault if fault[1] == "reading":
                _remove_unreadable(folder, function=fault[2])
            case _:
                _add_missing_stamps(folder)

    warnings.filterwarnings("always", _FAULT)
    warnings.showwarning = show


def _add_missing_stamps(folder: Path) -> None:
    """Give each entry a time stamp. JAX adds nothing to a limited cache while one has none."""
    with contextlib.suppress(OSError):
        for entry in folder.glob("*-cache"):
            stamp = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
            if not stamp.exists():
                stamp.touch()


def _remove_unreadable(folder: Path, function: str) -> None:
    """Make room for the code that JAX is about to compile, as it never overwrites an entry."""
    with contextlib.suppress(OSError):
        # The warning names only the function, which has an entry for each shape of its arguments.
        entries = [path for path in folder.glob("*-cache") if path.name.startswith(f"{function}-")]
        for entry in [entry for entry in entries if not _is_whole(entry)] or entries:
            entry.unlink()


def _is_whole(entry: Path) -> bool:
    try:
        zlib.decompress(entry.read_bytes())
    except zlib.error:
        return False
    return True
