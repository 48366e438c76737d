"""Decides whether a model may be pushed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check, Evaluation, OutputScore
from components.core.errors import count
from components.core.features.heads import Head
from components.core.inference import statistics
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import Gate
from components.core.recipe.metrics import direction_of
from components.evaluator import floors, measuring
from components.evaluator.comparison import Baseline, ComparisonResult, compare

_MOST_BEST = 3
_CHANCE = 0.05  # How often a model that has learnt nothing may be blessed.
_MOST_TRIES = 10  # Epochs are so alike that more of them give chance no more tries.


def untested(card: ModelCard, gate: Gate, why: str = "Nothing is held out") -> Evaluation:
    statement = f"{why}, so the model is untested" + (
        ", which gate.allow_untested accepts."
        if gate.allow_untested
        else ". Give data.split a val share, or set gate.allow_untested."
    )
    check = Check(passed=gate.allow_untested, statement=statement)
    return Evaluation(model=card.id, split=None, counts=card.unit, checks=[check], best=[card.id])


@dataclass(frozen=True)
class Circumstances:
    """What the gate knows of the data and the training, beside the predictions."""

    skewed: Collection[str] | None = None  # The outputs whose classes are skewed in all the data.
    slices: Sequence[str] = ()
    epochs: int = 1  # Of which the best was chosen by val.


def judge(
    candidate: Scored,
    split: str,
    gate: Gate,
    earlier: Sequence[Baseline] = (),
    known: Circumstances = Circumstances(),
) -> Evaluation:
    card = candidate.card
    if any(candidate.unseen(head).empty for head in card.heads):
        return untested(card, gate, f"All of {split} has been trained on")
    skewed = measuring.skewed_outputs(candidate) if known.skewed is None else known.skewed
    evaluation = measuring.measure(candidate, split, skewed, known.slices)
    tries = min(max(known.epochs, 1), _MOST_TRIES) if split == "val" else 1
    for head in (head for head in card.heads if head.weight):
        rows, score = candidate.unseen(head), evaluation.outputs[head.name]
        evaluation.checks.append(check := _beats_a_constant(head, rows, score, split))
        if check.passed and gate.significance is not None:
            evaluation.checks.append(_beats_chance(head, rows, tries))
        evaluation.checks += floors.of_classes(card, head, score, gate, earlier)
    evaluation.checks += [*floors.of_slices(evaluation, gate), *floors.of_targets(evaluation)]
    for kind, bounds in (("min", gate.min), ("max", gate.max)):
        for name, bound in bounds.items():
            value = evaluation.metrics[name]
            passed = value >= bound if kind == "min" else value <= bound
            verb = "meets" if passed else "is below" if kind == "min" else "is above"
            statement = f"{name} {value:.4f} {verb} gate.{kind}.{name} ({bound:g})."
            evaluation.checks.append(Check(passed=passed, statement=statement))
    versions = max((other.version for other in earlier), default=0)
    compared = [compare(candidate, other, gate, skewed, versions) for other in earlier]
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
        if not any(floors.classes_of(best) >= floors.classes_of(other) for best in kept):
            kept.append(other)
    return [best.id for best in kept[:_MOST_BEST]]


def _beats_a_constant(head: Head, rows: pd.DataFrame, score: OutputScore, split: str) -> Check:
    if head.task == "classification" and len(score.per_class) == 1:
        statement = f"{split} holds a single class, so no model can beat a constant answer."
        return Check(passed=False, statement=statement)
    name, constant = TASKS[head.task].constant(head, rows, score.main_metric == "balanced_accuracy")
    value = score.metrics[name]
    passed = value > constant + 1e-9 if direction_of(name) == "max" else value < constant
    verb = "beats" if passed else "doesn't beat"
    statement = f"{head.named(name)} {value:.4f} {verb} the best constant answer ({constant:.4f})."
    return Check(passed=passed, statement=statement)


def _beats_chance(head: Head, rows: pd.DataFrame, tries: int) -> Check:
    """Tests whether the predictions have anything to do with the labels."""
    # By chance, being right about one class in a group makes no other class there likelier right.
    trial = ["group", "label"] if head.task == "classification" else ["group"]
    numbers = rows.groupby(trial).ngroup()
    agreement = statistics.by_group(TASKS[head.task].agreement(head, rows), numbers)
    chance = min(tries * statistics.chance_of_such_a_loss(-agreement), 1)
    subject = f"Its predictions{f' of {head.name}' * bool(head.key)}"
    figure = f"p = {chance:.2g}" if chance >= 1e-4 else "p < 0.0001"
    figure += ", as the best of several epochs" * (tries > 1)
    if chance <= _CHANCE:
        return Check(passed=True, statement=f"{subject} beat chance ({figure}).")
    trials = count(len(agreement), "independent example")
    return Check(
        passed=False,
        statement=f"{subject} could be chance ({figure}), on {trials}. Check the labels, or hold "
        "more examples out.",
    )
