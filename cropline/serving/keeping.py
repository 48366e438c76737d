"""Keeps the images that the model abstained on in a folder of bounded size, for `review --new`."""

import contextlib
import os
import re
import threading
from pathlib import Path

from components.core import digests
from components.core.errors import InputError
from components.core.progress import log
from components.core.storage import files

# Only files with such a name are ever removed.
_OWN_NAME = re.compile(r"(unsure|unknown)-[0-9a-f]{16}\.(jpg|png)")
_BLOCK = 4096  # What the smallest file takes of a disk.


class Keeper:
    def __init__(self, folder: str, megabytes: int) -> None:
        if files.is_url(folder):
            raise InputError(f"--keep takes a folder on a disk, and not {folder}.")
        self._folder, self._most, self._lock = Path(folder), megabytes * 10**6, threading.Lock()
        self._has_warned = False
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise InputError(f"--keep {folder} can't be written.")
        own = [path for path in self._folder.iterdir() if _OWN_NAME.fullmatch(path.name)]
        oldest_first = sorted(own, key=lambda path: path.stat().st_mtime_ns)
        self._sizes = {path: max(path.stat().st_size, _BLOCK) for path in oldest_first}
        self._total = sum(self._sizes.values())

    def keep(self, image: bytes, reason: str) -> None:
        """Takes a JPEG or a PNG. The oldest images make room, and a failure fails no request."""
        suffix = "jpg" if image.startswith(b"\xff\xd8") else "png"
        path = self._folder / f"{reason}-{digests.of_bytes(image)[:16]}.{suffix}"
        size = max(len(image), _BLOCK)
        with self._lock:
            if size > self._most or path in self._sizes:
                return
            try:
                while self._total + size > self._most:
                    self._remove(next(iter(self._sizes)))
                files.write(str(path), image)
            except OSError as error:
                if not self._has_warned:
                    log.warning("%s can't keep an image: %s.", self._folder, error.strerror)
                self._has_warned = True
                return
            self._sizes[path], self._total, self._has_warned = size, self._total + size, False

    def _remove(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):  # Someone may have moved it.
            path.unlink()
        self._total -= self._sizes.pop(path)
