"""The commands that run the pipeline."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.core import stages
from components.core.errors import InputError
from cropline import recipes
from cropline.cli.options import (
    WORKSPACE,
    Accept,
    Fresh,
    Json,
    Overrides,
    Target,
    WorkspaceFolder,
    set_options,
)
from cropline.cli.terminal import screen

if TYPE_CHECKING:
    from components.core.recipe import Recipe
    from pipelines.result import RunResult
    from pipelines.workspace import Workspace


def enter(recipe: "Recipe", folder: str, command: str) -> "Workspace":
    from pipelines.workspace import Workspace

    workspace = Workspace(folder)
    workspace.prepare(recipe)
    screen.redirect_library_output(workspace.new_log(command))
    return workspace


def as_in_the_last_run(
    target: str, overrides: list[str] | None, folder: str
) -> tuple[list[str], list[str]]:
    """Adds the last run's way of passing parts to the overrides. Also returns its other values."""
    given = overrides or []
    recipe = recipes.load(target, given)
    from cropline import last_run

    kept, left = last_run.for_a_run(folder, recipes.file_of(target), given, recipe)
    if kept:
        screen.say(f"As in the last run: {shlex.join(set_options(kept))}")
    return [*kept, *given], left


def run_pipeline(
    recipe: "Recipe", folder: str, until: str = "pusher", resume: bool = False, **options: Any
) -> "RunResult":
    from components.example_gen.source import check_exists

    # What can be told at once is told before a workspace is made.
    webhook_env = recipe.notify.webhook_env if "evaluator" in stages.up_to(until) else None
    try:
        if not resume:
            check_exists(recipe.data)
        workspace = enter(recipe, folder, "run")
    except Exception as error:  # From here on, the run announces its own end.
        if webhook_env:
            from pipelines.announcing import news, webhook

            webhook.send(webhook_env, news.of_error(error))
        raise
    from cropline.cli.wording import StagePrinter
    from pipelines import local

    options |= {"until": until, "resume": resume, "observer": StagePrinter()}
    return local.run(recipe, workspace, owns_process=True, **options)


def _conclude(result: "RunResult", as_json: bool) -> None:
    from cropline.cli.wording import verdict

    screen.is_quiet &= not result.exit_status
    screen.say(["", *verdict(result)])
    if as_json:
        screen.write_json(result.as_json())
    if result.exit_status:
        raise SystemExit(result.exit_status)


def run(
    target: Target,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    until: Annotated[
        str,
        typer.Option(metavar="STAGE", help=f"The last stage to run: {', '.join(stages.STAGES)}."),
    ] = "pusher",
    fresh: Fresh = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish an interrupted training on its own data.")
    ] = False,
    accept: Accept = "",
    no_push: Annotated[
        bool, typer.Option("--no-push", help="Judge the model, and don't publish it.")
    ] = False,
    quiet: Annotated[
        bool, typer.Option("--quiet", help="Say only why a run failed or was refused, for cron.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run the pipeline on this machine.

    Only the stages whose data or settings have changed do any work. It exits with 3 if the gate
    refuses the model.

    Unless you set decision.good, it takes over the last run's --set values of that key,
    decision.max_false_alarms and decision.min_caught, as `inspect`, `init` and `tune` do. It names
    any other that you have left out.
    """
    from cropline import last_run

    screen.is_quiet = quiet
    if fresh and resume:
        raise InputError("Give --fresh or --resume, not both.")
    until = "evaluator" if no_push and until == "pusher" else until
    overrides, left = as_in_the_last_run(target, overrides, workspace)
    recipe, file = recipes.load(target, overrides), recipes.file_of(target)
    if left:
        screen.say(f"Unlike the last run, this one lacks {shlex.join(set_options(left))}", "yellow")
    result = run_pipeline(recipe, workspace, until, resume, fresh=fresh, accept=accept)
    if until == "pusher":  # A run that can't publish may be only an experiment.
        last_run.remember(result.workspace, file, overrides)
    _conclude(result, as_json)


def demo(
    overrides: Overrides = None, workspace: WorkspaceFolder = WORKSPACE, as_json: Json = False
) -> None:
    """Make a small data set of digits, and run the pipeline on it."""
    from cropline.cli.wording import short
    from cropline.demo import lay_out
    from pipelines.workspace import Workspace

    place = Workspace(workspace)
    place.prepare()
    recipe = lay_out(place.path("demo"))
    screen.say(f"The demo's handwritten digits and its recipe are in {short(place.path('demo'))}.")
    _conclude(run_pipeline(recipes.load(recipe, overrides), workspace), as_json)
