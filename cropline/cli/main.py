"""The command line. A command imports what it needs when it runs, so that `--help` is quick.

To add one, write a function in this folder that prints through `screen`, and name it below. Its
docstring is its `--help`, and its entry in docs/reference/commands.md.
"""

import os
from importlib import metadata
from typing import Annotated

import typer

from cropline.cli import (
    data,
    doctor,
    kubeflow,
    models,
    reviewing,
    running,
    serving,
    training,
    tuning,
    upkeep,
)
from cropline.cli.terminal import screen
from cropline.startup import collect_garbage_rarely

app = typer.Typer(
    help="From labelled images or feature records to a checked, versioned Keras model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_FIRST = running.demo, data.init, data.inspect, running.run, reviewing.review, tuning.tune
_MODELS = models.predict, models.evaluate, serving.serve
_UPKEEP = upkeep.report, upkeep.export, upkeep.runs, upkeep.rollback, upkeep.prune, doctor.doctor
_CLUSTER = kubeflow.compile, kubeflow.submit, kubeflow.schedule
for command in (*_FIRST, *_MODELS, *_UPKEEP, *_CLUSTER, training.bench, training.train):
    app.command()(screen.opened()(command))
# What pods run.
for internal in (kubeflow.task, kubeflow.outcome, kubeflow.send):
    app.command(hidden=True)(screen.opened()(internal))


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
    collect_garbage_rarely()
    os.environ.setdefault("GLOG_minloglevel", "3")  # ML Metadata would tell of each connection.
    app()
