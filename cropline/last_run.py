"""Remembers the `--set` values of the last `cropline run`, for the next command on its target.

After `run photos --set KEY=VALUE`, a plain `review photos` must read the data in the same way, and
"Train again" must not publish a model of other settings. A plain `run photos` must go on passing
and failing parts as before, and so must a recipe from `init` or `tune`. They keep no other value,
since each run's settings are its own.
"""

import json
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from components.core.errors import CroplineError, InputError
from components.core.recipe import Recipe, loading
from components.core.storage import files
from pipelines.workspace import LAST_RUN, Workspace

# It is for schedules, and in a review a person asks for a model.
NO_WAITING = "retrain.min_new_examples=0"
_PASSING_KEYS = {"decision.good", "decision.max_false_alarms", "decision.min_caught"}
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


def _not_given(workspace: Workspace, target: str, given: Sequence[str]) -> _Command | None:
    """Returns the last run of this target, with the values whose keys aren't among the `given`."""
    with suppress(FileNotFoundError, ValueError):
        last = _Command.model_validate(json.loads(files.read(workspace.path(LAST_RUN))))
        keys = set(map(loading.key_of, given))
        last.overrides = [own for own in last.overrides if loading.key_of(own) not in keys]
        return last if last.target == files.absolute(target) else None
    return None


def for_a_run(
    folder: str, target: str, given: Sequence[str], recipe: Recipe
) -> tuple[list[str], list[str]]:
    """Returns the values that a run takes over, and those that it leaves.

    A `recipe` that names its good classes, or that it has none, takes over nothing.
    """
    last = None
    with suppress(CroplineError, OSError):  # The run meets the same fault, and announces it.
        last = _not_given(Workspace(folder), target, given)
    earlier = last.overrides if last else []
    keys = _PASSING_KEYS if recipe.decision.good is None else ()
    kept = [override for override in earlier if loading.key_of(override) in keys]
    return kept, [override for override in earlier if override not in kept]


def overrides(workspace: Workspace, target: str, given: Sequence[str]) -> list[str]:
    """Returns the values that a review takes over, which are all."""
    if (last := _not_given(workspace, target, given)) is None:
        return []
    kept = last.overrides
    paths = [override for override in kept if loading.key_of(override) in _PATH_KEYS]
    if paths and last.working_directory != os.getcwd():
        raise InputError(
            f"The last run had --set {shlex.quote(paths[0])}, in {last.working_directory}. Review "
            "from there, or set that key again."
        )
    return kept
