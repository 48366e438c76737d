"""The interface that a disk and a bucket both implement."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, NamedTuple, Protocol

from components.core import limits
from components.core.errors import InputError

Skip = Callable[[str], bool]


class FileInfo(NamedTuple):
    size: int
    modified_ns: int


# A name that leads to no file, such as a broken link. It is listed so that it can be reported.
MISSING = FileInfo(-1, 0)


def check_depth(root: str, path: str) -> None:
    """Refuses a path that lies too deep below `root`, which is a folder or an archive."""
    if path.count("/") > limits.DEPTH:
        start = "/".join(path.split("/", 3)[:3])
        raise InputError(
            f"{root} has folders nested more than {limits.DEPTH} levels deep, in {start}."
        )


def check_file_count(root: str, files: int) -> None:
    if files > limits.FOLDER_FILES:
        raise InputError(
            f"{root} holds more than {limits.FOLDER_FILES:,} files. Give a folder inside it."
        )


class Store(Protocol):
    def info(self, path: str) -> FileInfo | None: ...
    def is_folder(self, path: str) -> bool: ...
    def names(self, folder: str) -> Iterable[str]: ...
    def walk(self, folder: str, skip: Skip, fence: str) -> Iterator[tuple[str, FileInfo]]: ...
    def read(self, path: str) -> bytes: ...
    def reading(self, path: str) -> AbstractContextManager[IO[bytes]]: ...
    def writing(self, path: str) -> AbstractContextManager[IO[bytes]]: ...
    def remove(self, path: str) -> None: ...
    def link(self, source: str, target: str) -> bool: ...

    def create(self, path: str, data: bytes) -> bool: ...
