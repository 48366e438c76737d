"""Runs the pipeline on this machine, under TFX's BeamDagRunner."""

from contextlib import ExitStack, nullcontext
from datetime import datetime
from typing import Any

from components.core import stages
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.recipe.credentials import refuse_secrets
from components.example_gen.source import listed_already
from pipelines import announcing, light_import
from pipelines.history import History
from pipelines.lock import locked
from pipelines.result import Observer, RunResult
from pipelines.unchanged import Shortcut
from pipelines.workspace import Workspace


def run(
    recipe: Recipe,
    workspace: Workspace,
    *,
    until: str = "pusher",
    fresh: bool = False,
    resume: bool = False,
    accept: str = "",
    observer: Observer | None = None,
    ignores_limits: bool = False,
    owns_process: bool = False,
) -> RunResult:
    """`owns_process` says that no other program will use TFX here, so less of it is imported."""
    wanted, observer = stages.up_to(until), observer or Observer()
    result = RunResult(workspace, f"{datetime.now():%Y%m%d-%H%M%S.%f}")
    refuse_secrets(recipe.model_dump(mode="json"))  # A program may have made it without a file.
    # A run that ends before the gate only prepares examples, as for `review`.
    announced = announcing.announced(recipe, result) if "evaluator" in wanted else nullcontext()
    with announced, ExitStack() as holding:
        workspace.prepare(recipe)
        holding.enter_context(locked(workspace, "run"))
        options: dict[str, Any] = {"ignores_limits": ignores_limits}
        is_ordinary = not (fresh or resume or accept)
        shortcut = Shortcut(recipe, result, until=until, **options) if is_ordinary else None
        try:
            if not (shortcut and shortcut.take(observer)):
                if owns_process:
                    light_import.import_tfx(recipe.beam)
                options |= {"fresh": fresh, "accept": accept}
                options["fingerprint"] = _interrupted_data(workspace) if resume else ""
                in_pipeline = _launch(wanted, recipe, result, observer, options)
                if shortcut:
                    shortcut.leave_note(in_pipeline)
        finally:
            listed_already.set(None)
    return result


def _interrupted_data(workspace: Workspace) -> str:
    """Returns the fingerprint of the data of the training that `--resume` finishes."""
    if interrupted := History(workspace).interrupted():
        return str(interrupted.fact("example_gen", "examples", "fingerprint"))
    log.info("No training was interrupted, so this is an ordinary run.")
    return ""


def _launch(
    wanted: tuple[str, ...],
    recipe: Recipe,
    result: RunResult,
    observer: Observer,
    options: dict[str, Any],
) -> list[str]:
    """Runs the wanted stages, and returns all that the pipeline has."""
    from pipelines import tfx_internals
    from pipelines.launcher import Launcher

    launcher, failures = Launcher(recipe, result, observer, **options), list[BaseException]()

    def launch(stage: str) -> None:
        try:
            if stage in wanted and not failures:
                launcher.launch(stage)
        except BaseException as error:  # Kept from Beam, which would rewrite its type and message.
            failures.append(error)

    tfx_internals.run_on_beam(launcher.pipeline, launch)
    if failures:
        raise failures[0]
    return launcher.stages
