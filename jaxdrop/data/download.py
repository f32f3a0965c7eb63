"""Files fetched once, checked against their checksums, and kept in a cache folder."""

import os
from pathlib import Path

import pooch

from jaxdrop.files import temporary_folder


def cache_folder() -> Path:
    """Return the folder that `JAXDROP_DATA` names, or else the user's cache."""
    return Path(os.environ.get("JAXDROP_DATA") or pooch.os_cache("jaxdrop")).expanduser()


def fetch(name: str, url: str, checksum: str) -> Path:
    """Return the path of the file `name` in the cache. If it is not there, download it."""
    path = cache_folder() / name
    if not path.exists():
        try:
            with temporary_folder(path.parent) as folder:
                Path(pooch.retrieve(url, checksum, path.name, folder)).replace(path)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise OSError(
                f"could not download {url} ({cause}). Get that file another way and put it at "
                f"{path}, or set JAXDROP_DATA to a folder that holds {name}"
            ) from error
    elif not pooch.hashes.hash_matches(path, checksum):  # it may be the user's: never replace it
        raise OSError(f"{path} does not match its checksum; delete it, or replace it with {url}")
    return path
