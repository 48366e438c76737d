"""Runs the pipeline on this machine, under TFX's BeamDagRunner."""

from datetime import datetime

from components.core import stages
from components.core.progress import log
from components.core.recipe import Recipe
from components.core.recipe.credentials import refuse_secrets
from pipelines import tfx_internals
from pipelines.history import History
from pipelines.launcher import Launcher
from pipelines.lock import locked
from pipelines.result import Observer, RunResult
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
) -> RunResult:
    wanted = stages.up_to(until)
    result = RunResult(workspace, f"{datetime.now():%Y%m%d-%H%M%S.%f}")
    failures: list[BaseException] = []

    def launch(stage: str) -> None:
        try:
            if stage in wanted and not failures:
                launcher.launch(stage)
        except BaseException as error:  # Kept from Beam, which would rewrite its type and message.
            failures.append(error)

    refuse_secrets(recipe.model_dump(mode="json"))  # A program may have made it without a file.
    workspace.prepare(recipe)
    with locked(workspace, "run"):
        interrupted = History(workspace).interrupted() if resume else None
        if resume and not interrupted:
            log.info("No training was interrupted, so this is an ordinary run.")
        data = interrupted.fact("example_gen", "examples", "fingerprint") if interrupted else ""
        options = {"fresh": fresh, "accept": accept, "fingerprint": data}
        launcher = Launcher(
            recipe, result, observer or Observer(), **options, ignores_limits=ignores_limits
        )
        tfx_internals.run_on_beam(launcher.pipeline, launch)
    if failures:
        raise failures[0]
    return result
