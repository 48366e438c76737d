"""One class for each item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.evaluation import ClassScore, Confusion, OutputScore
from components.core.features.heads import Head
from components.core.inference import statistics

_LEAST_PROBABILITY = 1e-12


def table(head: Head, truths: Sequence[Any], output: NDArray[np.float32]) -> pd.DataFrame:
    places = pd.Index(head.classes).get_indexer(list(truths))
    own = np.where(places >= 0, output[np.arange(len(output)), places], 0.0)
    best = output.argmax(axis=1)
    likeliest = np.array(head.classes, object)[best]
    ahead = (output >= own[:, np.newaxis]).sum(axis=1)
    return pd.DataFrame(
        {
            "item": np.arange(len(output)),
            "label": pd.Series(truths, dtype=object),
            "predicted": likeliest,
            "likeliest": likeliest,
            "abstained": None,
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
    bins = calibration_bins(rows)
    metrics = {
        "accuracy": right.mean(),
        "balanced_accuracy": (hits / sizes).mean(),
        "top5_accuracy": (right | (rows.label_rank <= 5)).mean(),
        "macro_f1": (2 * hits / (sizes + guesses)).mean(),
        "loss": -np.log(rows.label_probability.clip(lower=_LEAST_PROBABILITY)).mean(),
        "answered": rows.abstained.isna().mean(),
    }
    if head.is_ordered:
        metrics["kappa"] = quadratic_kappa(head.classes, rows)
    return OutputScore(
        task=head.task,
        items=len(rows),
        metrics=metrics,
        accuracy_interval=statistics.interval(right, rows.group),
        calibration_gap=((bins.score - bins.right).abs() * bins["size"]).sum() / len(rows),
        per_class={
            name: ClassScore(precision=hit / max(guessed, 1), recall=hit / size, count=size)
            for name, hit, guessed, size in zip(sizes.index, hits, guesses, sizes, strict=True)
        },
        confusion=[Confusion(label, predicted, n) for (label, predicted), n in pairs.items()],
    )


def quadratic_kappa(grades: Sequence[str], rows: pd.DataFrame) -> float:
    """Returns Cohen's kappa with quadratic weights. A row that lacks a grade is left out."""
    truth, answer = (pd.Index(grades).get_indexer(rows[name]) for name in ("label", "predicted"))
    has_both = (truth >= 0) & (answer >= 0)
    truth, answer = truth[has_both], answer[has_both]
    if not len(truth):
        return 0.0
    by_chance = truth.var() + answer.var() + (truth.mean() - answer.mean()) ** 2
    return float(1 - np.mean((truth - answer) ** 2) / by_chance) if by_chance else 0.0


def calibration_bins(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the mean `score`, the share that is `right` and the `size` of ten bins."""
    bins = (rows.score * 10).clip(upper=9).fillna(0).astype(int)
    grouped = rows.assign(right=rows.label == rows.likeliest).groupby(bins)
    return grouped[["score", "right"]].mean().assign(size=grouped.size())


def agreement(head: Head, rows: pd.DataFrame) -> NDArray[np.float64]:
    """Returns each row's part of the numerator of Cohen's kappa, centred on both sides."""
    guessed = rows.label.map(rows.predicted.value_counts(normalize=True)).fillna(0)
    common = rows.predicted.map(rows.label.value_counts(normalize=True)).fillna(0)
    return np.asarray((rows.label == rows.predicted) - guessed - common + guessed.mean(), float)


def mistakes(head: Head, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.label != rows.predicted].sort_values("label_probability", kind="stable")


def constant(head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, float]:
    sizes = rows.label.value_counts()
    if is_skewed:
        return "balanced_accuracy", 1 / len(sizes)
    return "accuracy", sizes.max() / len(rows)


def on_shared(head: Head, other: Head, rows: pd.DataFrame) -> pd.DataFrame:
    """Each model chooses among the shared classes, so that a new class counts against neither."""
    shared = np.isin(head.classes, other.classes)
    classes = [name for name, kept in zip(head.classes, shared, strict=True) if kept]
    # With a single class to choose, no model could be wrong.
    known = rows[rows.label.isin(classes) & (len(classes) > 1)]
    if shared.all() or known.empty:
        return known
    among = np.stack(known.probabilities)[:, shared] + _LEAST_PROBABILITY
    fewer = head.model_copy(update={"classes": classes})
    again = table(fewer, known.label.tolist(), among / among.sum(axis=1, keepdims=True))
    again = again.drop(columns=["item", "abstained"]).set_index(known.index)
    again["predicted"] = known.predicted.where(known.predicted.isin(classes), again.likeliest)
    return known.assign(**again)


def parts(head: Head, rows: pd.DataFrame, is_skewed: bool) -> tuple[str, NDArray[np.float64]]:
    right, sizes = (rows.label == rows.predicted).to_numpy(float), rows.label.value_counts()
    if is_skewed:
        return "balanced_accuracy", right / rows.label.map(sizes).to_numpy() / len(sizes)
    return "accuracy", right / len(rows)
