"""The file: a zip archive of a JSON manifest and arrays, each with a checksum."""

import io
import json
import os
import tokenize
import zipfile
from typing import Any, BinaryIO

import numpy as np

from jaxdrop.files import replacing
from jaxdrop.storage.arrays import MAX_HEADER_BYTES
from jaxdrop.storage.classes import UnknownClassError
from jaxdrop.storage.nodes import decode, encode

VERSION = 1

# An archive with sound checksums raises these if another program wrote it.
_FOREIGN = (KeyError, ValueError, TypeError, AttributeError, EOFError, RecursionError, SyntaxError)


def save(path: str | os.PathLike, value: object) -> None:
    """Write a value to a file, from which `load` returns an equal value of the same type.

    The old file stays whole until the new one is.

    Args:
        path: The file to write.
        value: A net, parameters, a training state, an estimator, an array or a key, or tuples,
            lists and dicts of them.

    Raises:
        ValueError: If a part of `value` would not come back as it is. Nothing is written.
    """
    entries = _entries(value)
    with replacing(path) as file:
        np.savez(file, **entries)


def to_bytes(value: object) -> bytes:
    """Encode a value without writing it.

    Returns:
        The content of the file that `save` would write.
    """
    file = io.BytesIO()
    np.savez(file, **_entries(value))
    return file.getvalue()


def load(path: str | os.PathLike) -> Any:
    """Read a file that `save` wrote.

    Args:
        path: The file to read.

    Returns:
        The value that was saved.

    Raises:
        ValueError: If the file is damaged, foreign or too new, or holds a class of yours that is
            not yet defined or imported.
    """
    with open(path, "rb") as file:
        try:
            _verify(file)
            with np.lib.npyio.NpzFile(file, max_header_size=MAX_HEADER_BYTES) as archive:
                # Each NaN must be an object of its own, or two NaN keys of a dict would merge.
                manifest = json.loads(archive["manifest"].tobytes(), parse_constant=float)
                if manifest["format"] != "jaxdrop":
                    raise KeyError("format")
                if manifest["version"] <= VERSION:
                    return decode(manifest["value"], archive)
        except UnknownClassError as error:
            raise ValueError(f"{path} holds a {error}") from None
        except (*_FOREIGN, tokenize.TokenError) as error:
            raise ValueError(f"{path} is not a jaxdrop file, or is truncated or damaged") from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, and this jaxdrop reads up to "
        f"{VERSION}; upgrade jaxdrop"
    )


def _entries(value: object) -> dict[str, Any]:
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": "jaxdrop", "version": VERSION, "value": encode(value, arrays)}
    return {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays}


def _verify(file: BinaryIO) -> None:
    """Test every checksum. NumPy stops where an array's header says, which may be too soon."""
    try:
        with zipfile.ZipFile(file) as archive:
            # A file that was cut short can end with another archive, which one of its arrays held.
            is_whole = archive.infolist()[0].header_offset == 0 and archive.testzip() is None
    except Exception as error:  # A damaged field can call up any decompressor, with its own errors.
        raise ValueError("the archive cannot be read") from error
    if not is_whole:
        raise ValueError("the archive fails its checks")
