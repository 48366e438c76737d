"""The command that checks labels and gives new ones."""

import shlex
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from components.core.errors import InputError, count
from cropline import recipes
from cropline.cli.options import (
    WORKSPACE,
    Host,
    Json,
    Overrides,
    Target,
    Token,
    WorkspaceFolder,
    set_options,
)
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
    """Check doubtful labels, or label new photos, on a local page.

    It takes over the --set values of the last `cropline run` of the same target, unless that had
    --no-push or --until. It can't start while a run holds the workspace.
    """
    from components.core.storage import files
    from components.example_gen.source import check_exists

    recipe = recipes.load(target, overrides)
    check_exists(recipe.data)
    if new and not files.is_folder(new):
        raise InputError(f"--new {new} is no folder.")
    place = enter(recipe, workspace, "review")
    from cropline import last_run
    from cropline.cli.wording import StagePrinter, short
    from cropline.review import preparing

    overrides = overrides or []
    if kept := last_run.overrides(place, recipes.file_of(target), overrides):
        screen.say(f"As in the last run: {shlex.join(set_options(kept))}")
        overrides = [*kept, *overrides]
    if (recipe := recipes.load(target, overrides)).retrain.min_new_examples:
        overrides = [*overrides, last_run.NO_WAITING]
        recipe = recipes.load(target, overrides)
    session = preparing.prepare(recipe, place, new, StagePrinter())
    screen.indent = ""  # A stage that found no labels hasn't ended its own lines.
    if as_json:
        screen.write_json(session.as_json())
        return
    from cropline.review import server
    from cropline.review.training import Training
    from pipelines.result import Observer

    elsewhere = ["--workspace", workspace] * (workspace != WORKSPACE)
    training = Training(["run", target, *set_options(overrides), *elsewhere], place)
    prepare_again = partial(preparing.prepare, recipe, place, new, Observer())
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
        server.serve(server.Review(session, training, prepare_again), listener, address.token)
    screen.say(f"Next: {training.command}")
