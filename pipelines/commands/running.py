"""The commands that run the pipeline, or a part of it."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.errors import InputError
from pipelines import stages, terminal
from pipelines.commands.options import (
    WORKSPACE,
    Accept,
    Fresh,
    Json,
    Overrides,
    Target,
    WorkspaceFolder,
    recipe_of,
)

if TYPE_CHECKING:
    from components.recipe import Recipe
    from components.trainer.training import Job
    from pipelines.result import RunResult
    from pipelines.workspace import Workspace


def _enter(screen: terminal.Terminal, recipe: "Recipe", folder: str, command: str) -> "Workspace":
    from pipelines.workspace import Workspace

    workspace = Workspace(folder)
    workspace.prepare(recipe)
    screen.send_noise_to(workspace.new_log(command))
    screen.say("Loading TensorFlow...", "dim")
    return workspace


def _pipeline(
    screen: terminal.Terminal,
    recipe: "Recipe",
    folder: str,
    until: str = "pusher",
    resume: bool = False,
    **options: Any,
) -> "RunResult":
    from components.example_gen.source import check_exists

    # What can be told at once is told before TensorFlow's long import.
    stages.up_to(until)
    if not resume:
        check_exists(recipe.data)
    workspace = _enter(screen, recipe, folder, "run")
    from pipelines import local
    from pipelines.commands.wording import StagePrinter

    return local.run(
        recipe, workspace, until=until, resume=resume, observer=StagePrinter(screen), **options
    )


def _conclude(screen: terminal.Terminal, result: "RunResult", as_json: bool) -> None:
    from pipelines.commands.wording import verdict

    screen.is_quiet &= not result.exit_status
    screen.say("\n".join(["", *verdict(result)]))
    if as_json:
        screen.write_json(result.as_json())
    if result.exit_status:
        raise SystemExit(result.exit_status)


def _job(recipe: "Recipe", workspace: "Workspace", fresh: bool = False) -> "Job[Any]":
    from components.trainer.jobs import open_job
    from pipelines.history import transformed_examples

    job = open_job(
        transformed_examples(workspace),
        recipe.training,
        recipe.running(fresh),
        workspace.folder,
    )
    data, wanted = job.data, recipe.cutting
    mode = "boxes" if data.cuts_boxes else "whole"
    is_as_wanted = data.short_side == wanted.short_side and wanted.mode in ("auto", mode)
    if data.kind == "images" and not is_as_wanted:
        raise InputError(
            "The workspace's examples were cut for another image.size or crop. Run `cropline run "
            "--until transform` with these settings first."
        )
    return job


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
    quiet: Annotated[
        bool, typer.Option("--quiet", help="Say only why a run failed or was refused, for cron.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run the pipeline on this machine."""
    with terminal.opened() as screen:
        screen.is_quiet = quiet
        if fresh and resume:
            raise InputError("Give --fresh or --resume, not both.")
        recipe = recipe_of(target, overrides)
        result = _pipeline(screen, recipe, workspace, until, resume, fresh=fresh, accept=accept)
        _conclude(screen, result, as_json)


def demo(
    overrides: Overrides = None, workspace: WorkspaceFolder = WORKSPACE, as_json: Json = False
) -> None:
    """Make a small data set of digits, and run the pipeline on it."""
    with terminal.opened() as screen:
        from pipelines.commands.wording import short
        from pipelines.demo import lay_out
        from pipelines.workspace import Workspace

        place = Workspace(workspace)
        place.prepare()
        recipe = lay_out(place.path("demo"))
        screen.say(
            f"The demo's handwritten digits and its recipe are in {short(place.path('demo'))}."
        )
        _conclude(screen, _pipeline(screen, recipe_of(recipe, overrides), workspace), as_json)


def bench(
    target: Target,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Batches in one timing.")] = 20,
    repeat: Annotated[
        int, typer.Option(min=1, metavar="N", help="Timings, of which the median is shown.")
    ] = 3,
    trace: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write a profiler trace for TensorBoard.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure images a second: input alone, model alone, and both."""
    with terminal.opened() as screen:
        recipe = recipe_of(target, overrides)
        result = _pipeline(screen, recipe, workspace, until="transform")
        from components.trainer import speed

        found = speed.measure(_job(recipe, result.workspace), steps, repeat, trace)
        if as_json:
            screen.write_json(found)
            return
        titles = {
            "input": "Input alone",
            "model": "Model on synthetic data",
            "both": "Both together",
        }
        screen.say()
        for name, rate in found["images_per_second"].items():
            screen.write(f"{titles[name]:24}{rate:9,.0f} images/s")
        screen.write(
            f"The {found['limit']} is the limit, on {found['device']} "
            f"with batches of {found['batch_size']}."
        )
        if recipe.training.has_fixed_features:
            screen.write(
                "A run with these settings does this for one epoch only, and keeps the features."
            )
        if trace:
            screen.write(f"Trace: {trace}")


def train(
    target: Target,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    fresh: Fresh = False,
) -> None:
    """Train as one of the workers in TF_CONFIG.

    It trains on the examples of the workspace's newest run. So run `cropline run --until
    transform` before, and `cropline run` after, which exports, judges and pushes the model.
    """
    with terminal.opened() as screen:
        recipe = recipe_of(target, overrides)
        _job(recipe, _enter(screen, recipe, workspace, "train"), fresh).train()
        screen.say(
            "Trained. `cropline run` with the same settings now exports, judges and pushes it."
        )
