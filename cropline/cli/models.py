"""The commands that use a trained model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.core import progress
from components.core.errors import InputError, count
from cropline import recipes
from cropline.cli.options import WORKSPACE, Json, Overrides, Target, Version, WorkspaceFolder
from cropline.cli.terminal import screen

if TYPE_CHECKING:
    from cropline.prediction.explaining import Explainer

_MOST_FAILURES = 50

Model = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="An exported SavedModel or ONNX file, to use instead."),
]


def _explainer(model: str, folder: str, workspace: str) -> "Explainer":
    from components.core.registry import damage
    from cropline.prediction.explaining import Explainer
    from pipelines.runs import training_pictures
    from pipelines.workspace import Workspace

    damage.check(model)
    return Explainer(model, folder, training_pictures(Workspace(workspace), model))


def predict(
    paths: Annotated[
        list[str],
        typer.Argument(help="Images, folders or annotations; or tables, TFRecords or JSON."),
    ],
    version: Version = None,
    model: Model = None,
    boxes: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The images' boxes: a file or a folder, in any layout."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="K", help="Show the K likeliest classes.")] = 1,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Take the data keys and resources from this recipe."),
    ] = None,
    maps_json: Annotated[
        bool, typer.Option("--map", help="Pass JSON records through data.map, as other files are.")
    ] = False,
    explain: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write heat maps and the nearest training images here."),
    ] = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Predict with the model in service.

    A model that was trained on boxes looks for them in the folder, beside each image, and under
    Annotations/ or labels/.
    """
    from components.core.artifacts.card import ModelCard
    from cropline import prediction
    from cropline.prediction import printing
    from pipelines.workspace import Workspace

    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    folder = Workspace(workspace).model(version, model)
    card = ModelCard.load(folder)
    settings = recipes.load(recipe) if recipe else None
    request = prediction.Request(paths, boxes, settings, folder, maps_json)
    reader = prediction.reader_for(card, request)
    explainer = _explainer(folder, explain, workspace) if explain else None
    screen.redirect_library_output(None)
    from components.core.inference import loading

    loaded = loading.load(folder, settings.resources if settings else None)
    answers = prediction.predict(loaded, reader.inputs(), top, explainer.add if explainer else None)
    failed = []

    def results() -> Iterator[dict[str, Any]]:
        with progress.track("Predicting", reader.size) as advance:
            for result, done in answers:
                if "error" in result:
                    failed.append(f"{printing.place_of(result)} {result['error']}")
                yield result
                advance(done)

    if as_json:
        printing.as_json(screen, results())
    else:
        (printing.as_csv if as_csv else printing.as_table)(screen, results(), card, top)
    if explainer:
        screen.say(f"Reasons: {explainer.write_page()}")
    if failed:
        what = count(len(failed), "file" if card.kind == "images" else "record")
        listed = (f"    {line}" for line in failed[:_MOST_FAILURES])
        raise InputError(f"{what} can't be read:", *listed)


def evaluate(
    target: Target,
    version: Version = None,
    model: Model = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Where the report goes.")
    ] = None,
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Look for drift, whatever the folders are called.")
    ] = False,
    boxes: Annotated[
        str | None, typer.Option(metavar="PATH", help="The boxes of photos without labels.")
    ] = None,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data, or look for drift in photos without labels.

    All splits are scored together. Classes that the model doesn't know are left out, or count as
    defects if it has a good class. An exported model has no list of what it was trained on, so none
    of that is left out.
    """
    from cropline import evaluating
    from cropline.cli import drift_wording, wording
    from pipelines.workspace import Workspace

    place = Workspace(workspace)
    folder, recipe = place.model(version, model), recipes.load(target, overrides)
    screen.redirect_library_output(None)
    result = evaluating.evaluate(recipe, place, folder, output, no_labels, boxes)
    if as_json:
        screen.write_json(result.as_json())
        return
    if isinstance(result, evaluating.EvaluationResult):
        lines = wording.figures(result.evaluation)
    else:
        lines = drift_wording.lines(result)
    screen.write([*lines, f"Report:   {wording.short(result.report)}"])
