"""A bucket's objects seen as files, through fsspec. `gcs.py` and `s3.py` each add their cloud."""

import errno
import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from components.core.errors import CroplineError, InputError
from components.core.storage.store import FileInfo, Skip

Entry = dict[str, Any]  # What fsspec says of an object.


class BucketStore(ABC):
    @abstractmethod
    def filesystem(self) -> Any:
        """Returns fsspec's, which must cache no listing, since other processes write too."""

    @abstractmethod
    def modified_ns(self, entry: Entry) -> int:
        """Returns a number that grows with time, and changes whenever the content does."""

    @abstractmethod
    def explanation(self, path: str, error: Exception) -> str: ...

    @abstractmethod
    def delete(self, paths: list[str]) -> None:
        """Deletes objects in batches. No path is read as a glob."""

    def left_by(self, names: list[str]) -> list[str]:
        """Returns what must also be deleted, after these objects, for their folder to be gone."""
        return []

    def is_refused_create(self, error: Exception) -> bool:
        return isinstance(error, FileExistsError)

    @contextmanager
    def asking(self, path: str) -> Iterator[Any]:
        """Gives the file system, and turns its failures into ours."""
        try:
            yield self.filesystem()
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such object", path) from error
        except CroplineError:
            raise
        except Exception as error:  # The clients pass on the errors of several libraries.
            # Not an OSError: an outage must stop the run, and not quarantine a good file.
            raise CroplineError(self.explanation(path, error)) from error

    @contextmanager
    def _uploading(self, path: str) -> Iterator[Any]:
        try:
            with self.asking(path) as filesystem:
                yield filesystem
        except FileNotFoundError:
            bucket = "/".join(path.split("/")[:3])
            message = f"{bucket} can't be written: there is no such bucket. Check its name."
            raise InputError(message) from None

    def _entry(self, path: str) -> Entry:
        try:
            with self.asking(path) as filesystem:
                return dict(filesystem.info(path))
        except FileNotFoundError:
            return {"type": None}

    def _below(self, folder: str, recursive: bool) -> dict[str, Entry]:
        """Returns the entries by their paths within the folder."""
        folder = folder.rstrip("/") + "/"
        try:
            with self.asking(folder) as filesystem:
                if recursive:
                    entries = filesystem.find(folder, detail=True).values()
                else:
                    entries = filesystem.ls(folder, detail=True)
        except FileNotFoundError:
            return {}
        prefix = folder.partition("://")[2]
        return {e["name"].removeprefix(prefix): e for e in entries if e["name"].startswith(prefix)}

    def _info(self, entry: Entry) -> FileInfo:
        return FileInfo(int(entry["size"]), self.modified_ns(entry))

    def info(self, path: str) -> FileInfo | None:
        entry = self._entry(path)
        return self._info(entry) if entry["type"] == "file" else None

    def is_folder(self, path: str) -> bool:
        return bool(self._entry(path.rstrip("/"))["type"] == "directory")

    def names(self, folder: str) -> set[str]:
        return {name.rstrip("/") for name in self._below(folder, recursive=False)} - {""}

    def walk(self, folder: str, skip: Skip, fence: str) -> Iterator[tuple[str, FileInfo]]:
        # A name that ends in a slash is a placeholder that a console makes for a folder.
        below = self._below(folder, recursive=True)
        objects = [name for name in below if name and not name.endswith("/")]
        fenced = tuple(name.removesuffix(fence) for name in objects if name.endswith(f"/{fence}"))
        for name in objects:
            if not name.startswith(fenced) and not any(map(skip, name.split("/"))):
                yield name, self._info(below[name])

    def read(self, path: str) -> bytes:
        with self.asking(path) as filesystem:
            return bytes(filesystem.cat_file(path))

    def reading(self, path: str) -> IO[bytes]:
        if (info := self.info(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return io.BufferedReader(_Ranges(self, path, info), 1 << 22)

    @contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        # fsspec's own files upload what they hold when they are closed, even after a failure.
        with tempfile.NamedTemporaryFile() as file:
            yield file.file
            file.flush()
            with self._uploading(path) as filesystem:
                filesystem.put_file(file.name, path)

    def remove(self, path: str) -> None:
        folder, names = path.rstrip("/") + "/", list(self._below(path, recursive=True))
        paths = [folder + name for name in names + self.left_by(names)]
        if paths := paths + [path] * bool(self.info(path)):
            with self.asking(path):
                self.delete(paths)

    def link(self, source: str, target: str) -> bool:
        """Has the service copy the object, without downloading it."""
        with self.asking(source) as filesystem:
            filesystem.cp_file(source, target)
        return True

    def create(self, path: str, data: bytes) -> bool:
        with self._uploading(path) as filesystem:
            try:
                filesystem.pipe_file(path, data, mode="create")
            except OSError as error:
                if self.is_refused_create(error):
                    return False
                raise
        return True


class _Ranges(io.RawIOBase):
    """Reads an object by ranges. Unlike fsspec's files, it raises no OSError for an outage."""

    def __init__(self, store: BucketStore, path: str, info: FileInfo) -> None:
        self._store, self._path, self._info = store, path, info
        self._size, self._position = info.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument", self._path)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, most: int) -> bytes:
        start, end = self._position, min(self._position + most, self._size)
        if start >= end:
            return b""
        with self._store.asking(self._path) as filesystem:
            data: bytes = filesystem.cat_file(self._path, start=start, end=end)
        if start and self._store.info(self._path) != self._info:
            raise CroplineError(f"{self._path} changed while it was read. Run the command again.")
        self._position += len(data)
        return data
