"""How a Kubeflow run ended, kept in the workspace under its id.

Kubeflow can't tell exit codes apart, so it retries what can't succeed, and knows only that a run
failed. The retry and `submit --wait` read this.
"""

from typing import Any

from pydantic import BaseModel

from components.core import digests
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


def _path(workspace: Workspace, run: str) -> str:
    name = run if run.replace("-", "").isalnum() else digests.of_values(run)
    return workspace.path(OUTCOMES, f"{name}.json")


def save(workspace: Workspace, run: str, outcome: Outcome) -> None:
    files.write(_path(workspace, run), outcome.model_dump_json().encode())


def load(workspace: Workspace, run: str) -> Outcome | None:
    path = _path(workspace, run)
    return Outcome.model_validate_json(files.read(path)) if files.info(path) else None
