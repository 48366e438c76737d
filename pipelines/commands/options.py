"""The arguments that several commands take."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from pipelines import recipes

if TYPE_CHECKING:
    from components.recipe import Recipe

Target = Annotated[
    str, typer.Argument(help="A data folder, a recipe file, or recipe:NAME for a ready one.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a recipe key; the value is YAML. Repeatable."
    ),
]
WorkspaceFolder = Annotated[
    str,
    typer.Option(
        "--workspace", metavar="DIR", help="Where runs keep their examples, checkpoints and models."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Train from the start, ignoring checkpoints.")]
WORKSPACE = "workspace"


def recipe_of(target: str, overrides: list[str] | None) -> "Recipe":
    from components.recipe import load_recipe

    if target.startswith(recipes.PREFIX):
        return load_recipe(
            recipes.path_of(target.removeprefix(recipes.PREFIX)), overrides or (), os.getcwd()
        )
    return load_recipe(target, overrides or ())
