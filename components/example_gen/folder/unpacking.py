"""The cache that holds the images of archives and Parquet files, once they are unpacked."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from components.core import digests
from components.core.errors import CroplineError
from components.core.storage import files


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cropline", kind)


def unpacked(path: str, unpack: Callable[[Path], None]) -> Path:
    """Returns the folder that `unpack` filled for this version of a file. Older ones go."""
    versions = cache_folder("unpacked") / digests.of_values(path)[:16]
    folder = versions / digests.of_values(files.info(path))[:16]
    if folder.is_dir():
        return folder
    try:
        versions.mkdir(parents=True, exist_ok=True)
        for older in versions.glob("[!.]*"):
            shutil.rmtree(older, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=versions, prefix=".") as scratch:
            (partial := Path(scratch, "files")).mkdir()
            unpack(partial)
            if not folder.is_dir():  # Another process may have been quicker.
                partial.rename(folder)
    except OSError as error:
        raise CroplineError(
            f"{path} can't be unpacked into {versions}: {error.strerror or error}. XDG_CACHE_HOME "
            "chooses another place."
        ) from error
    return folder
