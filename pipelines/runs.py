"""A workspace's past runs, and the way back from a served model to its files."""

from typing import TYPE_CHECKING, Any

from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.evaluation import REPORT, Summary
from components.core.artifacts.findings import stopped_report
from components.core.artifacts.manifest import Manifest
from components.core.errors import InputError
from components.core.registry import seen, serving
from components.core.stage.metadata import from_json
from components.core.storage import files
from pipelines.history import History, Run, Step
from pipelines.workspace import Workspace

if TYPE_CHECKING:
    from components.core.report.pictures import Pictures

Row = dict[str, Any]


def named(history: History, name: str) -> Run:
    if name not in history.runs():
        raise InputError(f"The workspace has no run {name}. `cropline runs` lists them.")
    return history.run(name)


def listed(workspace: Workspace, most: int | None = None) -> list[Row]:
    """Returns a row for each run, newest first."""
    history = History(workspace)
    newest, names = serving.newest(workspace.serving), history.runs()
    rows = [row_of(workspace, history.run(name)) for name in names[:most]]
    accepted_in = newest.release.run if newest and newest.release.accepted else None
    later = names[: names.index(accepted_in)] if accepted_in in names else []
    for row in rows:
        row["in_service"] = bool(newest and row["model"] == newest.card.id)
        row["in_service_as"] = newest.number if newest and row["in_service"] else None
        row["restores"] = newest.release.restores if newest and row["in_service"] else None
        # The gate's refusal of an accepted model stands, and is no news.
        if row["in_service"] and row["run"] in later and set(row["stages"].values()) == {"cached"}:
            row["verdict"] = "unchanged"
    return rows


def row_of(workspace: Workspace, run: Run) -> Row:
    states = {stage: step.state for stage, step in run.steps.items()}
    stored = from_json(run.fact("evaluator", "blessing", "summary"))
    summary = Summary.model_validate(stored) if stored else None
    version = run.fact("pusher", "pushed_model", "pushed_version")
    accepted = run.fact("pusher", "pushed_model", "accepted")
    if not accepted and states.get("validator") == "ran":
        accepted = run.fact("validator", "audit", "accepted")
    return {
        "run": run.id,
        "started": run.started.isoformat(timespec="seconds"),
        "stages": states,
        "data": {
            "path": run.given("example_gen", "path"),
            "digest": run.fact("example_gen", "examples", "digest"),
            "sizes": from_json(run.fact("example_gen", "examples", "sizes")) or {},
            "changes": from_json(run.fact("validator", "audit", "changes")),
        },
        "recipe": run.given("validator", "recipe"),
        "model": summary and summary.model,
        "metrics": summary.metrics if summary else {},
        "main_metrics": summary.main_metrics if summary else [],
        "blessed": summary and not summary.refusals,
        "refusals": summary.refusals if summary else [],
        "accepted": from_json(accepted),
        "version": version and int(version),
        "verdict": _verdict(run.steps, summary, version),
        "report": _report(workspace, run),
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


def _report(workspace: Workspace, run: Run) -> str | None:
    folder = run.kept("evaluator", "evaluation", REPORT)
    path = files.join(folder, REPORT) if folder else stopped_report(workspace.folder, run.id)
    return path if files.info(path) else None


def report_of(workspace: Workspace, run: str | None = None, version: int | None = None) -> str:
    """Returns the path of a run's report. By default it is the newest that there is."""
    history = History(workspace)
    if version is not None:
        run = workspace.version(version).release.run
    for candidate in map(history.run, history.runs()) if run is None else [named(history, run)]:
        if path := _report(workspace, candidate):
            return path
    if run:
        raise InputError(f"The run {run} has no report: it ended early, or it has been pruned.")
    raise InputError(f"No run in {workspace.folder} has come as far as a report.")


def training_examples(workspace: Workspace, model: str) -> str | None:
    """Returns the examples of the run that pushed this model, if the workspace still has them."""
    wanted, versions = ModelCard.load(model).id, serving.history(workspace.serving)
    version = next((v for v in versions if v.card.id == wanted), None)
    return History(workspace).run(version.release.run).examples if version else None


def training_pictures(workspace: Workspace, model: str) -> "Pictures | None":
    from components.core.report.pictures import Pictures

    examples = training_examples(workspace, model)
    return Pictures(examples, Manifest.load(examples)) if examples else None


def trace(workspace: Workspace, number: int) -> Row:
    """Returns the run that pushed a version, and the files of its data."""
    version = workspace.version(number)
    run = History(workspace).run(version.release.run)
    return {
        "version": number,
        "folder": version.folder,
        "restores": version.release.restores,
        "warm_start": version.card.warm_start,
        "run": row_of(workspace, run) if run.steps else None,
        "files": _files(version, run),
    }


def _files(version: serving.Version, run: Run) -> list[Row]:
    if (table := seen.load_files(extra(version.folder))) is not None:
        return list(table.select(["path", "split", "labels", "digest"]).to_pylist())
    # Records have no list in the model, so theirs lasts as long as their examples are kept.
    rows = Manifest.load(run.examples).table.to_pylist() if run.examples else []
    pairs = {(path, row["split"]) for row in rows for path in row["sources"] if row["split"]}
    return [{"path": path, "split": split} for path, split in sorted(pairs)]
