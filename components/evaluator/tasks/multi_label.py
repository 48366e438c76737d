"""Any number of tags for each item. There is a row for each item and tag."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.evaluator.evaluation import ClassScore, OutputScore
from components.features.heads import Head

_LEAST_PROBABILITY = 1e-7


def table(head: Head, truths: Sequence[Any], found: NDArray[np.float32]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "item": np.arange(len(found)).repeat(head.width),
            "tag": head.classes * len(found),
            "actual": np.array([tag in truth for truth in truths for tag in head.classes], bool),
            "probability": found.ravel(),
        }
    )


def _losses(rows: pd.DataFrame) -> NDArray[np.float64]:
    given = rows.probability.to_numpy(np.float64)
    return np.asarray(-np.log(np.where(rows.actual, given, 1 - given).clip(_LEAST_PROBABILITY)))


def _auc(rows: pd.DataFrame) -> float | None:
    """The chance that an item with the tag scores above one without. Ties count half."""
    having, lacking = int(rows.actual.sum()), int((~rows.actual).sum())
    if not having or not lacking:
        return None
    ranks = rows.probability.rank()[rows.actual].sum()
    return float((ranks - having * (having + 1) / 2) / (having * lacking))


def score(head: Head, rows: pd.DataFrame) -> OutputScore:
    per_tag, f1 = {}, []
    for tag, own in rows.groupby("tag"):
        guessed = own.probability > 0.5
        hits, size = int((guessed & own.actual).sum()), int(own.actual.sum())
        if size:
            precision = hits / max(guessed.sum(), 1)
            per_tag[tag] = ClassScore(
                precision=precision, recall=hits / size, count=size, auc=_auc(own)
            )
            f1.append(2 * hits / (size + guessed.sum()))
    areas = [found.auc for found in per_tag.values() if found.auc is not None]
    metrics = {
        "auc": np.mean(areas or [0.5]),
        "binary_accuracy": ((rows.probability > 0.5) == rows.actual).mean(),
        "macro_f1": np.mean(f1 or [0.0]),
        "loss": _losses(rows).mean(),
    }
    items = len(rows) // rows.tag.nunique()
    return OutputScore(task=head.task, items=items, metrics=metrics, per_class=per_tag)


def constant(head: Head, rows: pd.DataFrame) -> tuple[str, float]:
    return "auc", 0.5


def on_shared(head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.tag.isin(other.classes)].sort_values(["example", "item", "tag"])


def parts(head: Head, rows: pd.DataFrame) -> tuple[str, NDArray[np.float64]]:
    return "loss", _losses(rows) / len(rows)
