"""The functions that `import cropline` gives."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from components.core.errors import CroplineError as CroplineError
from components.core.errors import InputError
from components.core.recipe import Recipe
from components.core.storage import files
from cropline import exporting, recipes
from cropline.prediction.loaded import Model
from pipelines.workspace import DEFAULT, Workspace

if TYPE_CHECKING:
    from cropline.evaluating import EvaluationResult
    from cropline.unlabelled import DriftResult
    from pipelines.result import RunResult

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
) -> "RunResult":
    """Runs the pipeline. A refused model raises nothing: see the result's `blessed`.

    The process's working directory is the workspace while the run lasts.
    """
    from pipelines import local

    return local.run(
        recipe, Workspace(workspace), until=until, fresh=fresh, resume=resume, accept=accept
    )


def load(
    workspace_or_model: Path = DEFAULT, *, version: int | None = None, recipe: Recipe | None = None
) -> Model:
    """Loads a workspace's model in service or its `version`, or an exported model.

    The model stays the same when a later run pushes another. `recipe` is as for `--recipe`.
    """
    path = os.path.expanduser(workspace_or_model)
    if (workspace := Workspace(path)).exists or workspace.model_in_service:
        model = Model(workspace.model(version), recipe)
    elif version is not None:
        raise InputError(f"{path} is no workspace, so it has no version {version}.")
    elif not (files.info(path) or files.is_folder(path)):
        raise InputError(f"There is no workspace or model at {path}.")
    else:
        model = Model(files.absolute(workspace.model(exported=path)), recipe)
    model.served.warm_up()
    return model


def predict(
    paths: Any,
    workspace: Path = DEFAULT,
    *,
    model: Path | None = None,
    boxes: Any = None,
    top: int = 1,
    recipe: Recipe | None = None,
) -> list[dict[str, Any]]:
    """Predicts with the model that is in service now. It takes what `Model.predict` does."""
    folder = Workspace(workspace).model(exported=os.fspath(model) if model else None)
    return Model(folder, recipe).predict(paths, top=top, boxes=boxes)


def evaluate(
    target: Path | Recipe,
    workspace: Path = DEFAULT,
    *,
    model: Path | Model | None = None,
    version: int | None = None,
    report: Path | None = None,
    no_labels: bool = False,
    boxes: Path | None = None,
) -> "EvaluationResult | DriftResult":
    """Scores a model, or looks for drift in photos without labels, as `cropline evaluate` does.

    The result has `report`, `seen` and `as_json()`, and `metrics` or, without labels, `drifted`.
    """
    from cropline import evaluating

    place, path = Workspace(workspace), model.path if isinstance(model, Model) else model
    return evaluating.evaluate(
        target if isinstance(target, Recipe) else load_recipe(target),
        place,
        place.model(version, os.fspath(path) if path else None),
        os.fspath(report) if report else None,
        no_labels,
        os.fspath(boxes) if boxes else None,
    )


def export(
    output: Path,
    workspace: Path = DEFAULT,
    *,
    format: str | None = None,
    version: int | None = None,
    quantize: bool = False,
) -> dict[str, Any]:
    """Writes the model in service, and returns what `cropline export --json` prints."""
    wanted = exporting.ExportRequest.of(format, os.fspath(output), quantize)
    return exporting.export(Workspace.existing(workspace), wanted, version)
