"""Ends a run in which nothing has changed, without importing TFX or TensorFlow.

A finished run leaves a note in ML Metadata, with a digest of all that its stages' cache keys were
made from. If the next run finds the same digest, the same source and every artifact whole, TFX
would take each stage from its cache. So the run is recorded as such. Any doubt leaves it to TFX.

Whatever a driver's `state` reads must be in that digest.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import components
from components.core import digests
from components.core.artifacts.manifest import Manifest
from components.core.models import gpu_setup
from components.core.recipe import Recipe
from components.core.registry import serving
from components.core.stage import sealing
from components.core.storage import files
from components.example_gen import assignments, source
from components.trainer import identity
from pipelines.history import History, Run
from pipelines.result import Observer, RunResult


class _Note(BaseModel):
    digest: str
    stages: list[str]  # All that the run had a use for, also beyond `--until`.


def _digest_of_own_code() -> str:
    """Returns a digest of the pipeline's source, which any upgrade changes."""
    packages = Path(components.__file__).parent, Path(__file__).parent
    paths = (path for package in packages for path in sorted(package.rglob("*.py")))
    return digests.of_bytes(b"".join(path.read_bytes() for path in paths))


_OWN_CODE = _digest_of_own_code()  # Now, since an upgrade may come while a run goes on.


class Shortcut:
    """Is made before a run starts, by the holder of the workspace's lock.

    `options` are those of the run's options that aren't in the recipe.
    """

    def __init__(self, recipe: Recipe, result: RunResult, **options: Any) -> None:
        self._recipe, self._result, self._options = recipe, result, options
        self._workspace, self._history = result.workspace, History(result.workspace)
        self._users_code = self._digest_of_users_code()

    def take(self, observer: Observer) -> bool:
        """Fills the result if nothing has changed since the newest run, and says whether it did."""
        # The full run meets the same fault in the stage that it belongs to, and reports it.
        found = None
        with suppress(Exception):
            found = self._same_run()
        if found is None:
            return False
        run, note = found
        for stage, step in self._history.repeat(run, self._result.id).steps.items():
            observer.started(stage, note.stages)
            self._result.add(stage, step)
            observer.finished(stage, self._result)
        self._history.leave_note(self._result.id, note.model_dump_json())
        return True

    def leave_note(self, stages: list[str]) -> None:
        """Lets the next run compare itself with this one, which has just finished."""
        # If the code was edited meanwhile, nothing says which version each stage saw.
        is_settled = self._users_code and self._users_code == self._digest_of_users_code()
        if is_settled and not self._result.waiting:
            note = _Note(digest=self._digest(), stages=stages)
            self._history.leave_note(self._result.id, note.model_dump_json())

    def _same_run(self) -> tuple[Run, _Note] | None:
        if (noted := self._history.newest_note()) is None:
            return None
        name, note = noted[0], _Note.model_validate_json(noted[1])
        if note.digest != self._digest():
            return None
        run = self._history.run(name)
        return (run, note) if self._has_same_source(run) and self._is_whole(run) else None

    def _digest_of_users_code(self) -> str | None:
        """Returns None if it can't be read, which the stage that needs it will say."""
        with suppress(Exception), self._workspace.entered():
            return identity.of_code(self._recipe.training, self._recipe.code_folder)
        return None

    def _digest(self) -> str:
        recipe, folder = self._recipe, self._workspace.serving
        baseline = serving.baseline(folder)
        return digests.of_values(
            _OWN_CODE,
            self._users_code,
            self._options,
            repr(recipe),
            recipe.model_dump(mode="json", exclude_unset=True),
            recipe.code_folder,
            self._workspace.mark.model_dump(),
            [(v.number, v.mark, v.card.data, dict(v.release)) for v in serving.history(folder)],
            baseline and baseline.number,
            bool(serving.held(folder)),
        )

    def _has_same_source(self, run: Run) -> bool:
        recipe, workspace = self._recipe, self._workspace
        overview = Manifest.overview_of(run.steps["example_gen"].outputs["examples"])
        has_splits = files.info(assignments.location(workspace.folder, recipe.data.split_version))
        if not has_splits or run.fact("example_gen", "examples", "provisional"):
            return False
        if overview.format == "tfds":  # Listing it may start TensorFlow.
            gpu_setup.configure(recipe.resources)
        with workspace.entered():
            listed = source.open_source(recipe.data, recipe.code_folder, workspace.folder)
        source.listed_already.set(listed)
        is_same = listed.fingerprint() == run.fact("example_gen", "examples", "fingerprint")
        return is_same and all(doubt in overview.doubts for doubt in listed.doubts)

    def _is_whole(self, run: Run) -> bool:
        steps = run.steps.values()
        if not all(step.is_done and step.is_live for step in steps):
            return False
        pushed = run.fact("pusher", "pushed_model", "pushed_destination")
        if pushed and not serving.id_of(self._workspace.path(pushed)):
            return False
        return all(sealing.is_intact(folder) for step in steps for folder in step.outputs.values())
