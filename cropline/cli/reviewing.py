"""The command that checks labels and gives new ones."""

import shlex
from contextlib import suppress
from typing import Annotated

import typer

from components.core.errors import InputError, count
from cropline import recipes
from cropline.cli import terminal
from cropline.cli.options import WORKSPACE, Json, Overrides, Target, WorkspaceFolder
from cropline.cli.running import enter


def review(
    target: Target,
    new: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Label the photos in this folder.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="By default 8484, or a free one."),
    ] = None,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 in a container. There is no password.")
    ] = "127.0.0.1",
) -> None:
    """Check doubtful labels, or label new photos, on a local page."""
    with terminal.opened() as screen:
        from components.core.storage import files
        from components.example_gen.source import check_exists

        recipe = recipes.load(target, overrides)
        check_exists(recipe.data)
        if new and not files.is_folder(new):
            raise InputError(f"--new {new} is no folder.")
        place = enter(screen, recipe, workspace, "review")
        from cropline.cli.wording import StagePrinter, short
        from cropline.review import preparing

        session = preparing.prepare(recipe, place, new, StagePrinter(screen))
        if as_json:
            screen.write_json(session.as_json())
            return
        from cropline.review import server

        words = ["cropline", "run", target, *(f"--set={each}" for each in overrides or ())]
        next_command = shlex.join(words + ["--workspace", workspace] * (workspace != WORKSPACE))
        with server.listening(port, host) as listener, suppress(KeyboardInterrupt):
            url = f"http://{server.HOST}:{listener.getsockname()[1]}/"
            what = count(len(session.questions), "new photo" if new else "doubtful label")
            screen.say()
            screen.say(f"{what} to look at. Each decision is saved in {short(session.table)}.")
            if host != server.HOST:
                screen.say("Anyone who reaches this port can change the labels.", "yellow")
            screen.say("Open this page, and press Ctrl-C here when you are done:")
            screen.write(url)
            terminal.open_in_browser(url)
            server.serve(server.app_of(session, next_command), listener)
        screen.say(f"Next: {next_command}")
