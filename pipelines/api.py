"""cropline from Python, as in a notebook.

Bad settings or data raise `InputError`, and other known failures `CroplineError`. Messages go to
the logger `cropline`.
"""

import os
from collections.abc import Iterable
from typing import Any

from components.core.artifacts.card import ModelCard
from components.core.errors import CroplineError, InputError
from components.core.recipe import Recipe
from pipelines import prediction, recipes
from pipelines.result import RunResult
from pipelines.workspace import DEFAULT, Workspace, model_folder

__all__ = ["CroplineError", "InputError", "Recipe", "RunResult", "load_recipe", "predict", "run"]

Path = str | os.PathLike[str]


def load_recipe(target: Path, overrides: Iterable[str] = ()) -> Recipe:
    """Loads a data folder, recipe file or `recipe:NAME`. Overrides are as for `--set`."""
    return recipes.load(os.fspath(target), overrides)


def run(
    recipe: Recipe,
    workspace: Path = DEFAULT,
    *,
    until: str = "pusher",
    fresh: bool = False,
    resume: bool = False,
    accept: str = "",
) -> RunResult:
    """Runs the pipeline. A refused model raises nothing: see the result's `blessed`."""
    from pipelines import local

    return local.run(
        recipe, Workspace(workspace), until=until, fresh=fresh, resume=resume, accept=accept
    )


def predict(
    paths: Path | Iterable[Path],
    workspace: Path = DEFAULT,
    *,
    model: Path | None = None,
    boxes: Path | None = None,
    top: int = 1,
    recipe: Recipe | None = None,
) -> list[dict[str, Any]]:
    """Predicts with the model in service, and returns what `cropline predict --json` prints."""
    folder = model_folder(workspace, os.fspath(model) if model else None)
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    annotations = os.fspath(boxes) if boxes else None
    request = prediction.Request([os.fspath(path) for path in listed], annotations, recipe)
    reader = prediction.reader_for(ModelCard.load(folder), request)
    from components.core.inference.served import ServedModel

    return [result for result, _ in prediction.predict(ServedModel(folder), reader, top)]
