"""The metrics of each task, which way each is better, and what the report says of it.

To add one, compute it in `score` of its task's module in core/inference/tasks/, and name it in both
tables here. The JSON, the report and the gate's keys then have it. Raise the Evaluator's
`CODE_VERSION`, or an unchanged run keeps its old evaluation.
"""

from typing import Literal

Direction = Literal["min", "max"]

TASK_METRICS: dict[str, dict[str, Direction]] = {
    "classification": {
        "accuracy": "max",
        "balanced_accuracy": "max",
        "top5_accuracy": "max",
        "macro_f1": "max",
        "loss": "min",
        "answered": "max",
        "kappa": "max",  # With an order.
        # With decision.good.
        "auroc": "max",
        "caught": "max",
        "false_alarms": "min",
    },
    "multi_label": {"auc": "max", "binary_accuracy": "max", "macro_f1": "max", "loss": "min"},
    "regression": {"mae": "min", "mse": "min", "rmse": "min", "mape": "min", "r2": "max"},
}
MEANINGS = {
    "accuracy": "The share of examples that got the right class.",
    "balanced_accuracy": "The same, if every class were equally common.",
    "top5_accuracy": "The share whose class was the answer, or among the five likeliest.",
    "macro_f1": "Recall and precision in one figure, averaged over the classes. 1 is perfect.",
    "loss": "How far the probabilities were from the labels. 0 is perfect.",
    "answered": "The share that got a decision, and not unsure or unknown.",
    "kappa": "Agreement on the grade, where a far miss costs more. Guessing gives 0.",
    "auroc": "How often a defect scores above a good part. Guessing gives 0.5.",
    "caught": "The share of defects that fail.",
    "false_alarms": "The share of good parts that fail.",
    "auc": "How often an example with a tag scores above one without it. Guessing gives 0.5.",
    "binary_accuracy": "The share of tags that were rightly given or rightly left out.",
    "mae": "The mean error, in the label's own unit.",
    "mse": "The mean of the squared errors.",
    "rmse": "Like the mean error, but large errors count for more.",
    "mape": "The mean error, in percent of the true value.",
    "r2": "The share of the labels' variation that the model explains. 1 is perfect.",
}
_OF_THE_LOOP: dict[str, Direction] = {"brier": "min"}


def direction_of(name: str) -> Direction | None:
    """Says whether a metric is minimised or maximised. It may have an output's prefix."""
    known = (pair for metrics in (*TASK_METRICS.values(), _OF_THE_LOOP) for pair in metrics.items())
    return next((way for metric, way in known if f"_{name}".endswith(f"_{metric}")), None)
