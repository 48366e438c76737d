"""Compares the candidate with an earlier model, example by example."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import pandas as pd

from components.core.artifacts.evaluation import Check, Comparison, OutputScore
from components.core.errors import some
from components.core.features.heads import Head
from components.core.inference import statistics
from components.core.inference.scoring import Scored, shared_outputs
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import Gate
from components.core.recipe.metrics import direction_of

# The one in service has passed the gate, so with time it is a little lucky too.
_LEAST_SHARE_IN_SERVICE = 0.4


class Baseline(NamedTuple):
    version: int
    in_service: bool
    scored: Scored


class ComparisonResult(NamedTuple):
    comparison: Comparison
    checks: list[Check]
    lead: float  # The earlier model's largest, on any output and as a share. 0 where it has none.


def level(significance: float, in_service: bool, versions: int) -> float:
    """Returns the p-value below which a loss to this earlier model refuses the candidate.

    The best so far is the luckiest of all the `versions`, so it gets a share of the significance
    that falls with their number. An equally good model is then refused no more often with time.
    """
    least = _LEAST_SHARE_IN_SERVICE if in_service else 0
    return significance * (least + (1 - least) / versions)


def _gain(metric: str, candidate: float, earlier: float) -> float:
    return candidate - earlier if direction_of(metric) == "max" else earlier - candidate


def compare(
    candidate: Scored, earlier: Baseline, gate: Gate, skewed: Collection[str], versions: int
) -> ComparisonResult:
    refused_below = gate.significance and level(gate.significance, earlier.in_service, versions)
    is_same_data = candidate.card.data == earlier.scored.card.data
    must_improve = gate.must_improve and earlier.in_service and is_same_data
    result = Comparison(version=earlier.version, in_service=earlier.in_service)
    checks, lead = [], 0.0
    for own, theirs in shared_outputs(candidate.card, earlier.scored.card):
        task = TASKS[own.task]
        ours, others = candidate.tables[own.name], earlier.scored.tables[own.name]
        known = others.example[others.trained_on].unique()
        result.left_out = max(result.left_out, len(known))
        unfair = {*known, *ours.example[ours.trained_on]}
        ours = task.on_shared(own, theirs, ours[~ours.example.isin(unfair)])
        others = task.on_shared(theirs, own, others[~others.example.isin(unfair)])
        if earlier.in_service:
            result.new_classes += [name for name in own.classes if name not in theirs.classes]
        if ours.empty:
            continue
        result.examples = max(result.examples, ours.example.nunique())
        scores = task.score(own, ours), task.score(theirs, others)
        result.candidate |= {own.named(name): value for name, value in scores[0].metrics.items()}
        result.earlier |= {own.named(name): value for name, value in scores[1].metrics.items()}
        if own.weight:
            pair = _Pair(own, ours, others, own.name in skewed)
            check, behind = _paired(pair, result, refused_below, must_improve)
            checks += [check, *_class_checks(own, *scores, result.name, gate)]
            lead = max(lead, behind)
    for name in gate.max_drop.keys() & result.candidate.keys():
        drop = -_gain(name, result.candidate[name], result.earlier[name])
        most = gate.max_drop[name]
        passed = drop <= most + 1e-12
        limit = f"{'within' if passed else 'past'} gate.max_drop.{name} ({most:g})"
        statement = f"{_figures(result, name)} is {limit}."
        checks.append(Check(passed=passed, statement=statement))
    if not result.examples:
        checks.append(_nothing_in_common(result, gate))
    return ComparisonResult(result, checks, lead)


def _figures(result: Comparison, name: str) -> str:
    ours, theirs = result.candidate[name], result.earlier[name]
    aside = f"{result.without}," if result.without else ""
    return f"{name} {ours:.4f} against {theirs:.4f} of {result.name}{aside}"


def _nothing_in_common(result: Comparison, gate: Gate) -> Check:
    if not result.left_out:
        statement = f"It shares no output or class with {result.name}, so only the floors judge it."
        return Check(passed=True, statement=statement)
    return Check(
        passed=gate.significance is None,
        statement=f"It can't be compared with {result.name}, which was trained on all the held-out "
        "examples of their shared classes.",
    )


class _Pair(NamedTuple):
    """One output's rows from both models, on the same examples."""

    head: Head
    ours: pd.DataFrame
    theirs: pd.DataFrame
    is_skewed: bool


def _paired(
    pair: _Pair, result: Comparison, refused_below: float | None, must_improve: bool
) -> tuple[Check, float]:
    head, task = pair.head, TASKS[pair.head.task]
    metric, own_parts = task.parts(head, pair.ours, pair.is_skewed)
    gains = own_parts - task.parts(head, pair.theirs, pair.is_skewed)[1]
    gains *= 1 if direction_of(metric) == "max" else -1
    # A group's members, an image's crops and a record's items stand or fall together.
    chance = statistics.chance_of_such_a_loss(statistics.by_group(gains, pair.ours.group))
    result.p_values[head.named(metric)] = chance
    figures = _figures(result, head.named(metric))
    if gains.sum() >= -1e-12:
        return Check(passed=True, statement=f"{figures} is no worse."), 0.0
    lead = -gains.sum() / max(own_parts.sum(), 1e-12)
    if refused_below is not None and chance < refused_below:
        verdict = f"worse, beyond chance (p = {chance:.2g})."
        return Check(passed=False, statement=f"{figures} is {verdict}"), lead
    if must_improve:
        verdict = "lower on the same data, which gate.must_improve refuses."
        return Check(passed=False, statement=f"{figures} is {verdict}"), lead
    verdict = f"worse, within chance (p = {chance:.2g}), so it isn't refused."
    if refused_below is None:
        verdict = f"worse (p = {chance:.2g}), which gate.significance allows."
    check = Check(passed=True, statement=f"{figures} is {verdict}", is_warning=result.in_service)
    return check, lead


def _class_checks(
    head: Head, ours: OutputScore, theirs: OutputScore, other: str, gate: Gate
) -> Iterator[Check]:
    if gate.max_class_drop is None or not ours.per_class:
        return
    fallen = [
        f"{name} ({theirs.per_class[name].recall:.3f} to {score.recall:.3f})"
        for name, score in ours.per_class.items()
        if score.count >= gate.min_class_examples
        and theirs.per_class[name].recall - score.recall > gate.max_class_drop + 1e-12
    ]
    statement = (
        f"Against {other}, {head.named('recall')} falls past gate.max_class_drop "
        f"({gate.max_class_drop:g}) for {some(fallen, 10) or 'no class'}."
    )
    yield Check(passed=not fallen, statement=statement)
