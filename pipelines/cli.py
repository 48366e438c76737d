"""The command line. A command imports what it needs when it runs, so that `--help` is quick."""

from importlib import metadata
from typing import Annotated

import typer

from pipelines.commands import data, models, running

app = typer.Typer(
    help="From labelled images to a checked, versioned Keras model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    running.demo,
    data.init,
    data.inspect,
    running.run,
    models.predict,
    running.bench,
    running.train,
):
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(metadata.version("cropline"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    app()
