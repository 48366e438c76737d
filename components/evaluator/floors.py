"""The gate's checks of single classes and slices, and its warnings about the decisions' targets."""

import math
from collections.abc import Iterator, Sequence

from components.core.artifacts.card import ModelCard
from components.core.artifacts.evaluation import Check, Evaluation, OutputScore, warning
from components.core.errors import count, some
from components.core.features.heads import Head
from components.core.recipe.gate import Gate, by_class
from components.core.recipe.metrics import direction_of
from components.evaluator.comparison import Baseline

_WEAK = 0.7  # A new class with a lower recall is warned of.


def classes_of(card: ModelCard) -> set[tuple[str, str]]:
    return {(head.name, name) for head in card.heads for name in head.classes or [""]}


def of_classes(
    card: ModelCard, head: Head, score: OutputScore, gate: Gate, earlier: Sequence[Baseline]
) -> Iterator[Check]:
    recalls = {name: own.recall for name, own in score.per_class.items()}
    # Where a recall was asked for, the decisions are what give it.
    for target in score.decisions.targets if score.decisions else ():
        if target.metric == "recall" and target.value is not None:
            recalls[target.name] = target.value
    sizes = {name: score.per_class[name].count if name in recalls else 0 for name in head.classes}
    few = {name: size for name, size in sizes.items() if size < gate.min_class_examples}
    all_names = [name for _, name in classes_of(card)]
    floors = by_class("gate.min_class_recall", gate.min_class_recall, head.classes, all_names)
    known = {name for other in earlier[:1] for _, name in classes_of(other.scored.card)}
    new = [name for name in head.classes if known and name not in known]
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
    new: list[str], recalls: dict[str, float], sizes: dict[str, int], floors: dict[str, float]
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
        sign = 1 if direction_of(metric) == "max" else -1
        failing = [
            f"{own.title} ({own.metrics[metric]:.3f})"
            for own in judged
            if sign * own.metrics[metric] < sign * bound - 1e-12
        ]
        statement = f"{metric} is worse than gate.min_slice.{metric} ({bound:g}) for "
        yield Check(passed=not failing, statement=f"{statement}{some(failing, 10) or 'no slice'}.")
    few = [f"{own.title} ({own.examples})" for own in evaluation.slices if own not in judged]
    if few and gate.min_slice:
        yield warning(f"Too few held-out examples to judge: {some(few, 10)}.")


def of_targets(evaluation: Evaluation) -> Iterator[Check]:
    """Warns of a target that the data can't support, or that the held-out examples miss."""
    scores = (score.decisions for score in evaluation.outputs.values() if score.decisions)
    for target in (target for score in scores for target in score.targets):
        about = f"{target.wanted:g} for the {target.title}"
        if target.supported < target.wanted:
            least = math.floor(100 * target.supported) / 100
            yield warning(
                f"The data can't support a target of {about}. From "
                f"{count(target.examples, 'example')}, {least:g} "
                "is what can be promised."
            )
        elif target.value is not None and target.value < target.wanted:
            verdict = "within" if target.interval[1] >= target.wanted else "beyond"
            yield warning(
                f"The held-out examples give {target.value:.3f}, and miss the target of {about}, "
                f"{verdict} chance."
            )
