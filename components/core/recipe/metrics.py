"""The metrics of each task, and which way each is better."""

from typing import Literal

Direction = Literal["min", "max"]

TASK_METRICS: dict[str, dict[str, Direction]] = {
    "classification": {
        "accuracy": "max",
        "balanced_accuracy": "max",
        "top5_accuracy": "max",
        "macro_f1": "max",
        "loss": "min",
    },
    "multi_label": {"auc": "max", "binary_accuracy": "max", "macro_f1": "max", "loss": "min"},
    "regression": {"mae": "min", "mse": "min", "rmse": "min", "mape": "min", "r2": "max"},
}
_OF_THE_LOOP: dict[str, Direction] = {"brier": "min"}


def direction_of(name: str) -> Direction | None:
    """Says whether a metric is minimised or maximised. It may have an output's prefix."""
    known = (pair for metrics in (*TASK_METRICS.values(), _OF_THE_LOOP) for pair in metrics.items())
    return next((way for metric, way in known if f"_{name}".endswith(f"_{metric}")), None)
