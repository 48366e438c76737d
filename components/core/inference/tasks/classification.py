"""One class for each item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.evaluation import ClassScore, Confusion, OutputScore
from components.core.features.balance import is_skewed
from components.core.features.heads import Head

_LEAST_PROBABILITY = 1e-12
_Z = 1.959964  # For 95%.


def table(head: Head, truths: Sequence[Any], output: NDArray[np.float32]) -> pd.DataFrame:
    places = pd.Index(head.classes).get_indexer(list(truths))
    own = np.where(places >= 0, output[np.arange(len(output)), places], 0.0)
    best = output.argmax(axis=1)
    ahead = (output >= own[:, np.newaxis]).sum(axis=1)
    return pd.DataFrame(
        {
            "item": np.arange(len(output)),
            "label": pd.Series(truths, dtype=object),
            "predicted": np.array(head.classes, object)[best],
            "score": output.max(axis=1),
            "label_probability": own,
            "label_rank": np.where(places < 0, np.inf, np.where(best == places, 1, ahead)),
            "probabilities": pd.Series(list(output), dtype=object),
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
    known = rows[rows.label.isin(classes)]
    if shared.all() or known.empty:
        return known
    among = np.stack(known.probabilities)[:, shared] + _LEAST_PROBABILITY
    fewer = head.model_copy(update={"classes": classes})
    again = table(fewer, known.label.tolist(), among / among.sum(axis=1, keepdims=True))
    return known.assign(**again.drop(columns="item").set_index(known.index))


def parts(head: Head, rows: pd.DataFrame) -> tuple[str, NDArray[np.float64]]:
    right, sizes = (rows.label == rows.predicted).to_numpy(float), rows.label.value_counts()
    if is_skewed(sizes):
        return "balanced_accuracy", right / rows.label.map(sizes).to_numpy() / len(sizes)
    return "accuracy", right / len(rows)
