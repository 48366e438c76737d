"""Google Cloud Storage, with the application default credentials."""

import logging
import os
from contextlib import suppress
from typing import Any

from gcsfs.core import GCSFileSystem
from google.auth.exceptions import GoogleAuthError

from components.core.storage.bucket import BucketStore, Entry

# It logs the traceback of each error that it also raises.
logging.getLogger("gcsfs").setLevel(logging.CRITICAL)


class _FileSystem(GCSFileSystem):
    async def _expand_path(self, paths: list[str], **_: Any) -> list[str]:
        """`rm` would read `[1]*.jpg` as a glob, and delete other objects."""
        return paths


class GcsStore(BucketStore):
    def filesystem(self) -> Any:
        # Left to choose, gcsfs would go on anonymously when it finds no credentials.
        token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else "google_default"
        return _FileSystem(token=token, consistency="md5", use_listings_cache=False)

    def modified_ns(self, entry: Entry) -> int:
        return int(entry["generation"])

    def delete(self, paths: list[str]) -> None:
        with suppress(FileNotFoundError):  # Another process has deleted them all.
            self.filesystem().rm(paths)

    def explanation(self, path: str, error: Exception) -> str:
        if isinstance(error, GoogleAuthError):
            return (
                f"{path} needs Google credentials: {error} Run `gcloud auth application-default "
                "login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            )
        return f"Cloud Storage failed on {path}: {error}"
