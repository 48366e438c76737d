"""Files on a local or mounted disk."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from components.core.storage import folder_walk
from components.core.storage.store import FileInfo, Skip


class LocalStore:
    def info(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return FileInfo(status.st_size, status.st_mtime_ns)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder) if os.path.isdir(folder) else []

    def walk(self, folder: str, skip: Skip, fence: str) -> Iterator[tuple[str, FileInfo]]:
        if os.path.isdir(folder):
            yield from folder_walk.walk(folder, skip, fence, self.info)

    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def reading(self, path: str) -> IO[bytes]:
        return open(path, "rb", buffering=1 << 20)

    @contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        target = Path(os.path.realpath(path) if os.path.islink(path) else path)
        target.parent.mkdir(parents=True, exist_ok=True)
        # The name is unique because Beam may run one task twice at the same time.
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb", buffering=1 << 20) as file:
                yield file
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            partial.replace(target)
        except OSError as error:
            if error.filename in (None, str(partial)):
                error.filename = path
            raise
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            Path(path).unlink(missing_ok=True)

    def link(self, source: str, target: str) -> bool:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.link(source, target)
        except OSError:
            # A task that runs twice finds its link made.
            return os.path.exists(target) and os.path.samefile(source, target)
        return True

    def create(self, path: str, data: bytes) -> bool:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with open(path, "xb") as file:
                file.write(data)
        except FileExistsError:
            return False
        except OSError as error:
            error.filename = path
            raise
        return True
