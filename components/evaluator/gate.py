"""Computes the metrics, and decides whether a model may be pushed."""

from collections.abc import Iterator, Sequence

import pandas as pd

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check, Evaluation, OutputScore
from components.core.errors import some
from components.core.features.heads import Head
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.recipe.metrics import direction_of
from components.core.recipe.schema import Gate
from components.evaluator.comparison import Baseline, ComparisonResult, compare

_MOST_BEST = 3


def untested(card: ModelCard, gate: Gate, why: str = "Nothing is held out") -> Evaluation:
    statement = f"{why}, so the model is untested" + (
        ", which gate.allow_untested accepts."
        if gate.allow_untested
        else ". Give data.split a val share, or set gate.allow_untested."
    )
    check = Check(passed=gate.allow_untested, statement=statement)
    return Evaluation(model=card.id, split=None, counts=card.unit, checks=[check], best=[card.id])


def judge(
    candidate: Scored, split: str, gate: Gate, earlier: Sequence[Baseline] = ()
) -> Evaluation:
    card = candidate.card
    evaluation = Evaluation(model=card.id, split=split, counts=card.unit)
    for head in card.heads:
        table = candidate.tables[head.name]
        rows = table[~table.trained_on]
        if rows.empty:
            return untested(card, gate, f"All of {split} has been trained on")
        evaluation.examples = max(evaluation.examples, rows.example.nunique())
        evaluation.left_out = max(evaluation.left_out, table.example[table.trained_on].nunique())
        score = evaluation.outputs[head.name] = TASKS[head.task].score(head, rows)
        evaluation.metrics |= {head.named(name): value for name, value in score.metrics.items()}
        score.main_metric = TASKS[head.task].constant(head, rows)[0]
        if head.weight:
            evaluation.checks.append(_beats_a_constant(head, rows, score, split))
            evaluation.checks += _class_floors(head, score, gate, earlier)
    for kind, bounds in (("min", gate.min), ("max", gate.max)):
        for name, bound in bounds.items():
            value = evaluation.metrics[name]
            passed = value >= bound if kind == "min" else value <= bound
            verb = "meets" if passed else "is below" if kind == "min" else "is above"
            statement = f"{name} {value:.4f} {verb} gate.{kind}.{name} ({bound:g})."
            evaluation.checks.append(Check(passed=passed, statement=statement))
    compared = [compare(candidate, other, gate) for other in earlier]
    evaluation.comparisons = [each.comparison for each in compared]
    evaluation.checks += [check for each in compared for check in each.checks]
    evaluation.best = _best(card, earlier, compared)
    return evaluation


def _best(
    card: ModelCard, earlier: Sequence[Baseline], compared: list[ComparisonResult]
) -> list[str]:
    """Returns the next baselines: the better models, and the candidate if none covers it."""
    leads = [(each.lead, other.scored.card) for other, each in zip(earlier, compared, strict=True)]
    better = [other for lead, other in sorted(leads, key=lambda pair: -pair[0]) if lead > 0]
    kept: list[ModelCard] = []
    for other in [*better, card]:
        if not any(_classes_of(best) >= _classes_of(other) for best in kept):
            kept.append(other)
    return [best.id for best in kept[:_MOST_BEST]]


def _classes_of(card: ModelCard) -> set[tuple[str, str]]:
    return {(head.name, name) for head in card.heads for name in head.classes or [""]}


def _beats_a_constant(head: Head, rows: pd.DataFrame, score: OutputScore, split: str) -> Check:
    if head.task == "classification" and len(score.per_class) == 1:
        statement = f"{split} holds a single class, so no model can beat a constant answer."
        return Check(passed=False, statement=statement)
    name, constant = TASKS[head.task].constant(head, rows)
    value = score.metrics[name]
    passed = value > constant + 1e-9 if direction_of(name) == "max" else value < constant
    verb = "beats" if passed else "doesn't beat"
    statement = f"{head.named(name)} {value:.4f} {verb} the best constant answer ({constant:.4f})."
    return Check(passed=passed, statement=statement)


def _class_floors(
    head: Head, score: OutputScore, gate: Gate, earlier: Sequence[Baseline]
) -> Iterator[Check]:
    sizes = {
        name: score.per_class[name].count if name in score.per_class else 0 for name in head.classes
    }
    few = {name: size for name, size in sizes.items() if size < gate.min_class_examples}
    known = {name for other in earlier[:1] for _, name in _classes_of(other.scored.card)}
    new = [name for name in head.classes if known and name not in known]
    if new:
        recalls = (
            f"{name} (recall {score.per_class[name].recall:.3f})" if sizes[name] else name
            for name in new
        )
        yield Check(passed=True, statement=f"New, and judged by floors: {some(recalls, 10)}.")
    if few and (new or gate.min_class_recall is not None or gate.max_class_drop is not None):
        listed = some((f"{name} ({size})" for name, size in few.items()), 10)
        yield Check(passed=True, statement=f"Too few held-out examples to judge: {listed}.")
    if gate.min_class_recall is not None and head.classes:
        low = [
            f"{name} ({of_class.recall:.3f})"
            for name, of_class in score.per_class.items()
            if name not in few and of_class.recall < gate.min_class_recall
        ]
        statement = (
            f"{head.named('recall')} is below gate.min_class_recall ({gate.min_class_recall:g}) "
            f"for {some(low, 10) or 'no class'}."
        )
        yield Check(passed=not low, statement=statement)
