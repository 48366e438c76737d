"""A task's outputs, in the form that Kubeflow's launcher reads."""

import math
from html import escape
from typing import Any

from kfp import dsl

from components.core.artifacts.evaluation import Evaluation
from components.core.report import status
from components.core.report.charts import data_url
from components.core.storage import files
from pipelines.result import RunResult

_MOST_CLASSES = 30  # Kubeflow draws each cell. The report has all classes.


def write_tuning(given: dict[str, Any], table: str, plot: bytes) -> None:
    """Writes the page of the task that tunes."""
    picture = f'<img alt="Score against latency" src="{data_url("png", plot)}">'
    page = f"<!doctype html><meta charset=utf-8><pre>{escape(table)}</pre>{picture}"
    [slot] = given["outputs"]["artifacts"]["report"]["artifacts"]
    files.write(dsl.HTML(uri=slot["uri"]).path, page.encode())
    write_outputs(given, {})


def write_outputs(
    given: dict[str, Any], parameters: dict[str, Any], result: RunResult | None = None
) -> None:
    """Writes the task's parameters and artifacts. `given` is Kubeflow's ExecutorInput."""
    slots = given["outputs"].get("artifacts", {})
    artifacts = {name: dict(slot["artifacts"][0]) for name, slot in slots.items()}
    if result and "report" in artifacts:
        page = files.read(result.report) if result.report else b"<p>This run trained no model.</p>"
        page = status.as_judged(result.evaluation).put_into(page) if result.evaluation else page
        files.write(dsl.HTML(uri=artifacts["report"]["uri"]).path, page)
    if result and "metrics" in artifacts and (evaluation := result.evaluation):
        artifacts["metrics"]["metadata"] = _metrics(result) | {"blessed": int(evaluation.blessed)}
        artifacts["confusion"]["metadata"] = _confusion(evaluation)
    if result and "model" in artifacts:
        artifacts["model"]["metadata"] = facts = _model(result)
        # The model stays in the workspace, so its artifact is a note of where.
        files.write_json(dsl.Model(uri=artifacts["model"]["uri"]).path, facts)
    files.write_json(
        given["outputs"]["outputFile"],
        {
            "parameterValues": parameters,
            "artifacts": {name: {"artifacts": [filled]} for name, filled in artifacts.items()},
        },
    )


def _metrics(result: RunResult) -> dict[str, Any]:
    """Metadata is JSON, which has no NaN."""
    return {name: value for name, value in result.metrics.items() if math.isfinite(value)}


def _model(result: RunResult) -> dict[str, Any]:
    """Describes this run's model, if it is in service. Kubeflow shows the artifact either way."""
    if not (version := result.version):
        return {"display_name": "no model pushed", "in_service": 0}
    return _metrics(result) | {
        "display_name": f"model version {version.number}",
        "framework": "tensorflow",
        "in_service": 1,
        "version": version.number,
        "path": version.folder,
    }


def _confusion(evaluation: Evaluation) -> dict[str, Any]:
    """Returns the first classifier's confusion matrix, for its classes of lowest recall."""
    shown = dsl.ClassificationMetrics()
    if score := next((s for s in evaluation.outputs.values() if s.confusion), None):
        names = {name for pair in score.confusion for name in pair[:2]}
        recalls = {name: row.recall for name, row in score.per_class.items()}
        classes = sorted(sorted(names, key=lambda n: (recalls.get(n, 1), n))[:_MOST_CLASSES])
        cells = {(label, predicted): number for label, predicted, number in score.confusion}
        rows = [[cells.get((label, predicted), 0) for predicted in classes] for label in classes]
        shown.log_confusion_matrix(classes, rows)
    return dict(shown.metadata)
