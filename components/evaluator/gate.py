"""Computes the metrics, and decides whether a model may be pushed."""

from typing import Literal

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from components.evaluator.evaluation import Check, ClassScore, Evaluation
from components.recipe.schema import Gate
from components.trainer.export.card import ModelCard
from components.validator.balance import is_skewed

_LEAST_PROBABILITY = 1e-12


def judge(
    predictions: pd.DataFrame | None, split: str | None, card: ModelCard, gate: Gate
) -> Evaluation:
    counts: Literal["images", "crops"] = "crops" if card.cuts_boxes else "images"
    if predictions is None:
        statement = "Nothing is held out, so the model is untested" + (
            ", which gate.allow_untested accepts."
            if gate.allow_untested
            else ". Give data.split a val share, or set gate.allow_untested."
        )
        check = Check(passed=gate.allow_untested, statement=statement)
        return Evaluation(
            split=None, counts=counts, examples=0, metrics={}, per_class={}, checks=[check]
        )

    present = sorted(set(predictions.label))
    precision, recall, f1, support = precision_recall_fscore_support(
        predictions.label, predictions.predicted, labels=present, zero_division=0
    )
    metrics = {
        "accuracy": float((predictions.label == predictions.predicted).mean()),
        "balanced_accuracy": float(recall.mean()),
        "top5_accuracy": float((predictions.label_rank <= 5).mean()),
        "macro_f1": float(f1.mean()),
        "loss": float(-np.log(predictions.label_probability.clip(lower=_LEAST_PROBABILITY)).mean()),
    }
    per_class = {
        name: ClassScore(precision=p, recall=r, count=n)
        for name, p, r, n in zip(present, precision, recall, support, strict=True)
    }
    checks = [_beats_a_constant(metrics, support.tolist(), split)]
    for kind, bounds in (("min", gate.min), ("max", gate.max)):
        for name, bound in bounds.items():
            passed = metrics[name] >= bound if kind == "min" else metrics[name] <= bound
            verb = "meets" if passed else "is below" if kind == "min" else "is above"
            statement = f"{name} {metrics[name]:.4f} {verb} gate.{kind}.{name} ({bound:g})."
            checks.append(Check(passed=passed, statement=statement))
    return Evaluation(
        split=split,
        counts=counts,
        examples=len(predictions),
        metrics=metrics,
        per_class=per_class,
        checks=checks,
    )


def _beats_a_constant(metrics: dict[str, float], sizes: list[int], split: str | None) -> Check:
    if len(sizes) == 1:
        statement = (
            f"{split} holds a single class, so no model can beat a constant answer. Add images."
        )
        return Check(passed=False, statement=statement)
    name = "balanced_accuracy" if is_skewed(sizes) else "accuracy"
    constant = max(sizes) / sum(sizes) if name == "accuracy" else 1 / len(sizes)
    passed = metrics[name] > constant + 1e-9
    verb = "beats" if passed else "doesn't beat"
    statement = (
        f"{name} {metrics[name]:.4f} {verb} always answering the same class ({constant:.4f})."
    )
    return Check(passed=passed, statement=statement)
