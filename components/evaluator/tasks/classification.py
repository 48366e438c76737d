"""One class for each item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.evaluator.evaluation import ClassScore, Confusion, OutputScore
from components.features.heads import Head
from components.validator.balance import is_skewed

_LEAST_PROBABILITY = 1e-12
_Z = 1.959964  # For 95%.


def table(head: Head, truths: Sequence[Any], found: NDArray[np.float32]) -> pd.DataFrame:
    places = pd.Index(head.classes).get_indexer(list(truths))
    own = np.where(places >= 0, found[np.arange(len(found)), places], 0.0)
    best = found.argmax(axis=1)
    ahead = (found >= own[:, np.newaxis]).sum(axis=1)
    return pd.DataFrame(
        {
            "item": np.arange(len(found)),
            "label": pd.Series(truths, dtype=object),
            "predicted": np.array(head.classes, object)[best],
            "score": found.max(axis=1),
            "label_probability": own,
            "label_rank": np.where(places < 0, np.inf, np.where(best == places, 1, ahead)),
            "probabilities": pd.Series(list(found), dtype=object),
        }
    )


def score(head: Head, rows: pd.DataFrame) -> OutputScore:
    right = rows.label == rows.predicted
    sizes, hits = rows.groupby("label").size(), right.groupby(rows.label).sum()
    guesses = rows.predicted.value_counts().reindex(sizes.index, fill_value=0)
    pairs = rows.groupby(["label", "predicted"]).size()
    metrics = {
        "accuracy": right.mean(),
        "balanced_accuracy": (hits / sizes).mean(),
        "top5_accuracy": (rows.label_rank <= 5).mean(),
        "macro_f1": (2 * hits / (sizes + guesses)).mean(),
        "loss": -np.log(rows.label_probability.clip(lower=_LEAST_PROBABILITY)).mean(),
    }
    return OutputScore(
        task=head.task,
        items=len(rows),
        metrics=metrics,
        # The crops of one image are no independent trials, so the images are what is counted.
        accuracy_interval=_wilson(float(right.mean()), rows.digest.nunique()),
        per_class={
            name: ClassScore(precision=hit / max(guessed, 1), recall=hit / size, count=size)
            for name, hit, guessed, size in zip(sizes.index, hits, guesses, sizes, strict=True)
        },
        confusion=[Confusion(label, predicted, n) for (label, predicted), n in pairs.items()],
    )


def _wilson(share: float, trials: int) -> tuple[float, float]:
    centre, scale = share + _Z**2 / (2 * trials), 1 + _Z**2 / trials
    spread = _Z * (share * (1 - share) / trials + (_Z / (2 * trials)) ** 2) ** 0.5
    return max((centre - spread) / scale, 0.0), min((centre + spread) / scale, 1.0)


def constant(head: Head, rows: pd.DataFrame) -> tuple[str, float]:
    sizes = rows.label.value_counts()
    if is_skewed(sizes):
        return "balanced_accuracy", 1 / len(sizes)
    return "accuracy", sizes.max() / len(rows)


def on_shared(head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
    """Each model chooses among the shared classes, so that a new class counts against neither."""
    shared = np.isin(head.classes, other.classes)
    classes = [name for name, kept in zip(head.classes, shared, strict=True) if kept]
    found = rows[rows.label.isin(classes)]
    if shared.all() or found.empty:
        return found
    among = np.stack(found.probabilities)[:, shared] + _LEAST_PROBABILITY
    fewer = head.model_copy(update={"classes": classes})
    again = table(fewer, found.label.tolist(), among / among.sum(axis=1, keepdims=True))
    return found.assign(**again.drop(columns="item").set_index(found.index))


def parts(head: Head, rows: pd.DataFrame) -> tuple[str, NDArray[np.float64]]:
    right, sizes = (rows.label == rows.predicted).to_numpy(float), rows.label.value_counts()
    if is_skewed(sizes):
        return "balanced_accuracy", right / rows.label.map(sizes).to_numpy() / len(sizes)
    return "accuracy", right / len(rows)
