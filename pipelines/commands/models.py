"""The commands that use a trained model."""

from typing import Annotated

import typer

from components import progress
from components.errors import InputError, count
from pipelines import terminal
from pipelines.commands.options import WORKSPACE, Json, WorkspaceFolder


def predict(
    paths: Annotated[list[str], typer.Argument(help="Image files, or folders of them.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="An exported model, in place of the one in service."),
    ] = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
) -> None:
    """Classify images with the model in service."""
    with terminal.opened() as screen:
        from components.pusher import serving
        from components.trainer.export.card import ModelCard
        from pipelines import prediction
        from pipelines.workspace import Workspace

        folder = (
            (serving.model_in_service(model) or model)
            if model
            else Workspace(workspace).model_in_service
        )
        if folder is None:
            raise InputError(
                f"The workspace {workspace} has no model in service. "
                "Train one with `cropline run`, "
                "or give --workspace or --model."
            )
        card = ModelCard.load(folder)
        images = prediction.image_files(paths)
        if card.cuts_boxes:
            screen.say(
                "This model learnt from box crops, so each image should show one object.", "yellow"
            )
        screen.send_noise_to(None)
        results = []
        with progress.track("Predicting", len(images)) as advance:
            for result in prediction.predict(folder, images):
                results.append(result)
                advance(len(results))
        if as_json:
            screen.write_json(results)
        else:
            shown = {name: f"{words} ({name})" for name, words in card.class_names.items()}
            rows = [
                (r["score"], shown.get(r["label"], r["label"]), r["path"])
                for r in results
                if "error" not in r
            ]
            width = max((len(label) for _, label, _ in rows), default=0)
            for score, label, path in rows:
                screen.write(f"{label:{width}}  {score:.3f}  {path}")
        if failed := [f"{r['path']} {r['error']}" for r in results if "error" in r]:
            raise InputError(
                "\n    ".join([f"{count(len(failed), 'file')} can't be read:", *failed])
            )
