"""The commands that put the pipeline on Kubeflow, and those that its pods run."""

import json
import os
import signal
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.core.errors import CroplineError, InputError
from cropline import output_files, recipes
from cropline.cli.options import (
    TUNED,
    Accept,
    Json,
    Minutes,
    Overrides,
    Target,
    TunedRecipe,
    WorkspaceFolder,
    with_minutes,
)
from cropline.cli.terminal import screen

if TYPE_CHECKING:
    from pipelines.kubeflow.outcomes import Outcome
    from pipelines.kubeflow.plan import Plan
    from pipelines.kubeflow.service import Service
    from pipelines.workspace import Workspace


def plan_of(target: str, overrides: list[str] | None) -> "Plan":
    from pipelines.kubeflow.plan import Plan

    return Plan.of(recipes.file_of(target), overrides or ())


def compile(
    target: Target,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The YAML to write.")
    ] = "pipeline.yaml",
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Write the pipeline for Kubeflow. It needs no access to the data.

    The pipeline's parameters are data_path, accept, and overrides, a list of KEY=VALUE. An override
    of kubeflow, metadata, notify or tracking.mlflow is an error.
    """
    from components.core.storage import files

    plan = plan_of(target, overrides)
    if not output.endswith((".yaml", ".yml")):
        raise InputError(f"A compiled pipeline's name ends in .yaml, unlike {output}.")
    output_files.check(output, "pipeline")
    from pipelines.kubeflow.compiler import compiled, warn_of_unused_keys

    warn_of_unused_keys(plan.settings)
    output_files.write(output, compiled(plan), "pipeline")
    screen.say(
        f"Wrote {output}. Its pods read {plan.recipe.data.path}, and work in {plan.workspace}."
    )
    if as_json:
        screen.write_json({"pipeline": files.absolute(output)})


def submit(
    target: Target,
    overrides: Overrides = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it, and exit as run would.")] = False,
    accept: Accept = "",
    as_json: Json = False,
    tune: Annotated[
        bool,
        typer.Option("--tune", help="Search as `tune` does. With --wait it writes the recipe."),
    ] = False,
    minutes: Minutes = None,
    output: TunedRecipe = TUNED,
) -> None:
    """Upload the pipeline to Kubeflow, and start a run.

    If --wait can't read the run's result from the workspace, it prints no metrics, and exits with 3
    for a refusal and 1 for any other failure.
    """
    from cropline.tuning import recipe_file

    if accept if tune else minutes is not None or output != TUNED:
        raise InputError("--minutes and -o go with --tune, and --accept goes without it.")
    plan = replace(plan_of(target, with_minutes(overrides, minutes)), tunes=tune)
    if tune and wait:
        recipe_file.check(output)
    from pipelines.kubeflow.service import Service

    service = Service(plan.settings)
    started = service.start(plan, accept)
    (screen.say if as_json else screen.write)(started["url"])
    if not wait:
        if as_json:
            screen.write_json(started)
        return
    state, outcome = _awaited(plan, service, started["run"])
    screen.say(["", *outcome.lines], "red" if outcome.status else None)
    result = outcome.result or {}
    if tune and "settings" in result:
        recipe_file.write(output, plan_of(target, overrides).values, result)
        screen.say(f"Wrote {output}. Train and push it with `cropline submit`.")
        result["recipe"] = os.path.abspath(output)
    if as_json:
        screen.write_json({**result, **started, "state": state})
    raise SystemExit(outcome.status)


def _awaited(plan: "Plan", service: "Service", run: str) -> tuple[str, "Outcome"]:
    from pipelines.kubeflow import remote
    from pipelines.kubeflow.outcomes import Outcome
    from pipelines.kubeflow.plan import REFUSED
    from pipelines.kubeflow.service import RETRY_ADVICE
    from pipelines.result import NOT_BLESSED

    state, failed = service.follow(run)
    if state in ("SUCCEEDED", "FAILED"):
        try:
            with remote.opened(plan) as there:
                stored = there.call("outcome", run)
            # An earlier attempt's failure may stand there, if the last one couldn't write its own.
            if stored and (state == "FAILED") == (outcome := Outcome(**stored)).has_failed:
                if outcome.status == 128 + signal.SIGTERM:
                    outcome.message += f"\nKubeflow didn't start the pod again. {RETRY_ADVICE}"
                return state, outcome
        except CroplineError as error:
            screen.say(f"The run's result can't be fetched from the workspace. {error}", "yellow")
    if state == "SUCCEEDED":
        return state, Outcome(status=0, message="The run has succeeded.")
    if state == "FAILED" and REFUSED in failed:
        told = (
            f"Not blessed: the gate refused the model. Its report is at {service.url('runs', run)}"
        )
        return state, Outcome(status=NOT_BLESSED, message=told, result={"blessed": False})
    where = f" in {failed[0]}" if failed else ""
    told = f"The run has {'failed' + where if state == 'FAILED' else 'been stopped'}."
    return state, Outcome(status=1, message=f"{told} Its logs are at {service.url('runs', run)}")


def schedule(
    target: Target,
    expression: Annotated[
        str | None,
        typer.Option(
            "--cron",
            metavar="EXPR",
            help="When, as in '0 3 * * *'. In Kubeflow's time zone, by default UTC.",
        ),
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Show the schedule.")] = False,
    pause: Annotated[bool, typer.Option("--pause", help="Start no runs for now.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on, without catching up.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the schedule.")] = False,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Retrain on Kubeflow at set times.

    There is one schedule for each kubeflow.name, and it keeps the recipe that it was made with. One
    run goes at a time, and missed ones aren't caught up. A run that has started goes on when its
    schedule is replaced or deleted.
    """
    if sum([expression is not None, listing, pause, resume, delete]) != 1:
        raise InputError("Give one of --cron, --list, --pause, --resume and --delete.")
    from pipelines.kubeflow import cron

    plan = plan_of(target, overrides)
    six_fields = None if expression is None else cron.translated(expression)
    from pipelines.kubeflow.schedules import Schedule
    from pipelines.kubeflow.service import Service

    ours = Schedule(Service(plan.settings))
    if six_fields:
        ours.set(plan, six_fields)
    elif not listing:
        (ours.pause if pause else ours.resume if resume else ours.delete)()
    rows = ours.listed()
    if as_json:
        screen.write_json(rows)
    else:
        nothing = f"There is no schedule {plan.settings.name}{' any more' * delete}."
        screen.write([line for row in rows for line in _described(row)] or nothing)


def _described(row: dict[str, Any]) -> list[str]:
    name = f"{row['name']} ({row['cron']})"
    if row["paused"]:
        return [f"{name} is paused, until --resume.", row["url"]]
    times = (f"    {time[:16].replace('T', ' ')} UTC" for time in row["next"])
    return [f"{name} runs next at:", *times, row["url"]]


def task(name: str, plan: str, given: str) -> None:
    """One task of a Kubeflow run."""
    from cropline.cli import wording
    from pipelines.kubeflow import ending
    from pipelines.kubeflow.plan import ANNOUNCE, Plan
    from pipelines.kubeflow.tasks import Task

    compiled, inputs = Plan.of_argument(plan), json.loads(given)
    if name == ANNOUNCE:
        ending.announce(compiled, inputs["inputs"]["parameterValues"]["run"])
        return
    Task(name, compiled, inputs, wording.StagePrinter(), wording.verdict, _tune_in_a_pod).perform()


def _tune_in_a_pod(plan: "Plan", workspace: "Workspace") -> tuple[dict[str, Any], list[str]]:
    started = time.monotonic()
    from cropline.tuning import recipe_file, tuner, wording

    result = tuner.tune(recipe_file.with_paths(plan.values, plan.recipe), workspace, started)
    return result, wording.of_result(result)


def outcome(run: str, workspace: WorkspaceFolder, as_json: Json = True) -> None:
    """How a Kubeflow run ended."""
    from pipelines.kubeflow import outcomes
    from pipelines.workspace import Workspace

    stored = outcomes.load(Workspace(workspace), run)
    screen.write_json(stored and stored.model_dump())


def send(path: str) -> None:
    """A file or folder, for `--cluster`."""
    from pipelines.kubeflow import remote

    remote.send(path)
