"""How a Kubeflow run ended, kept in the workspace under its id.

Kubeflow can't tell exit codes apart, so it retries what can't succeed, and knows only that a run
failed. The retry, the exit handler and `submit --wait` read this.
"""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from components.core import digests
from components.core.errors import CroplineError
from components.core.storage import files
from pipelines.workspace import OUTCOMES, Workspace


class Outcome(BaseModel):
    status: int  # As `cropline run` would exit.
    message: str  # As it is printed, so no line break in it is a name's.
    result: dict[str, Any] | None = None  # What `cropline run --json` would print.

    @property
    def lines(self) -> list[str]:
        return self.message.split("\n")

    @property
    def has_failed(self) -> bool:
        return self.status != 0

    @property
    def is_final(self) -> bool:
        """A failure of the environment may pass."""
        return self.status in (0, 2, 3)


class RepeatedError(CroplineError):
    """A failure that this run has recorded already, in this pod or an earlier one."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(*outcome.lines)
        self.exit_status = outcome.status


def _path(workspace: Workspace, run: str, ending: str = "json") -> str:
    name = run if run.replace("-", "").isalnum() else digests.of_values(run)
    return workspace.path(OUTCOMES, f"{name}.{ending}")


def save(workspace: Workspace, run: str, outcome: Outcome) -> None:
    files.write(_path(workspace, run), outcome.model_dump_json().encode())


def load(workspace: Workspace, run: str) -> Outcome | None:
    path = _path(workspace, run)
    return Outcome.model_validate_json(files.read(path)) if files.info(path) else None


def forget(workspace: Workspace, run: str) -> None:
    files.remove(_path(workspace, run))


def is_first_announcement(workspace: Workspace, run: str, kind: str) -> bool:
    """Argo may start the exit handler again. A run that is retried may also end in another way."""
    with suppress(CroplineError, OSError):  # A full disk is news too.
        return files.create(_path(workspace, run, f"{kind}.announced"), b"")
    return True
