"""The folder that holds everything a pipeline makes. It can be moved or copied."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import filelock

from components import files
from components.errors import CroplineError, InputError
from components.example_gen.sources.tree import WORKSPACE_MARK
from components.pusher import serving

FORMAT = 1
DEFAULT = "workspace"

# Relative to the workspace, which is the stages' working directory.
METADATA = "metadata.sqlite"
PIPELINE_ROOT = "pipeline"
SERVING = "serving"


class Workspace:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if files.is_url(os.fspath(folder)):
            raise InputError(
                f"The workspace {folder} must be on a disk or a volume, for its SQLite store."
            )
        self.folder = files.absolute(os.path.expanduser(folder))
        if self.exists and self._format() > FORMAT:
            raise InputError(
                f"The workspace {self.folder} was written by a newer cropline. Upgrade it."
            )

    def path(self, *parts: str) -> str:
        return files.join(self.folder, *parts)

    @property
    def exists(self) -> bool:
        return files.info(self.path(WORKSPACE_MARK)) is not None

    def _format(self) -> int:
        try:
            return int(files.read_json(self.path(WORKSPACE_MARK))["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise CroplineError(
                f'{self.path(WORKSPACE_MARK)} is damaged. It should hold {{"format": {FORMAT}}}.'
            ) from error

    @property
    def model_in_service(self) -> str | None:
        return serving.model_in_service(self.path(SERVING))

    def prepare(self, data_path: str = "") -> None:
        """Makes the workspace if need be, and checks that it can be written."""
        here, data = Path(self.folder).resolve(), Path(data_path).resolve()
        if (
            data_path
            and here.is_relative_to(data)
            and (here == data or (not self.exists and files.names(self.folder)))
        ):
            raise InputError(
                f"The workspace {self.folder} holds data, and a workspace is never read as data. "
                "Give --workspace a new or empty folder."
            )
        try:
            if not self.exists:
                files.write_json(self.path(WORKSPACE_MARK), {"format": FORMAT})
            files.write(self.path("logs", ".probe"), b"")
            files.remove(self.path("logs", ".probe"))
        except OSError as error:
            raise InputError(
                f"The workspace {self.folder} can't be written: {error.strerror}. Choose another "
                "with --workspace."
            ) from error

    def new_log(self, command: str) -> str:
        return self.path("logs", f"{datetime.now():%Y%m%d-%H%M%S}-{command}-{os.getpid()}.log")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system lifts the lock when its process ends, however that happens."""
        lock = filelock.FileLock(self.path("lock"), blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise CroplineError(f"Another run is using the workspace {self.folder}.") from None
        try:
            yield
        finally:
            lock.release()


def model_folder(workspace: str | os.PathLike[str], model: str | None = None) -> str:
    """`model` is an exported model or a folder of versions. By default the one in service."""
    folder = (
        (serving.model_in_service(model) or model)
        if model
        else Workspace(workspace).model_in_service
    )
    if folder is None:
        raise InputError(
            f"The workspace {workspace} has no model in service. Train one with `cropline run`, or "
            "give --workspace."
        )
    return folder
