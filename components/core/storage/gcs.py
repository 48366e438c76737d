"""Objects in Google Cloud Storage, seen as files."""

import errno
import functools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from google.api_core.exceptions import GoogleAPIError, NotFound, PreconditionFailed
from google.auth.exceptions import GoogleAuthError
from google.cloud import storage

from components.core.errors import CroplineError
from components.core.storage.store import FileInfo, Skip


@functools.cache
def _client() -> Any:
    return storage.Client()


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        raise FileNotFoundError(errno.ENOENT, "No such object", path) from error
    except GoogleAuthError as error:
        raise CroplineError(
            f"{path} needs Google credentials: {error}\nRun `gcloud auth application-default "
            "login`, or set GOOGLE_APPLICATION_CREDENTIALS."
        ) from error
    except GoogleAPIError as error:
        # Not an OSError: an outage must stop the run, and not quarantine a good file.
        raise CroplineError(f"Cloud Storage failed on {path}: {error}") from error


def _locate(path: str) -> tuple[Any, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return _client().bucket(bucket), name


def _blob(path: str) -> Any:
    bucket, name = _locate(path)
    return bucket.blob(name)


def _below(folder: str, most: int | None = None) -> Iterator[tuple[str, Any]]:
    with _explained(folder):
        bucket, name = _locate(folder.rstrip("/") + "/")
        try:
            for blob in bucket.list_blobs(prefix=name, max_results=most):
                yield blob.name.removeprefix(name), blob
        except NotFound:
            return


def _info(blob: Any) -> FileInfo:
    # An object's generation changes whenever its content does, and so serves as its time.
    return FileInfo(int(blob.size), int(blob.generation))


class GcsStore:
    def info(self, path: str) -> FileInfo | None:
        with _explained(path):
            bucket, name = _locate(path)
            blob = bucket.get_blob(name) if name else None
        return None if blob is None else _info(blob)

    def is_folder(self, path: str) -> bool:
        return any(True for _ in _below(path, most=1))

    def names(self, folder: str) -> set[str]:
        return {name.partition("/")[0] for name, _ in _below(folder) if name}

    def walk(self, folder: str, skip: Skip, fence: str) -> Iterator[tuple[str, FileInfo]]:
        # A name that ends in a slash is a placeholder that the console makes for a folder.
        objects = {
            name: _info(blob) for name, blob in _below(folder) if name and not name.endswith("/")
        }
        fenced = tuple(name.removesuffix(fence) for name in objects if name.endswith(f"/{fence}"))
        for name, info in objects.items():
            if not name.startswith(fenced) and not any(map(skip, name.split("/"))):
                yield name, info

    def read(self, path: str) -> bytes:
        with _explained(path):
            return bytes(_blob(path).download_as_bytes())

    @contextmanager
    def reading(self, path: str) -> Iterator[IO[bytes]]:
        with _explained(path), _blob(path).open("rb", chunk_size=1 << 22) as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.SpooledTemporaryFile(1 << 24) as file:
            yield file
            size = file.tell()
            with _explained(path):
                _blob(path).upload_from_file(file, rewind=True, size=size)

    def remove(self, path: str) -> None:
        blobs = [blob for _, blob in _below(path)] + ([_blob(path)] if self.info(path) else [])
        with _explained(path):
            for blob in blobs:
                blob.delete()

    def link(self, source: str, target: str) -> bool:
        """Has the service copy the object, without downloading it."""
        with _explained(source):
            copy, token = _blob(target), None
            while token := copy.rewrite(_blob(source), token)[0]:
                pass
        return True

    def create(self, path: str, data: bytes) -> bool:
        with _explained(path):
            try:
                _blob(path).upload_from_string(data, if_generation_match=0)
            except PreconditionFailed:
                return False
        return True
