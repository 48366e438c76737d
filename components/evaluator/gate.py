"""Decides whether a model may be pushed.

To add a check, write a function in checks.py that yields `Check`s, and call it in `judge`.
"""

from collections.abc import Collection, Sequence

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check, Evaluation
from components.core.inference.scoring import Scored
from components.core.recipe.gate import Gate
from components.evaluator import checks, measuring, passing_checks
from components.evaluator.comparison import Baseline, ComparisonResult, compare

_MOST_BEST = 3
# Where most held-out examples are copies, the last few may well be copies that weren't found.
_FEWEST_AMONG_COPIES = 30


def untested(card: ModelCard, gate: Gate, why: str = "Nothing is held out") -> Evaluation:
    statement = f"{why}, so the model is untested" + (
        ", which gate.allow_untested accepts."
        if gate.allow_untested
        else ". Hold out examples that are new to it, as with data.split, or set "
        "gate.allow_untested."
    )
    check = Check(passed=gate.allow_untested, statement=statement)
    return Evaluation(model=card.id, split=None, counts=card.unit, checks=[check], best=[card.id])


def judge(
    candidate: Scored,
    split: str,
    gate: Gate,
    earlier: Sequence[Baseline] = (),
    skewed: Collection[str] | None = None,
    slices: Sequence[str] = (),
) -> Evaluation:
    """Applies every check. `skewed` are the outputs whose classes are skewed in all the data."""
    card, (left, _, copies) = candidate.card, candidate.sizes
    if copies and left < min(copies, _FEWEST_AMONG_COPIES):
        why = f"{copies:,} {card.unit} of {split} have a copy in train, which leaves {left}"
        return untested(card, gate, why).model_copy(update={"leaked": copies})
    if any(candidate.unseen(head).empty for head in card.heads):
        return untested(card, gate, f"All of {split} has been trained on")
    skewed = measuring.skewed_outputs(candidate) if skewed is None else skewed
    evaluation = measuring.measure(candidate, split, skewed, slices)
    known = {name for other in earlier[:1] for _, name in _classes_of(other.scored.card)}
    for head in (head for head in card.heads if head.weight):
        rows, score = candidate.unseen(head), evaluation.outputs[head.name]
        if score.pass_or_fail:
            evaluation.checks += passing_checks.of_what_is_unmeasured(evaluation)
            evaluation.checks += passing_checks.of_odd_parts(card, rows, split)
            evaluation.checks += passing_checks.of_verdicts(rows, split, gate)
        else:
            evaluation.checks.append(check := checks.beats_a_constant(head, rows, score, split))
            if check.passed and gate.significance is not None:
                evaluation.checks.append(checks.beats_chance(head, rows))
        new = [name for name in head.classes if known and name not in known]
        evaluation.checks += checks.of_classes(card, head, score, gate, new)
    evaluation.checks += checks.of_slices(evaluation, gate)
    evaluation.checks += checks.of_decisions(card, evaluation, gate.significance)
    evaluation.checks += checks.of_metrics(evaluation, gate)
    versions = max((other.version for other in earlier), default=0)
    compared = [compare(candidate, other, gate, skewed, versions) for other in earlier]
    evaluation.comparisons = [each.comparison for each in compared]
    evaluation.checks += [check for each in compared for check in each.checks]
    evaluation.best = _best(card, earlier, compared)
    return evaluation


def _classes_of(card: ModelCard) -> set[tuple[str, str]]:
    return {(head.name, name) for head in card.heads for name in head.classes or [""]}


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
