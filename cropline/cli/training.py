"""The commands that use the Trainer outside a pipeline."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.core.errors import InputError
from cropline import recipes
from cropline.cli.options import WORKSPACE, Fresh, Json, Overrides, Target, WorkspaceFolder
from cropline.cli.running import enter, run_pipeline
from cropline.cli.terminal import screen

if TYPE_CHECKING:
    from components.core.recipe import Recipe
    from components.trainer.training import Job
    from pipelines.workspace import Workspace


def _job(recipe: "Recipe", workspace: "Workspace", fresh: bool = False) -> "Job[Any]":
    from components.core.artifacts.transformed import Transformed
    from components.trainer.jobs import open_job
    from pipelines.history import transformed_examples

    examples = transformed_examples(workspace)
    recipe = workspace.pinned(recipe, Transformed.load(examples).kind)
    job = open_job(examples, recipe.training, recipe.running(fresh), workspace.folder)
    data, wanted = job.data, recipe.cutting
    mode = "boxes" if data.cuts_boxes else "whole"
    is_as_wanted = data.short_side == wanted.short_side_at(data.aspect) and wanted.mode in (
        "auto",
        mode,
    )
    if data.kind == "images" and not is_as_wanted:
        raise InputError(
            "The workspace's examples were cut for another image.size or crop. Run `cropline run "
            "--until transform` with these settings first."
        )
    return job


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
    """Measure images a second: input alone, model alone, and both.

    It first runs the stages up to Transform.
    """
    recipe = recipes.load(target, overrides)
    result = run_pipeline(recipe, workspace, until="transform")
    from components.trainer import speed

    timing = speed.measure(_job(recipe, result.workspace), steps, repeat, trace)
    if as_json:
        screen.write_json(timing)
        return
    titles = {
        "input": "Input alone",
        "model": "Model on synthetic data",
        "both": "Both together",
    }
    screen.say()
    for name, rate in timing["images_per_second"].items():
        screen.write(f"{titles[name]:24}{rate:9,.0f} images/s")
    screen.write(
        f"The {timing['limit']} is the limit, on {timing['device']} "
        f"with batches of {timing['batch_size']}."
    )
    if recipe.training.has_fixed_features:
        screen.write(
            "A run with these settings does this once for each image, and keeps the embeddings."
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
    recipe = recipes.load(target, overrides)
    job = _job(recipe, enter(recipe, workspace, "train"), fresh)
    if job.data.kind == "images" and job.settings.uses_embeddings:
        screen.say("A frozen backbone's head needs no workers. `cropline run` trains it.")
        return
    job.train()
    screen.say("Trained. `cropline run` with the same settings now exports, judges and pushes it.")
