"""Decides whether a run's end is worth a message, and words its reason and what to do."""

import signal
from contextlib import suppress
from typing import Any, NamedTuple

from components.core.artifacts.evaluation import Evaluation
from components.core.errors import CroplineError, InputError
from components.core.storage import full_disk
from pipelines.result import RunResult

# No name from the data is in these.
HEADLINES = {
    "pushed": "cropline pushed a new model.",
    "refused": "cropline refused a new model.",
    "withheld": "cropline trained a new model, and a rollback keeps it out of service.",
    "stopped": "A cropline run stopped at its data or settings.",
    "failed": "A cropline run failed.",
}


class News(NamedTuple):
    outcome: str  # One of HEADLINES.
    lines: list[str]
    result: dict[str, Any] | None = None  # As `cropline run --json`, as far as the run came.

    def with_line(self, line: str) -> "News":
        return self._replace(lines=[*self.lines, line])


def of_run(result: RunResult, error: Exception | None = None) -> News | None:
    """Returns None for a run that changed nothing, or that a person ended with Ctrl-C."""
    news = of_error(error) if error else _of_finished_run(result)
    if news is None or getattr(error, "exit_status", None) == 128 + signal.SIGINT:
        return None
    with suppress(CroplineError, OSError, ValueError):  # The workspace may be what failed.
        if error and (version := result.version) and version.release.run == result.id:
            news = news.with_line(f"Before that, it put version {version.number} in service.")
        news = news._replace(result=result.as_json())
    return news.with_line(f"Run {result.id}, in {result.workspace.folder}")


def of_error(error: Exception) -> News:
    if isinstance(error, CroplineError) and error.exit_status == InputError.exit_status:
        return News("stopped", [*error.lines, "Each run will stop until this is settled."])
    return News("failed", [*reason(error), "The next run resumes the work."])


def reason(error: Exception) -> list[str]:
    if full_disk.caused(error):
        return ["The workspace's disk is full. Make room, as `cropline prune` does."]
    if isinstance(error, CroplineError):
        return error.lines
    return [f"{type(error).__name__}: {str(error).strip()[-600:]}", "The log has the traceback."]


def _of_finished_run(result: RunResult) -> News | None:
    evaluation, version = result.evaluation, result.version
    damage = [f"The model in service can't be used: {result.damaged}"] * bool(result.damaged)
    if evaluation is None:
        return News("failed", damage) if result.exit_status else None
    facts = [*_figures(evaluation), *damage]
    report = f"Report: {result.report}"
    if version and version.release.run == result.id:
        accepted = [f"Accepted: {result.accepted}"] * bool(result.accepted)
        advice = f"It is in service as version {version.number}."
        advice += " `cropline rollback` undoes that." * (version.number > 1)
        return News("pushed", [*facts, *accepted, advice, report])
    if not (evaluation.blessed or result.accepted):
        advice = "Read the report. To push this model all the same, run with --accept REASON."
        if result.withheld:
            advice = f"Even with --accept it isn't pushed, since {result.withheld}."
        return News("refused", [*facts, advice, report])
    if result.exit_status:
        return News("failed", damage)
    if result.withheld and result.stages["trainer"].state == "ran":
        return News("withheld", [*facts, f"It isn't pushed, since {result.withheld}.", report])
    return None


def _figures(evaluation: Evaluation) -> list[str]:
    metrics = evaluation.metrics
    passing = ["caught", "false_alarms"] * bool(evaluation.pass_or_fail)
    names = [name for name in (*passing, *evaluation.summary().main_metrics) if name in metrics]
    values = ", ".join(f"{name} {metrics[name]:.3f}" for name in names)
    return [
        *(f"Not blessed: {refusal}" for refusal in evaluation.refusals),
        *[f"On {evaluation.examples:,} held-out {evaluation.counts}: {values}"] * bool(names),
        *(f"Warning: {warning}" for warning in evaluation.warnings),
    ]
