"""The folder that holds everything a pipeline makes. It can be moved or copied."""

import contextlib
import os
import tempfile
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from components.core.errors import CroplineError, InputError, some
from components.core.models import hub
from components.core.recipe import Recipe
from components.core.registry import serving
from components.core.registry.serving import Version
from components.core.storage import files, text
from components.example_gen.folder.tree import WORKSPACE_MARK

FORMAT = 1
DEFAULT = "workspace"

METADATA = "metadata.sqlite"
PIPELINE_ROOT = "pipeline"
LOGS = "logs"
OUTCOMES = "outcomes"
MLFLOW = "mlflow.json"
LAST_RUN = "last-run.json"
LEASE = "lease"
FILE_LOCK = "lock"
# What cropline replaces or removes in. A new workspace may have corrections and downloads already.
_OWN_NAMES = (
    *(METADATA, PIPELINE_ROOT, LOGS, OUTCOMES, MLFLOW, LAST_RUN, LEASE, FILE_LOCK, serving.FOLDER),
    *("checkpoints", "demo", "embeddings", "reports", "splits", "tuning"),
)


class WorkspaceInfo(BaseModel):
    format: int
    revisions: dict[str, str] = {}  # The commit of each hub backbone that it has used.
    pipeline: str = "cropline"  # Its name in ML Metadata. Workspaces may share a server.
    metadata: dict[str, dict[str, Any]] = {}  # That server, or nothing for SQLite.

    @property
    def store(self) -> str:
        """Names the metadata store, in words that stay the same when its server moves."""
        for engine, settings in self.metadata.items():
            return f"the {engine} database {settings.get('dbname') or settings.get('database')}"
        return METADATA


_NEW = WorkspaceInfo(format=FORMAT)


class Workspace:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = files.absolute(os.path.expanduser(folder))
        self.reload()

    def reload(self) -> None:
        self.mark = self._read_mark() if self.exists else _NEW

    @classmethod
    def existing(cls, folder: str | os.PathLike[str]) -> "Workspace":
        workspace = cls(folder)
        if not workspace.exists:
            raise InputError(
                f"There is no workspace at {folder}. Make one with `cropline run`, or give "
                "--workspace."
            )
        return workspace

    def path(self, *parts: str) -> str:
        return files.join(self.folder, *parts)

    @property
    def evaluations(self) -> str:
        return self.path(PIPELINE_ROOT, "evaluator", "evaluation")

    @property
    def exists(self) -> bool:
        return files.info(self.path(WORKSPACE_MARK)) is not None

    def _read_mark(self) -> WorkspaceInfo:
        try:
            values = files.read_json(self.path(WORKSPACE_MARK))
            if int(values["format"]) > FORMAT:
                raise InputError(
                    f"The workspace {self.folder} was written by a newer cropline. Upgrade it."
                )
            return WorkspaceInfo.model_validate(values)
        except (ValueError, KeyError, TypeError) as error:
            raise CroplineError(
                f'{self.path(WORKSPACE_MARK)} is damaged. It should hold {{"format": {FORMAT}}}.'
            ) from error

    @property
    def serving(self) -> str:
        return self.path(serving.FOLDER)

    @property
    def model_in_service(self) -> str | None:
        return serving.model_in_service(self.serving)

    def version(self, number: int) -> Version:
        versions = {version.number: version for version in serving.history(self.serving)}
        if number not in versions:
            kept = some(map(str, versions), 10) or "none"
            raise InputError(f"There is no version {number}. The workspace has {kept}.")
        return versions[number]

    def model(self, version: int | None = None, exported: str | None = None) -> str:
        """Returns the folder of a version or of an exported model. By default, that in service."""
        if version is not None and exported:
            raise InputError("Give --version or --model, not both.")
        if version is not None:
            return self.version(version).folder
        if exported:  # It may be a folder of versions.
            return serving.model_in_service(exported) or exported
        if not (folder := self.model_in_service):
            raise InputError(
                f"The workspace {self.folder} has no model in service. Train one with `cropline "
                "run`, or give --workspace."
            )
        return folder

    def entered(self) -> contextlib.AbstractContextManager[Any]:
        """Stages run inside a workspace on a disk, so that what they record of it is relative."""
        return (
            contextlib.nullcontext() if files.is_url(self.folder) else contextlib.chdir(self.folder)
        )

    def from_inside(self, name: str) -> str:
        return self.path(name).removesuffix("/.") if files.is_url(self.folder) else name

    def pinned(self, recipe: Recipe, kind: str = "images") -> Recipe:
        """Returns the recipe with its hub backbone's revision, which is kept from the first use."""
        model = recipe.model
        is_on_the_hub = kind == "images" and model.backbone.startswith(hub.PREFIX)
        if model.revision or not is_on_the_hub:
            return recipe
        if not (revision := self.mark.revisions.get(model.backbone)):
            revision = hub.revision_of(model) or hub.newest_revision(model.backbone)
            self._update_mark(revisions=self.mark.revisions | {model.backbone: revision})
        return recipe.model_copy(update={"model": model.model_copy(update={"revision": revision})})

    def _update_mark(self, **changes: Any) -> None:
        self.mark = self.mark.model_copy(update=changes)
        files.write_json(self.path(WORKSPACE_MARK), self.mark.model_dump(exclude_defaults=True))

    def prepare(self, recipe: Recipe | None = None) -> None:
        """Makes the workspace if need be, and checks that it can be written."""
        text.require_utf8(self.folder, "--workspace")
        if recipe:
            text.require_utf8(recipe.data.path, "data.path")
            text.require_utf8(recipe.data.corrections or "", "data.corrections")
        self.reload()
        if recipe and self._holds(recipe.data.path):
            raise InputError(
                f"The workspace {self.folder} holds data, and a workspace is never read as data. "
                "Give --workspace a new or empty folder."
            )
        self._refuse_others_files()
        mark = self.with_store(recipe.metadata.server if recipe else {})
        try:
            if not self.exists or mark != self.mark:
                self._update_mark(**dict(mark))
            self.probe(self.path(LOGS))
        except OSError as error:
            raise InputError(
                f"The workspace {self.folder} can't be written: {error.strerror}. Choose another "
                "with --workspace."
            ) from error

    def _refuse_others_files(self) -> None:
        paths = {} if self.exists else {name: self.path(name) for name in _OWN_NAMES}
        taken = [name for name, path in paths.items() if files.info(path) or files.names(path)]
        if taken and not self.exists:  # Another run may have made the workspace meanwhile.
            raise InputError(
                f"{self.folder} is no workspace, since it has no {WORKSPACE_MARK}, and it has "
                f"{some(taken)}, which a workspace needs for itself. Give --workspace a new or "
                "empty folder."
            )

    def probe(self, folder: str, content: bytes = b"") -> None:
        """Writes, reads and removes a test file, and refuses a store that can't hold a lease."""
        files.write(probe := files.join(folder, f".probe-{uuid.uuid4().hex}"), content)
        files.read(probe)
        # Some older stores that speak S3's protocol take the header, and do nothing with it.
        overwrites = probe.startswith("s3://") and files.create(probe, b"")
        files.remove(probe)
        if overwrites:
            raise InputError(
                f"The store of {self.folder} ignores conditional writes (If-None-Match), so it "
                "can't keep two runs apart. Upgrade it, or put the workspace elsewhere."
            )

    def _holds(self, data_path: str) -> bool:
        here, data = Path(self.folder).resolve(), Path(data_path).resolve()
        is_foreign = not self.exists and bool(files.names(self.folder))
        return here.is_relative_to(data) and (here == data or is_foreign)

    def with_store(self, server: dict[str, dict[str, Any]]) -> WorkspaceInfo:
        """Returns the mark for a run with this metadata server, or refuses the server."""
        has_runs = bool(files.names(self.path(PIPELINE_ROOT)))
        # A first run that couldn't reach its server must not bind the workspace to it.
        known = self.mark.metadata if has_runs or files.is_url(self.folder) else {}
        mark = self.mark.model_copy(update={"metadata": server or known})
        if files.is_url(self.folder) and not mark.metadata:
            raise InputError(
                f"The workspace {self.folder} needs a database server, since SQLite can't live in "
                "a bucket. Set metadata.postgresql or metadata.mysql."
            )
        if mark.store == self.mark.store:
            return mark
        if has_runs:
            raise InputError(
                f"The workspace {self.folder} has its runs in {self.mark.store}, and `metadata` "
                f"names {mark.store}. Use a new workspace for that."
            )
        return mark.model_copy(update={"pipeline": f"cropline-{uuid.uuid4().hex[:12]}"})

    def new_log(self, command: str) -> str:
        folder = tempfile.gettempdir() if files.is_url(self.folder) else self.path(LOGS)
        return files.join(folder, f"{datetime.now():%Y%m%d-%H%M%S}-{command}-{os.getpid()}.log")
