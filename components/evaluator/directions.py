"""Which way each metric is better."""

from typing import Literal

Direction = Literal["min", "max"]

# What the Evaluator computes, and so what the gate can bound.
GATE_METRICS: dict[str, Direction] = {
    "accuracy": "max",
    "balanced_accuracy": "max",
    "top5_accuracy": "max",
    "macro_f1": "max",
    "loss": "min",
}

DIRECTIONS: dict[str, Direction] = {
    **GATE_METRICS,
    "binary_accuracy": "max",
    "auc": "max",
    "mae": "min",
    "mse": "min",
    "mape": "min",
}
