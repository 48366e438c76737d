"""A list of an artifact's files, by which a damaged artifact is recognised.

It has every file's size, and the digest of each but the shards and the largest. Those carry
checksums of their own, and reading them all would cost an unchanged run too much.
"""

import functools
import os
import posixpath
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from components.core import digests
from components.core.storage import files, records

FILE = "contents.json"
_DIGESTED_BYTES = 256 << 20
_LARGE_BYTES = 1 << 20
_REMEMBERED_SECONDS = 60  # A failing disk changes a file unseen, and a server runs for months.
_TICK_NS = 20_000_000


def _digest(folder: str, name: str) -> str:
    """A run checks a model's weights many times, so a large file is read once until it changes."""
    path = files.join(folder, name)
    status = None if files.is_url(path) else os.stat(path)
    # No program can set the time of a change. But one tick of the clock may hold two changes.
    if status and status.st_size > _LARGE_BYTES and time.time_ns() - status.st_ctime_ns > _TICK_NS:
        state = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
        return _remembered_digest(path, state, time.monotonic() // _REMEMBERED_SECONDS)
    return _read_digest(path)


@functools.lru_cache(maxsize=64)
def _remembered_digest(path: str, _state: object, _period: float) -> str:
    return _read_digest(path)


def _read_digest(path: str) -> str:
    with files.reading(path) as file:  # In pieces, so that a server never holds all the weights.
        return digests.of_file(file)


def seal(folder: str) -> None:
    sizes = {name: info.size for name, info in files.walk(folder).items() if name != FILE}
    # What a killed Beam worker has left, on which stock components would crash.
    for name in [name for name in sizes if name.endswith(".partial")]:
        files.remove(files.join(folder, name))
        del sizes[name]
    digested = (n for n, size in sizes.items() if size <= _DIGESTED_BYTES and not _is_shard(n))
    contents = {"sizes": sizes, "digests": {name: _digest(folder, name) for name in digested}}
    files.write_json(files.join(folder, FILE), contents)


def _is_shard(name: str) -> bool:
    return name.endswith(".tfrecord")


@dataclass(frozen=True)
class SealedArtifact:
    """A finished artifact. A later one may take over each of its files that is still whole."""

    folder: str
    sizes: dict[str, int]
    digests: dict[str, str]

    @classmethod
    def at(cls, folder: str) -> "SealedArtifact | None":
        try:
            contents = files.read_json(files.join(folder, FILE))
            return cls(folder, dict(contents["sizes"]), dict(contents["digests"]))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @classmethod
    def beside(cls, folder: str) -> Iterator["SealedArtifact"]:
        """Yields this output's other artifacts, newest first. TFX numbers them by execution."""
        parent, own = posixpath.split(folder)
        others = (name for name in files.names(parent) if name.isdigit() and name != own)
        sealed = (cls.at(files.join(parent, n)) for n in sorted(others, key=int, reverse=True))
        return filter(None, sealed)

    def path(self, name: str) -> str:
        return files.join(self.folder, name)

    def has(self, name: str) -> bool:
        info = files.info(self.path(name))
        return info is not None and self.is_as_sealed(name, info.size)

    def is_as_sealed(self, name: str, size: int) -> bool:
        if size != self.sizes.get(name):
            return False
        return name not in self.digests or _digest(self.folder, name) == self.digests[name]

    def link(self, names: Iterable[str], folder: str) -> None:
        for name in names:
            files.link(self.path(name), files.join(folder, name))


def is_intact(folder: str) -> bool:
    sealed, present = SealedArtifact.at(folder), files.walk(folder)
    return sealed is not None and all(
        name in present and sealed.is_as_sealed(name, present[name].size) for name in sealed.sizes
    )


def empty_damaged_shards(folder: str) -> list[str]:
    """Empties each shard whose checksums fail, so that its artifact is made again."""
    damaged = []
    for path in (files.join(folder, name) for name in files.walk(folder) if _is_shard(name)):
        try:
            sum(1 for _ in records.read(path))
        except records.DamagedRecordError:
            damaged.append(path)
            # In place, so that no other artifact keeps a link to the damage.
            files.remove(path) if files.is_url(path) else os.truncate(path, 0)
    return damaged
