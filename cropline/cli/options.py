"""The arguments that several commands take."""

from typing import Annotated

import typer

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
Accept = Annotated[
    str,
    typer.Option(
        metavar="REASON", help="Take a refused model or a change of the data, once, and say why."
    ),
]
OnCluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="RECIPE", help="Use this recipe's workspace on the cluster."),
]
Version = Annotated[
    int | None, typer.Option(metavar="N", help="A pushed version, as `runs` lists them.")
]
Minutes = Annotated[
    float | None, typer.Option(metavar="N", help="The time to tune for. By default 10.")
]
TunedRecipe = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="The tuned recipe to write.")
]

WORKSPACE = "workspace"
TUNED = "tuned.yaml"


def set_options(overrides: list[str]) -> list[str]:
    return [f"--set={each}" for each in overrides]


def with_minutes(overrides: list[str] | None, minutes: float | None) -> list[str]:
    return [*(overrides or ()), *[f"tune.minutes={minutes}"] * (minutes is not None)]


Host = Annotated[
    str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets in other machines that have the token.")
]
Token = Annotated[
    str | None,
    typer.Option(
        envvar="CROPLINE_TOKEN",
        metavar="TEXT",
        help="What clients must send. Beyond loopback, one is made if you give none.",
    ),
]
