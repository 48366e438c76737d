"""The command that checks whether a run can work here."""

from typing import Annotated

import typer

from components.core.errors import CroplineError, InputError, some
from cropline.cli.options import WORKSPACE, Json, Overrides, WorkspaceFolder
from cropline.cli.terminal import screen


def doctor(
    target: Annotated[
        str | None,
        typer.Argument(help="A recipe file, a data folder or recipe:NAME, to check what it needs."),
    ] = None,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
) -> None:
    """Check the install, GPUs, hub, storage, database and cluster.

    It says how to mend each part that fails, and then exits with 1. It contacts only the backbone's
    hub, and what the recipe or the workspace names.
    """
    from cropline.doctor import examine

    if overrides and target is None:
        raise InputError("--set changes a recipe, so give one, or a data folder.")
    screen.redirect_library_output(None)
    screen.say("Loading TensorFlow...", "dim")
    screen.is_quiet = True  # The findings repeat what the libraries would warn of.
    checks = []
    for part, finding in examine(target, overrides or (), workspace):
        checks.append({"part": part, "state": finding.state, "message": finding.message})
        if not as_json:
            first, *rest = finding.lines
            screen.write(f"{part:10}{finding.state:9}{first}")
            for line in rest:
                screen.write(" " * 19 + line)
    failed = [check["part"] for check in checks if check["state"] == "failed"]
    if as_json:
        screen.write_json({"ok": not failed, "checks": checks})
    if failed:
        raise CroplineError(f"To mend: {some(failed, len(failed))}.")
