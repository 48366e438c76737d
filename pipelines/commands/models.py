"""The commands that use a trained model."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from components.core import progress
from components.core.errors import InputError, count
from pipelines import recipes, terminal
from pipelines.commands.options import WORKSPACE, Json, WorkspaceFolder

_MOST_FAILURES = 50


def predict(
    paths: Annotated[
        list[str],
        typer.Argument(help="Images, folders or annotations; or tables, TFRecords or JSON."),
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="An exported model, in place of the one in service."),
    ] = None,
    boxes: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The images' boxes: a file or a folder, in any layout."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="K", help="Show the K likeliest classes.")] = 1,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Read the files with this recipe's data keys."),
    ] = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Predict with the model in service."""
    with terminal.opened() as screen:
        from components.core.artifacts.card import ModelCard
        from pipelines import prediction
        from pipelines.prediction import printing
        from pipelines.workspace import model_folder

        if as_csv and as_json:
            raise InputError("Give --csv or --json, not both.")
        folder = model_folder(workspace, model)
        card = ModelCard.load(folder)
        request = prediction.Request(paths, boxes, recipes.load(recipe) if recipe else None)
        reader = prediction.reader_for(card, request)
        screen.redirect_library_output(None)
        failed = []

        def results() -> Iterator[dict[str, Any]]:
            with progress.track("Predicting", reader.size) as advance:
                for result, done in prediction.predict(folder, reader, top):
                    if "error" in result:
                        failed.append(f"{printing.place_of(result)} {result['error']}")
                    yield result
                    advance(done)

        if as_json:
            printing.as_json(screen, results())
        else:
            (printing.as_csv if as_csv else printing.as_table)(screen, results(), card, top)
        if failed:
            what = count(len(failed), "file" if card.kind == "images" else "record")
            raise InputError("\n    ".join([f"{what} can't be read:", *failed[:_MOST_FAILURES]]))
