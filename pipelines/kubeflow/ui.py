"""A task's outputs, in the form that Kubeflow's launcher reads."""

from typing import Any

from kfp import dsl

from components.core.artifacts.evaluation import Evaluation
from components.core.storage import files

_MOST_CLASSES = 30  # Kubeflow draws each cell. The report has all classes.


def write_outputs(
    given: dict[str, Any],
    parameters: dict[str, Any],
    evaluation: Evaluation | None = None,
    report: str | None = None,
) -> None:
    """Writes the task's parameters and artifacts. `given` is Kubeflow's ExecutorInput."""
    slots = given["outputs"].get("artifacts", {})
    artifacts = {name: dict(slot["artifacts"][0]) for name, slot in slots.items()}
    if "report" in artifacts:
        page = files.read(report) if report else b"<p>This run trained no model.</p>"
        files.write(dsl.HTML(uri=artifacts["report"]["uri"]).path, page)
    if evaluation and "metrics" in artifacts:
        # Metadata is JSON, which has no NaN.
        finite = {k: v for k, v in evaluation.metrics.items() if abs(v) < float("inf")}
        artifacts["metrics"]["metadata"] = finite | {"blessed": int(evaluation.blessed)}
        artifacts["confusion"]["metadata"] = _confusion(evaluation)
    files.write_json(
        given["outputs"]["outputFile"],
        {
            "parameterValues": parameters,
            "artifacts": {name: {"artifacts": [filled]} for name, filled in artifacts.items()},
        },
    )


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
