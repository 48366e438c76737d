"""The gate's checks of one model by itself: against chance, and against what the recipe asks."""

import math
from collections.abc import Collection, Iterator

import pandas as pd
from scipy import stats

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import (
    Check,
    Evaluation,
    OutputScore,
    stated_chance,
    warning,
)
from components.core.errors import count, some
from components.core.features.heads import Head
from components.core.inference import statistics
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import Gate, by_class
from components.core.recipe.metrics import direction_of

# A model that has learnt nothing may be blessed 5% of the time, and the test is approximate.
CHANCE = 0.04
_WEAK = 0.7  # A new class with a lower recall is warned of.
# The targets are costly from this loss of accuracy on, or from this share of unsure answers.
_COSTLY_DROP, _COSTLY_UNSURE = 0.03, 0.2


def beats_a_constant(head: Head, rows: pd.DataFrame, score: OutputScore, split: str) -> Check:
    if head.task == "classification" and len(score.per_class) == 1:
        statement = f"{split} holds a single class, so no model can beat a constant answer."
        return Check(passed=False, statement=statement)
    name, constant = TASKS[head.task].constant(head, rows, score.main_metric == "balanced_accuracy")
    value = score.metrics[name]
    passed = value > constant + 1e-9 if direction_of(name) == "max" else value < constant
    verb = "beats" if passed else "doesn't beat"
    statement = f"{head.named(name)} {value:.4f} {verb} the best constant answer ({constant:.4f})."
    return Check(passed=passed, statement=statement)


def beats_chance(head: Head, rows: pd.DataFrame) -> Check:
    """Tests whether the predictions have anything to do with the labels."""
    # By chance, being right about one class in a group makes no other class there likelier right.
    trial = ["group", "label"] if head.task == "classification" else ["group"]
    numbers = rows.groupby(trial).ngroup()
    agreement = statistics.by_group(TASKS[head.task].agreement(head, rows), numbers)
    chance = statistics.chance_of_such_a_loss(-agreement)
    subject = f"Its predictions{f' of {head.name}' * bool(head.key)}"
    test = stated_chance(chance, CHANCE)
    if chance <= CHANCE:
        return Check(passed=True, statement=f"{subject} beat chance ({test}).")
    trials = count(len(agreement), "independent example")
    return Check(
        passed=False,
        statement=f"{subject} could be chance ({test}), on {trials}. Check the labels, or hold "
        "more examples out.",
    )


def of_metrics(evaluation: Evaluation, gate: Gate) -> Iterator[Check]:
    for kind, bounds in (("min", gate.min), ("max", gate.max)):
        for name, bound in bounds.items():
            if (value := evaluation.metrics.get(name)) is None:
                yield _unmeasured(name, kind)
                continue
            passed = value >= bound if kind == "min" else value <= bound
            verb = "meets" if passed else "is below" if kind == "min" else "is above"
            statement = f"{name} {value:.4f} {verb} gate.{kind}.{name} ({bound:g})."
            yield Check(passed=passed, statement=statement)


def _unmeasured(metric: str, key: str) -> Check:
    statement = f"{metric} is unmeasured for this model and data, so gate.{key}.{metric} isn't met."
    return Check(passed=False, statement=statement)


def of_classes(
    card: ModelCard, head: Head, score: OutputScore, gate: Gate, new: Collection[str]
) -> Iterator[Check]:
    """Checks each class's recall. The model in service lacks the classes that are `new`."""
    recalls = {name: own.recall for name, own in score.per_class.items()}
    sizes = {name: score.per_class[name].count if name in recalls else 0 for name in head.classes}
    few = {name: size for name, size in sizes.items() if size < gate.min_class_examples}
    all_names = [name for other in card.heads for name in other.classes]
    floors = by_class("gate.min_class_recall", gate.min_class_recall, head.classes, all_names)
    yield from _of_new_classes(new, recalls, sizes, floors)
    judged = {*new, *floors} if gate.max_class_drop is None else head.classes
    if unjudged := [f"{name} ({size})" for name, size in few.items() if name in judged]:
        yield warning(f"Too few held-out examples to judge: {some(unjudged, 10)}.")
    if floors:
        is_one = not isinstance(gate.min_class_recall, dict)
        low = [
            f"{name} ({recalls[name]:.3f}{'' if is_one else f', under {floor:g}'})"
            for name, floor in floors.items()
            if name not in few and recalls[name] < floor
        ]
        key = "gate.min_class_recall" + (f" ({gate.min_class_recall:g})" if is_one else "")
        statement = f"{head.named('recall')} is below {key} for {some(low, 10) or 'no class'}."
        yield Check(passed=not low, statement=statement)


def _of_new_classes(
    new: Collection[str], recalls: dict[str, float], sizes: dict[str, int], floors: dict[str, float]
) -> Iterator[Check]:
    weak = [name for name in new if recalls.get(name, 1) < _WEAK and name not in floors]
    for name in weak[:5]:
        yield warning(
            f"The new class {name} has a recall of {recalls[name]:.2f}, on "
            f"{count(sizes[name], 'example')}. Set gate.min_class_recall to refuse such a model."
        )
    others = [name for name in new if name not in weak[:5]]
    if listed := [f"{n} (recall {recalls[n]:.2f})" if n in recalls else n for n in others]:
        yield Check(passed=True, statement=f"New in this model: {some(listed, 10)}.")


def of_slices(evaluation: Evaluation, gate: Gate) -> Iterator[Check]:
    judged = [own for own in evaluation.slices if own.examples >= gate.min_class_examples]
    for metric, bound in gate.min_slice.items():
        if metric not in evaluation.metrics:
            yield _unmeasured(metric, "min_slice")
            continue
        sign = 1 if direction_of(metric) == "max" else -1
        failing = [
            f"{own.title} ({own.metrics[metric]:.3f})"
            for own in judged
            if sign * own.metrics.get(metric, bound) < sign * bound - 1e-12
        ]
        statement = f"{metric} is worse than gate.min_slice.{metric} ({bound:g}) for "
        yield Check(passed=not failing, statement=f"{statement}{some(failing, 10) or 'no slice'}.")
    few = [f"{own.title} ({own.examples})" for own in evaluation.slices if own not in judged]
    if few and gate.min_slice:
        yield warning(f"Too few held-out examples to judge: {some(few, 10)}.")


def of_decisions(card: ModelCard, evaluation: Evaluation, level: float | None) -> Iterator[Check]:
    """Checks that the rule does what the recipe asks. With no `level`, it only warns."""
    for head in card.heads:
        yield from _of_cost(head, evaluation.outputs[head.name])
    yield from _of_targets(evaluation, level)
    scores = [score.decisions for score in evaluation.outputs.values() if score.decisions]
    # An image is unknown to all outputs alike, but for a class with a target for its recall.
    worst = min(scores, key=lambda score: score.unknown_p_value, default=None)
    if card.decisions and worst and worst.unknown_p_value < (level or CHANCE):
        test = stated_chance(worst.unknown_p_value, level or CHANCE)
        many = f"{worst.unknown:.1%} of these {evaluation.counts}"
        statement = (
            f"It calls {'a share of the good parts' if card.passing else many} unknown, which is "
            f"over twice the {100 * (card.decisions.settings.unknown or 0):g}% of decision.unknown "
            f"({test}). Train on images like these, name related photos with data.group, or set "
            "decision.unknown to null."
        )
        yield Check(passed=False, statement=statement) if level else warning(statement)


def _of_cost(head: Head, score: OutputScore) -> Iterator[Check]:
    # What passing and failing cost is told by the false alarms.
    if not (decisions := score.decisions) or all(own.is_of_passing for own in decisions.targets):
        return
    name = "accuracy" if head.task == "classification" else "macro_f1"
    served, plain = score.metrics[name], decisions.metrics_without_rule[name]
    if plain - served >= _COSTLY_DROP:
        yield warning(
            f"The targets are costly: they take {head.named(name)} from {plain:.3f} down to "
            f"{served:.3f}."
        )
    if decisions.unsure >= _COSTLY_UNSURE:
        yield warning(f"The targets are costly: {decisions.unsure:.0%} of the answers are unsure.")


def _of_targets(evaluation: Evaluation, level: float | None) -> Iterator[Check]:
    scores = (score.decisions for score in evaluation.outputs.values() if score.decisions)
    targets = [target for score in scores for target in score.targets]
    # Among many targets, one would be missed by chance alone.
    chances = stats.false_discovery_control([target.p_value for target in targets])
    for target, chance in zip(targets, chances, strict=True):
        about = f"{target.wanted:g} for the {target.title}"
        if not target.is_met_by(target.supported):
            bound = (math.ceil if target.is_ceiling else math.floor)(100 * target.supported) / 100
            yield warning(
                f"The data can't support a target of {about}. From "
                f"{count(target.examples, 'example')}, {bound:g} is what can be promised."
            )
        if target.value is None:
            continue
        if target.is_met_by(target.value):
            statement = f"The held-out examples give {target.value:.3f}, and meet the target of"
            yield Check(passed=True, statement=f"{statement} {about}.")
            continue
        miss = f"The held-out examples give {target.value:.3f}, and miss the target of {about}"
        if level is None:
            yield warning(f"{miss}.")
        elif chance >= level:
            yield warning(f"{miss}, within chance ({stated_chance(chance, level)}).")
        else:
            statement = f"{miss}, beyond chance ({stated_chance(chance, level)})."
            yield Check(passed=False, statement=f"{statement} Add examples, or ease the target.")
