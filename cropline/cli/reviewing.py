"""The command that checks labels and gives new ones."""

import shlex
from contextlib import suppress
from typing import Annotated

import typer

from components.core.errors import InputError, count
from cropline import recipes
from cropline.cli.options import WORKSPACE, Host, Json, Overrides, Target, Token, WorkspaceFolder
from cropline.cli.running import enter
from cropline.cli.terminal import open_in_browser, screen
from cropline.web.address import LOOPBACK, Address, bind

_USUAL_PORT = 8484  # So that a page which is still open finds the next server.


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
    host: Host = LOOPBACK,
    token: Token = None,
) -> None:
    """Check doubtful labels, or label new photos, on a local page."""
    from components.core.storage import files
    from components.example_gen.source import check_exists

    recipe = recipes.load(target, overrides)
    check_exists(recipe.data)
    if new and not files.is_folder(new):
        raise InputError(f"--new {new} is no folder.")
    place = enter(recipe, workspace, "review")
    from cropline.cli.wording import StagePrinter, short
    from cropline.review import preparing

    session = preparing.prepare(recipe, place, new, StagePrinter())
    if as_json:
        screen.write_json(session.as_json())
        return
    from cropline.review import server

    words = ["cropline", "run", target, *(f"--set={each}" for each in overrides or ())]
    next_command = shlex.join(words + ["--workspace", workspace] * (workspace != WORKSPACE))
    listener = bind(host, _USUAL_PORT if port is None else port, or_any=port is None)
    with listener, suppress(KeyboardInterrupt):
        address = Address.of(listener, token)
        listener.listen()
        what = count(len(session.questions), "new photo" if new else "doubtful label")
        table = short(session.decisions.table)
        screen.say()
        screen.say(f"{what} to look at. Each decision is saved in {table}.")
        screen.say("Open this page, and press Ctrl-C here when you are done:")
        screen.write(address.page)
        open_in_browser(address.page)
        server.serve(server.app_of(session, next_command, address.token), listener)
    screen.say(f"Next: {next_command}")
