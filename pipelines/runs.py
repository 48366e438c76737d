"""A workspace's past runs, and the way back from a served model to its files."""

from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from components.core.artifacts import manifest
from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.evaluation import REPORT, Summary
from components.core.artifacts.findings import stopped_report
from components.core.errors import InputError
from components.core.registry import seen, serving
from components.core.stage.metadata import from_json
from components.core.storage import files
from pipelines.history import History, Step
from pipelines.workspace import Workspace

if TYPE_CHECKING:
    from components.core.report.pictures import Pictures

Row = dict[str, Any]


def listed(workspace: Workspace, most: int | None = None) -> list[Row]:
    """Returns a row for each run, newest first."""
    history = History(workspace)
    newest, known = serving.newest(workspace.serving), history.runs()
    rows = [
        row_of(workspace, run, started, history.steps(run))
        for run, started in islice(known.items(), most)
    ]
    pushed_at = known.get(newest.release.run) if newest and newest.release.accepted else None
    for row in rows:
        row["in_service"] = bool(newest and row["model"] == newest.card.id)
        row["in_service_as"] = newest.number if newest and row["in_service"] else None
        row["restores"] = newest.release.restores if newest and row["in_service"] else None
        # The gate's refusal of an accepted model stands, and is no news.
        is_later = pushed_at and known[row["run"]] > pushed_at
        if row["in_service"] and is_later and set(row["stages"].values()) == {"cached"}:
            row["verdict"] = "unchanged"
    return rows


def row_of(workspace: Workspace, run: str, started: datetime, steps: dict[str, Step]) -> Row:
    def fact(stage: str, output: str, name: str) -> Any:
        return steps[stage].fact(output, name) if stage in steps else None

    def given(stage: str, name: str) -> Any:
        return steps[stage].parameter("runtime").get(name) if stage in steps else None

    stored = from_json(fact("evaluator", "blessing", "summary"))
    summary = Summary.model_validate(stored) if stored else None
    version = fact("pusher", "pushed_model", "pushed_version")
    model_accepted = fact("pusher", "pushed_model", "accepted")
    is_audited_now = "validator" in steps and steps["validator"].state == "ran"
    data_accepted = fact("validator", "audit", "accepted") if is_audited_now else None
    return {
        "run": run,
        "started": started.isoformat(timespec="seconds"),
        "stages": {stage: step.state for stage, step in steps.items()},
        "data": {
            "path": given("example_gen", "path"),
            "digest": fact("example_gen", "examples", "digest"),
            "sizes": from_json(fact("example_gen", "examples", "sizes")) or {},
            "changes": from_json(fact("validator", "audit", "changes")),
        },
        "recipe": given("validator", "recipe"),
        "model": summary and summary.model,
        "metrics": summary.metrics if summary else {},
        "main_metrics": summary.main_metrics if summary else [],
        "blessed": summary and not summary.refusals,
        "refusals": summary.refusals if summary else [],
        "accepted": from_json(model_accepted or data_accepted),
        "version": version and int(version),
        "verdict": _verdict(steps, summary, version),
        "report": _report(workspace, run, steps),
    }


def _verdict(steps: dict[str, Step], summary: Summary | None, version: str | None) -> str:
    for stage, step in steps.items():
        if not step.is_done:
            return f"{step.state} in {stage}"
    if summary is None:
        return f"ended after {next(reversed(steps), 'nothing')}"
    if summary.refusals and not version:
        return "refused"
    if "pusher" not in steps:
        return "blessed, and not published"
    if all(step.state == "cached" for step in steps.values()):
        return "unchanged"
    if not version:
        return "held back by a rollback"
    if not steps["pusher"].fact("pushed_model", "pushed"):
        return "in service already"
    return "accepted and pushed" if summary.refusals else "pushed"


def _report(workspace: Workspace, run: str, steps: dict[str, Step]) -> str | None:
    folder = steps["evaluator"].outputs.get("evaluation") if "evaluator" in steps else None
    path = files.join(folder, REPORT) if folder else stopped_report(workspace.folder, run)
    return path if files.info(path) else None


def report_of(workspace: Workspace, run: str | None = None, version: int | None = None) -> str:
    """Returns the path of a run's report. By default it is the newest that there is."""
    history = History(workspace)
    known = history.runs()
    if version is not None:
        run = workspace.version(version).release.run
    if run is not None and run not in known:
        raise InputError(f"The workspace has no run {run}. `cropline runs` lists them.")
    for name in [run] if run else known:
        if path := _report(workspace, name, history.steps(name)):
            return path
    if run:
        raise InputError(f"The run {run} has no report: it ended early, or it has been pruned.")
    raise InputError(f"No run in {workspace.folder} has come as far as a report.")


def training_pictures(workspace: Workspace, model: str) -> "Pictures | None":
    """Returns the examples of the run that pushed this model, if the workspace still has them."""
    from components.core.report.pictures import Pictures

    wanted, versions = ModelCard.load(model).id, serving.history(workspace.serving)
    if (version := next((v for v in versions if v.card.id == wanted), None)) is None:
        return None
    steps = History(workspace).steps(version.release.run)
    examples = steps["example_gen"].outputs["examples"] if steps else ""
    is_there = files.info(files.join(examples, manifest.FILE))
    return Pictures(examples, manifest.Manifest.load(examples)) if is_there else None


def trace(workspace: Workspace, number: int) -> Row:
    """The run that pushed a version, and the files of its data."""
    version, history = workspace.version(number), History(workspace)
    run, known = version.release.run, history.runs()
    steps = history.steps(run)
    return {
        "version": number,
        "folder": version.folder,
        "restores": version.release.restores,
        "warm_start": version.card.warm_start,
        "run": row_of(workspace, run, known[run], steps) if run in known else None,
        "files": _files(version, steps),
    }


def _files(version: serving.Version, steps: dict[str, Step]) -> list[Row]:
    if (table := seen.load_files(extra(version.folder))) is not None:
        return list(table.select(["path", "split", "labels", "digest"]).to_pylist())
    # Records have no list in the model, so theirs lasts as long as their examples are kept.
    examples = steps["example_gen"].outputs["examples"] if steps else ""
    if not files.info(files.join(examples, manifest.FILE)):
        return []
    rows = manifest.Manifest.load(examples).table.to_pylist()
    pairs = {(path, row["split"]) for row in rows for path in row["sources"] if row["split"]}
    return [{"path": path, "split": split} for path, split in sorted(pairs)]
