"""Any number of tags for each item. There is a row for each item and tag."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.evaluation import ClassScore, OutputScore
from components.core.features.heads import Head

_LEAST_PROBABILITY = 1e-7


def table(head: Head, truths: Sequence[Any], output: NDArray[np.float32]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "item": np.arange(len(output)).repeat(head.width),
            "tag": head.classes * len(output),
            "actual": np.array([tag in truth for truth in truths for tag in head.classes], bool),
            "probability": output.ravel(),
            "predicted": output.ravel() > 0.5,
            "likeliest": output.ravel() > 0.5,
        }
    )


def _losses(rows: pd.DataFrame) -> NDArray[np.float64]:
    given = rows.probability.to_numpy(np.float64)
    return np.asarray(-np.log(np.where(rows.actual, given, 1 - given).clip(_LEAST_PROBABILITY)))


def _auc(rows: pd.DataFrame) -> float | None:
    from sklearn.metrics import roc_auc_score

    is_defined = rows.actual.nunique() == 2
    return float(roc_auc_score(rows.actual, rows.probability.fillna(0))) if is_defined else None


def score(head: Head, rows: pd.DataFrame) -> OutputScore:
    per_tag, f1 = {}, []
    for tag, own in rows.groupby("tag"):
        guessed = own.predicted
        hits, size = int((guessed & own.actual).sum()), int(own.actual.sum())
        if size:
            precision = hits / max(guessed.sum(), 1)
            per_tag[tag] = ClassScore(
                precision=precision, recall=hits / size, count=size, auc=_auc(own)
            )
            f1.append(2 * hits / (size + guessed.sum()))
    areas = [tag_score.auc for tag_score in per_tag.values() if tag_score.auc is not None]
    metrics = {
        "auc": np.mean(areas or [0.5]),
        "binary_accuracy": (rows.predicted == rows.actual).mean(),
        "macro_f1": np.mean(f1 or [0.0]),
        "loss": _losses(rows).mean(),
    }
    items = len(rows) // rows.tag.nunique()
    return OutputScore(task=head.task, items=items, metrics=metrics, per_class=per_tag)


def constant(head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, float]:
    return "auc", 0.5


def agreement(head: Head, rows: pd.DataFrame) -> NDArray[np.float64]:
    ranks = rows[["actual", "probability"]].astype(float).groupby(rows.tag).rank(pct=True)
    return np.asarray((ranks - ranks.groupby(rows.tag).transform("mean")).prod(axis=1), float)


def mistakes(head: Head, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(gap=(rows.actual - rows.probability).abs())
    return rows[rows.predicted != rows.actual].sort_values("gap", ascending=False, kind="stable")


def on_shared(head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.tag.isin(other.classes)].sort_values(["example", "item", "tag"])


def parts(head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, NDArray[np.float64]]:
    return "binary_accuracy", (rows.predicted == rows.actual).to_numpy(float) / len(rows)
