"""Remembers the `--set` values of the last `cropline run`, for a review of the same target.

After `run photos --set KEY=VALUE`, a plain `review photos` must read the data in the same way, and
"Train again" must not publish a model of other settings.
"""

import json
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from components.core.errors import InputError
from components.core.recipe import loading
from components.core.storage import files
from pipelines.workspace import LAST_RUN, Workspace

# It is for schedules, and in a review a person asks for a model.
NO_WAITING = "retrain.min_new_examples=0"
_PATH_KEYS = {"data", "data.path", "data.corrections", "code_folder"}


class _Command(BaseModel):
    target: str
    overrides: list[str]
    working_directory: str


def remember(workspace: Workspace, target: str, overrides: Sequence[str]) -> None:
    """`target` is the data folder or the recipe's file."""
    own = [override for override in overrides if override != NO_WAITING]
    command = _Command(target=files.absolute(target), overrides=own, working_directory=os.getcwd())
    # Pydantic would refuse a file's name that isn't UTF-8.
    files.write(workspace.path(LAST_RUN), json.dumps(dict(command)).encode())


def overrides(workspace: Workspace, target: str, given: Sequence[str]) -> list[str]:
    """Returns the last run's `--set` values whose keys aren't among the `given` ones."""
    last = None
    with suppress(FileNotFoundError, ValueError):
        last = _Command.model_validate(json.loads(files.read(workspace.path(LAST_RUN))))
    if last is None or last.target != files.absolute(target):
        return []
    keys = set(map(loading.key_of, given))
    kept = [override for override in last.overrides if loading.key_of(override) not in keys]
    paths = [override for override in kept if loading.key_of(override) in _PATH_KEYS]
    if paths and last.working_directory != os.getcwd():
        raise InputError(
            f"The last run had --set {shlex.quote(paths[0])}, in {last.working_directory}. Review "
            "from there, or set that key again."
        )
    return kept
