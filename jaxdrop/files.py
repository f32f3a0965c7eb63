"""Write files so that a failure or an interrupt leaves the old ones whole, and no litter."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

_temporary_paths: set[Path] = set()


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on the disk.

    Yields:
        A new binary file to write.
    """
    path = Path(path).resolve()
    with _temporary(_partial_path(path)) as partial:
        with _writing(partial, path) as file:
            yield file
        partial.replace(path)


def replace_all(contents: Mapping[Path, bytes], when_written: Callable[[], object]) -> None:
    """Write several files, and replace none of the old ones until all the new ones are whole.

    Args:
        contents: The bytes for each path.
        when_written: Called just before the first file is replaced.
    """
    with contextlib.ExitStack() as stack:
        targets = {}
        for name, content in contents.items():
            path = name.resolve()
            partial = stack.enter_context(_temporary(_partial_path(path)))
            with _writing(partial, path) as file:
                file.write(content)
            targets[partial] = path
        when_written()
        for partial, path in targets.items():
            partial.replace(path)


@contextlib.contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private folder in `parent`, or else in the system's, and remove it afterwards.

    Yields:
        The folder's path.
    """
    with _temporary(Path(parent or tempfile.gettempdir(), f"jaxdrop-{uuid.uuid4().hex}")) as folder:
        folder.mkdir(0o700, parents=True)
        yield folder


def remove_temporary_paths() -> None:
    """Remove the partial files and temporary folders in use, before the process ends abruptly."""
    for path in list(_temporary_paths):
        _remove(path)


@contextlib.contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    _temporary_paths.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _temporary_paths.discard(path)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _partial_path(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
    # The name is cut, because the whole of it may already be as long as the system allows.
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")


@contextlib.contextmanager
def _writing(partial: Path, path: Path) -> Iterator[BinaryIO]:
    """Open `partial` with the permissions of `path`, and flush it to the disk afterwards."""
    try:
        with open(partial, "xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror or error}") from error
