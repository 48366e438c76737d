"""Numbers. There is a row for each, so the metrics pool all values of all items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.evaluation import OutputScore
from components.core.features.heads import Head

_LEAST_LABEL = 1e-7  # As in Keras.


def table(head: Head, truths: Sequence[Any], output: NDArray[np.float32]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "item": np.arange(len(output)).repeat(head.width),
            "actual": np.array(truths, np.float64).ravel(),
            "predicted": output.astype(np.float64).ravel(),
        }
    )


def errors(metric: str, actual: Any, predicted: Any) -> NDArray[np.float64]:
    gap = np.abs(np.asarray(predicted - actual, np.float64))
    if metric == "mape":
        return np.asarray(100 * gap / np.abs(actual).clip(_LEAST_LABEL))
    return gap**2 if metric == "mse" else gap


def main_metric(head: Head) -> str:
    return head.loss if head.loss in ("mae", "mse", "mape") else "mae"


def score(head: Head, rows: pd.DataFrame) -> OutputScore:
    mae, mse, mape = (
        errors(metric, rows.actual, rows.predicted).mean() for metric in ("mae", "mse", "mape")
    )
    spread = errors("mse", rows.actual, _constants(head, rows, "mse")).mean()
    r2 = 1 - mse / spread if spread else 0.0
    metrics = {"mae": mae, "mse": mse, "rmse": mse**0.5, "mape": mape, "r2": r2}
    return OutputScore(task=head.task, items=len(rows) // head.width, metrics=metrics)


def _constants(head: Head, rows: pd.DataFrame, metric: str) -> NDArray[np.float64]:
    """Returns, for each row, the best constant prediction for its column."""
    actual = rows.actual.to_numpy().reshape(-1, head.width)
    if metric == "mse":
        return np.tile(actual.mean(axis=0), len(actual))
    weights = 1 / np.abs(actual).clip(_LEAST_LABEL) if metric == "mape" else np.ones_like(actual)
    medians = np.quantile(actual, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return np.tile(medians, len(actual))


def constant(head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, float]:
    metric = main_metric(head)
    return metric, float(errors(metric, rows.actual, _constants(head, rows, metric)).mean())


def agreement(head: Head, rows: pd.DataFrame) -> NDArray[np.float64]:
    columns = np.arange(len(rows)) % head.width
    ranks = rows[["actual", "predicted"]].groupby(columns).rank(pct=True)
    return np.asarray((ranks - ranks.groupby(columns).transform("mean")).prod(axis=1), float)


def mistakes(head: Head, rows: pd.DataFrame) -> pd.DataFrame:
    gap = (rows.actual - rows.predicted).abs() / (rows.actual.abs() if head.loss == "mape" else 1)
    return rows.assign(gap=gap).sort_values("gap", ascending=False, kind="stable")


def on_shared(head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
    return rows


def parts(head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, NDArray[np.float64]]:
    return main_metric(head), errors(main_metric(head), rows.actual, rows.predicted) / len(rows)
