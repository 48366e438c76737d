"""Keeps failed, unsure and unknown images in a folder of bounded size, for `review --new`."""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

from components.core import digests
from components.core.errors import InputError
from components.core.progress import log
from components.core.storage import files

# Only a file with such a name, and the content whose digest it has, is ever removed.
_OWN_NAME = re.compile(r"(failed|unsure|unknown)-[0-9a-f]{16}\.(jpg|png)")
_BLOCK = 4096  # What the smallest file takes of a disk.


def is_kept(path: str) -> bool:
    """Says whether a file has the name that a server gives to the images that it keeps."""
    return bool(_OWN_NAME.fullmatch(path.rpartition("/")[2]))


class Keeper:
    def __init__(self, folder: str, megabytes: int) -> None:
        if files.is_url(folder):
            raise InputError(f"--keep takes a folder on a disk, and not {folder}.")
        self._folder, self._most, self._lock = Path(folder), megabytes * 10**6, threading.Lock()
        self._has_warned = False
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise InputError(f"--keep {folder} can't be written.")
        self._sizes: dict[str, int] = {}  # By name, the oldest first.
        self._changed: set[str] = set()  # What someone has edited is theirs.

    def keep(self, image: bytes, reason: str) -> None:
        """Takes a JPEG or a PNG. The oldest images make room, and a failure fails no request."""
        suffix = "jpg" if image.startswith(b"\xff\xd8") else "png"
        path = self._folder / f"{reason}-{digests.of_bytes(image)[:16]}.{suffix}"
        size = max(len(image), _BLOCK)
        with self._lock:
            try:
                if size > self._most or path.exists():
                    return
                self._make_room(size)
                files.write(str(path), image)
                self._sizes[path.name], self._has_warned = size, False
            except OSError as error:
                if not self._has_warned:
                    log.warning("%s can't keep an image: %s.", self._folder, error.strerror)
                self._has_warned = True

    def _make_room(self, size: int) -> None:
        self._count()
        excess = sum(self._sizes.values()) + size - self._most
        while excess > 0:
            excess -= self._sizes.pop(oldest := next(iter(self._sizes)))
            with suppress(FileNotFoundError):
                if digests.of_bytes((self._folder / oldest).read_bytes())[:16] in oldest:
                    (self._folder / oldest).unlink()
                else:
                    self._changed.add(oldest)

    def _count(self) -> None:
        """Lists the folder again, since people and other servers add to it and take from it."""
        names = set(files.names(str(self._folder))) - self._changed
        self._sizes = {name: size for name, size in self._sizes.items() if name in names}
        new = filter(_OWN_NAME.fullmatch, names - self._sizes.keys())
        infos = {name: info for name in new if (info := files.info(str(self._folder / name)))}
        for name in sorted(infos, key=lambda name: infos[name].modified_ns):
            self._sizes[name] = max(infos[name].size, _BLOCK)
