"""The command that searches for better settings."""

import os
import shlex
import time
from typing import Annotated

import typer

from cropline import recipes
from cropline.cli.options import (
    TUNED,
    WORKSPACE,
    Json,
    Minutes,
    Overrides,
    Target,
    TunedRecipe,
    WorkspaceFolder,
    with_minutes,
)
from cropline.cli.running import as_in_the_last_run, enter
from cropline.cli.terminal import screen


def tune(
    target: Target,
    minutes: Minutes = None,
    output: TunedRecipe = TUNED,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget the earlier trials.")] = False,
    as_json: Json = False,
) -> None:
    """Search for better settings, and write them as a recipe.

    It publishes no model. After its time is up, or a kill, the same command goes on and repeats no
    finished trial.
    """
    started = time.monotonic()
    from components.core.recipe import loading
    from components.core.storage import files
    from components.example_gen.source import check_exists
    from cropline.tuning import recipe_file, tuner, wording
    from pipelines.lock import locked

    overrides, _ = as_in_the_last_run(target, overrides, workspace)
    timed = with_minutes(overrides, minutes)
    recipe, file = recipes.load(target, timed), recipes.file_of(target)
    check_exists(recipe.data)
    recipe_file.check(output)
    place = enter(recipe, workspace, "tune")
    with locked(place, "tune"):
        values = recipe_file.with_paths(loading.values_of(file, timed), recipe)
        result = tuner.tune(values, place, started, fresh)
    home = os.path.dirname(files.absolute(output))
    values = recipe_file.with_paths(loading.values_of(file, overrides), recipe, home)
    recipe_file.write(output, values, result)
    screen.say()
    (screen.say if as_json else screen.write)(wording.of_result(result))
    there = [] if workspace == WORKSPACE else ["--workspace", workspace]
    screen.say(f"Plot: {result['plot']}")
    screen.say(f"Train and push it with: {shlex.join(['cropline', 'run', output, *there])}")
    if as_json:
        screen.write_json({"recipe": files.absolute(output), **result})
