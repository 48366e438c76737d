"""Files on a disk or in a bucket, behind one set of functions. No path is ever read as a glob."""

import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

from components.core.errors import InputError
from components.core.storage.bucket import BucketStore
from components.core.storage.local import LocalStore
from components.core.storage.store import FileInfo, Skip, check_depth, check_file_count

__all__ = ["FileInfo"]

BUCKET_SCHEMES = ("gs://", "s3://")

_LOCAL = LocalStore()
# TensorFlow reads the first five as parts of a pattern, and takes no bytes that aren't UTF-8.
_MISREAD = re.compile(r"[][*?\\\udc80-\udcff]")


def is_url(path: str) -> bool:
    return "://" in path


def is_in_bucket(path: str) -> bool:
    return path.startswith(BUCKET_SCHEMES)


def _store(path: str) -> LocalStore | BucketStore:
    if not is_url(path):
        return _LOCAL
    # Each client takes a second to import.
    if path.startswith("gs://"):
        from components.core.storage.gcs import GcsStore

        return GcsStore()
    if path.startswith("s3://"):
        from components.core.storage.s3 import S3Store

        return S3Store()
    raise InputError(f"{path} is neither a local path nor a gs:// or s3:// address.")


def join(folder: str, *parts: str) -> str:
    return parts[-1] if is_url(parts[-1]) else posixpath.join(folder, *parts)


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def info(path: str) -> FileInfo | None:
    """Returns the size and time of a file, or None where there is no such file."""
    return _store(path).info(path)


def is_folder(path: str) -> bool:
    return _store(path).is_folder(path)


def names(folder: str) -> list[str]:
    """Returns the sorted names in a folder. A missing folder has none."""
    return sorted(_store(folder).names(folder))


def walk(folder: str, skip: Skip = lambda _name: False, fence: str = "") -> dict[str, FileInfo]:
    """Returns every file below a folder, by its relative path, sorted.

    Files and folders whose name `skip` accepts are left out, and so is any folder below that holds
    a file named `fence`.
    """
    listed = []
    for path, about in _store(folder).walk(folder, skip, fence):
        listed.append((path, about))
        check_depth(folder, path)
        check_file_count(folder, len(listed))
    return dict(sorted(listed))


def reading(path: str) -> AbstractContextManager[IO[bytes]]:
    return _store(path).reading(path)


def writing(path: str) -> AbstractContextManager[IO[bytes]]:
    """Opens a file that appears, with its folders, only once it is whole."""
    return _store(path).writing(path)


def read(path: str) -> bytes:
    return _store(path).read(path)


def write(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def read_json(path: str) -> Any:
    return json.loads(read(path))


def write_json(path: str, value: object) -> None:
    write(path, json.dumps(value, indent=1).encode())


def remove(path: str) -> None:
    """Removes a file, or a folder with all in it, if it is there."""
    _store(path).remove(path)


def move(source: str, target: str, last: str = "") -> None:
    """Moves a file or a folder: atomically on a disk, and in a bucket with the file `last` last."""
    if not is_url(source):
        os.rename(source, target)
        return
    remove(target)
    if info(source):
        link(source, target)
    for name in sorted(walk(source), key=lambda name: name == last):
        link(join(source, name), join(target, name))
    remove(source)


def create(path: str, data: bytes) -> bool:
    """Writes a file unless it exists. Of several that try at once, exactly one succeeds."""
    return _store(path).create(path, data)


def copy(source: str, target: str) -> None:
    with reading(source) as original, writing(target) as file:
        shutil.copyfileobj(original, file, 1 << 22)


def link(source: str, target: str) -> None:
    """Makes a hard link where the store has them, and a copy elsewhere."""
    store = _store(source)
    if type(store) is not type(_store(target)) or not store.link(source, target):
        copy(source, target)


def copy_folder(source: str, target: str) -> None:
    for name in walk(source):
        copy(join(source, name), join(target, name))


@contextmanager
def on_disk(path: str) -> Iterator[str]:
    """Gives a local folder or file with this content, at a path that any library can read.

    That is the path itself, a temporary link to it, or a temporary copy of what is in a bucket.
    """
    if not is_url(path):
        with _plainly_named(path) as local:
            yield local
        return
    with tempfile.TemporaryDirectory() as temporary:
        if info(path):
            copy(path, local := join(temporary, posixpath.basename(path)))
        else:
            copy_folder(path, local := temporary)
        yield local


@contextmanager
def made_on_disk(folder: str) -> Iterator[str]:
    """Gives a local folder to write in, and uploads it afterwards if need be."""
    if not is_url(folder):
        os.makedirs(folder, exist_ok=True)
        with _plainly_named(folder) as local:
            yield local
        return
    with tempfile.TemporaryDirectory() as temporary:
        yield temporary
        copy_folder(temporary, folder)


@contextmanager
def _plainly_named(path: str) -> Iterator[str]:
    """Gives the path or, if a library would misread it, a temporary link to it."""
    if not _MISREAD.search(path):
        yield path
        return
    # A file keeps its name, since its ending may tell its format and other files may lie beside it.
    folder, name = (path, "") if is_folder(path) else posixpath.split(path)
    with tempfile.TemporaryDirectory() as temporary:
        os.symlink(os.path.abspath(folder), link := join(temporary, "link"))
        yield join(link, name) if name else link


def machine_cache(*parts: str) -> str:
    """Returns a path in the folder that all of this user's workspaces share."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return join(home, "cropline", *parts)
