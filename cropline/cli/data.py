"""The commands that look at data. Neither imports TensorFlow."""

import os
import shlex
from typing import Annotated

import typer

from components.core.errors import InputError
from cropline import recipes
from cropline.cli.options import WORKSPACE, Json, Overrides, Target, WorkspaceFolder
from cropline.cli.running import as_in_the_last_run
from cropline.cli.terminal import screen


def inspect(
    target: Target,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
) -> None:
    """Say what a run would ingest, and what is wrong with it.

    It trains nothing, and writes nothing but the unpacked copy of an archive.
    """
    overrides, _ = as_in_the_last_run(target, overrides, workspace)
    recipe = recipes.load(target, overrides)
    from cropline import inspection
    from cropline.cli import wording
    from pipelines.workspace import Workspace

    result = inspection.inspect(recipe, Workspace(workspace))
    if as_json:
        screen.write_json(result.as_json())
        return
    audit = result.audit
    parts = [[wording.headline(audit), audit.origin, result.files_line], wording.class_table(audit)]
    parts += [*wording.tag_tables(audit), [result.one_class_line], audit.notes]
    parts += [finding.lines(10) for finding in audit.findings]
    if audit.reasons_to_stop:
        is_doubted = any(finding.choices for finding in audit.findings)
        cause = "The reading is in doubt." if is_doubted else audit.obstacle
        parts.append([f"A run would stop. {cause or 'The data is past a limit.'}"])
    elif audit.findings:
        parts.append(["None of this stops a run."])
    else:
        parts.append(["The audit found nothing wrong."])
    screen.write([line for part in parts if any(part) for line in ("", *part)][1:])


def init(
    data: Annotated[str, typer.Argument(help="A data folder, archive or table.")],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The recipe to write.")
    ] = "recipe.yaml",
    overrides: Overrides = None,
    workspace: WorkspaceFolder = WORKSPACE,
    as_json: Json = False,
) -> None:
    """Write a commented recipe that fits the data."""
    from components.core.storage import files
    from cropline import first_recipe, inspection, output_files
    from cropline.cli import wording
    from pipelines.workspace import Workspace

    if output_files.exists(output):
        raise InputError(f"{output} exists already. Name another file with -o.")
    if not output.lower().endswith((".yaml", ".yml")):
        raise InputError(f"A recipe's name ends in .yaml, unlike {output}.")
    overrides, _ = as_in_the_last_run(data, overrides, workspace)
    recipe, settled = first_recipe.with_doubts_settled(data, overrides)
    result = inspection.inspect(recipe, Workspace(workspace))
    # The outputs of feature records are what the new recipe is to name.
    if result.audit.obstacle and (recipe.outputs or not result.audit.features):
        raise InputError(*result.audit.reasons_to_stop)
    path = recipe.data.path
    if not files.is_url(path) and not os.path.isabs(data):
        path = os.path.relpath(path, os.path.dirname(files.absolute(output)))
    files.write(output, first_recipe.compose(result, recipe, path, settled).encode())
    screen.say(wording.headline(result.audit, with_splits=False))
    if result.good_class:
        screen.say(result.one_class_line)
    for doubt in settled:
        screen.say(f"{doubt.message} The recipe takes the likelier reading: check it there.")
    for finding in result.audit.findings:
        screen.say(finding.lines()[0])
    screen.say(f"Wrote {output}. Next: cropline run {shlex.quote(output)}")
    if as_json:
        screen.write_json({"recipe": files.absolute(output)})
