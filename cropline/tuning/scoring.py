"""Gives each held-out example a score that doesn't depend on the trial's loss or class weights.

A trial is scored on val, and a solved head also on train, by cross-validation. With no test split,
val is the gate's, so the loop's own part of train stands in. A fine-tuned trial is scored by its
last epoch, since val chose the best one and would flatter it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts.transformed import Transformed
from components.core.features.heads import Head
from components.core.inference.tasks import regression
from components.trainer.class_weights import accuracy_metric
from components.trainer.training import Answers

_TEMPERATURES = 2 ** np.linspace(-3, 3, 25)


def main_metric(head: Head, data: Transformed) -> str:
    if head.task == "regression":
        return regression.main_metric(head)
    if head.task == "multi_label":
        return "binary_accuracy"
    return accuracy_metric(head, data)


def scores(
    examples: pd.DataFrame,
    answers: Mapping[str, Answers],
    heads: Sequence[Head],
    metrics: Sequence[str],
) -> pd.DataFrame:
    """Adds `score`, `credit`, `label` and each output's metric to a split's examples."""
    table, total, credit = examples.assign(label=""), 0.0, 0.0
    for head, metric in zip(heads, metrics, strict=True):
        logits, targets, owners = answers[head.name]
        values = _per_example(_values(head, metric, logits, targets), owners, len(table))
        table[head.named(metric)] = values
        if metric == "balanced_accuracy" and len(owners) == len(table):
            table[head.named("class")] = targets.argmax(axis=1)
        if head.task == "regression":  # As a share of the error of a constant, like an accuracy.
            constant = regression.errors(metric, targets, np.median(targets, axis=0)).mean()
            values = 1 - values / (constant or 1.0)
        total += head.weight * values
        if head.task != "regression":
            values = _per_example(_credit(head, logits, targets), owners, len(table))
        credit += head.weight * values
    if len(heads) == 1 and (classes := heads[0].named("class")) in table:
        table["label"] = table[classes].astype(str)
    return table.assign(score=total, credit=credit).dropna(subset="score")


def summary(table: pd.DataFrame, heads: Sequence[Head], metrics: Sequence[str]) -> dict[str, float]:
    main, plain = {}, {}
    for head, metric in zip(heads, metrics, strict=True):
        values = table[name := head.named(metric)]
        main[name] = float(values.mean())
        if (classes := head.named("class")) in table:
            plain[head.named("accuracy")] = main[name]
            main[name] = float(values.groupby(table[classes]).mean().mean())
    return main | plain


def _values(head: Head, metric: str, logits: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    if head.task == "regression":
        return np.asarray(regression.errors(metric, targets, logits).mean(axis=1))
    if head.task == "multi_label":
        return np.asarray(((logits > 0) == (targets > 0.5)).mean(axis=1))
    right = logits.argmax(axis=1) == targets.argmax(axis=1)
    # Cross-validation has no answer for a class that the other folds lack.
    return np.where(np.isnan(logits).any(axis=1), np.nan, right)


def _credit(head: Head, logits: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    """Returns 1 for a sure and right answer, and 0 for a sure and wrong one, by the Brier score.

    A served model is calibrated, so the logits get the temperature that suits them.
    """

    def at(temperature: float) -> NDArray[Any]:
        if head.task == "multi_label":
            return np.asarray(1 - ((special.expit(logits / temperature) - targets) ** 2).mean(1))
        errors = special.softmax(logits / temperature, axis=1) - targets
        return np.asarray(1 - (errors**2).sum(axis=1) / 2)

    return max(map(at, _TEMPERATURES), key=np.nansum)


def _per_example(values: NDArray[Any], owners: NDArray[Any], size: int) -> NDArray[Any]:
    return np.asarray(pd.Series(values).groupby(owners).mean().reindex(range(size)))
