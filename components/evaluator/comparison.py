"""Compares the candidate with an earlier model, example by example.

The earlier models are the one in service and the best so far, so that small losses can't add up.
Each answers today's examples by its own rule, on the classes that both know. The test is a paired,
one-sided sign-flip test, in which a group, an image's crops and its copies are one trial.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.artifacts.decisions import Target
from components.core.artifacts.evaluation import (
    Check,
    Comparison,
    OutputScore,
    stated_chance,
    warning,
)
from components.core.errors import some
from components.core.features.heads import Head
from components.core.inference import pass_or_fail, statistics
from components.core.inference.scoring import Scored, shared_outputs
from components.core.inference.tasks import TASKS
from components.core.recipe.gate import Gate
from components.core.recipe.metrics import direction_of

# The one in service has passed the gate, so with time it is a little lucky too.
_LEAST_SHARE_IN_SERVICE = 0.4
# A test on few examples passes a large loss as chance, so the loss has a bound too: the drop of an
# accuracy, or the growth of an error as a share. The best so far is lucky, so it gets twice that.
# With less, 200 held-out examples would refuse an equally good model too often.
_MOST_DROP, _MOST_GROWTH = 0.08, 0.15
_MOST_RATE_DROP = 0.3  # The same for the share of defects caught, which are often few.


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


def compare(
    candidate: Scored, earlier: Baseline, gate: Gate, skewed: Collection[str], versions: int
) -> ComparisonResult:
    result = Comparison(version=earlier.version, in_service=earlier.in_service)
    pairs = shared_outputs(candidate.card, earlier.scored.card)
    target = _shared_target(candidate.card, earlier.scored.card)
    if gate.significance:
        # The tests share the level: one for each output, and one for the rate that a target frees.
        tests = max(sum(bool(own.weight) for own, _ in pairs), 1) + bool(target)
        result.level = level(gate.significance, earlier.in_service, versions) / tests
    is_same_data = candidate.card.data == earlier.scored.card.data
    checks, lead = [], 0.0
    for own, theirs in pairs:
        task = TASKS[own.task]
        ours, others = candidate.tables[own.name], earlier.scored.tables[own.name]
        known = others.example[others.trained_on].unique()
        result.left_out = max(result.left_out, len(known))
        unfair = {*known, *ours.example[ours.trained_on]}
        ours, others = (rows[~rows.example.isin(unfair)] for rows in (ours, others))
        # Two models that pass or fail parts are compared by that, whatever classes each knows.
        by_passing = pass_or_fail.applies(ours) and pass_or_fail.applies(others) and len(ours)
        metric, own_checks = None, list[Check]()
        if by_passing:
            metric, own_checks = _test_passing(own, ours, others, target, result, gate)
        elif earlier.in_service:
            result.new_classes += [name for name in own.classes if name not in theirs.classes]
        ours, others = task.on_shared(own, theirs, ours), task.on_shared(theirs, own, others)
        if len(ours):
            scores = task.score(own, ours), task.score(theirs, others)
            _record(own, ours, scores[0].metrics, scores[1].metrics, result)
            own_checks += _class_checks(own, *scores, result.name, gate)
            if own.weight and not by_passing:
                metric, parts = task.parts(own, ours, own.name in skewed)
                changes = parts, task.parts(own, others, own.name in skewed)[1]
                _test(metric := own.named(metric), *changes, ours.group, result)
        elif not by_passing:
            own_checks.append(_nothing_in_common(own, theirs, result))
        if own.weight and metric:
            checks.append(verdict(metric, result, gate, is_same_data))
            lead = max(lead, _drop(result, metric) / max(result.candidate[metric], 1e-12))
        checks += own_checks if own.weight else []
    for name in sorted(gate.max_drop.keys() & result.candidate.keys()):
        passed = _drop(result, name) <= gate.max_drop[name]
        limit = f"{'within' if passed else 'past'} gate.max_drop.{name} ({gate.max_drop[name]:g})"
        checks.append(Check(passed=passed, statement=f"{_figures(result, name)} is {limit}."))
    return ComparisonResult(result, checks, lead)


def _record(
    head: Head,
    rows: pd.DataFrame,
    ours: dict[str, float],
    theirs: dict[str, float],
    result: Comparison,
) -> None:
    result.examples = max(result.examples, rows.example.nunique())
    result.candidate |= {head.named(name): value for name, value in ours.items()}
    result.earlier |= {head.named(name): value for name, value in theirs.items()}


def _shared_target(candidate: ModelCard, earlier: ModelCard) -> Target | None:
    """Returns the one target that set both thresholds on the defect score, if there is one."""
    ours, theirs = (
        [target for target in card.decisions.targets if target.is_of_passing]
        if card.decisions
        else []
        for card in (candidate, earlier)
    )
    asked = [[(target.metric, target.wanted) for target in own] for own in (ours, theirs)]
    return ours[0] if len(ours) == 1 and asked[0] == asked[1] else None


def _test_passing(
    head: Head,
    ours: pd.DataFrame,
    theirs: pd.DataFrame,
    target: Target | None,
    result: Comparison,
    gate: Gate,
) -> tuple[str | None, list[Check]]:
    """Adds the figures and tests of pass or fail to the `result`.

    It returns the name of `auroc` if that is measured, and the check of the rate that the shared
    `target` leaves free. `auroc` needs no threshold, so it compares models with any targets.
    """
    earlier = pass_or_fail.metrics(theirs)
    _record(head, ours, pass_or_fail.metrics(ours), earlier, result)

    def test(metric: str) -> str:
        parts = (pass_or_fail.parts(rows, metric) for rows in (ours, theirs))
        _test(head.named(metric), next(parts), next(parts), ours.group, result)
        return head.named(metric)

    if "auroc" not in earlier:
        figures = _figures(result, head.named(next(iter(earlier))))
        return None, [Check(passed=True, statement=f"{figures} is all that can be compared.")]
    auroc = test("auroc")
    # A model that misses the target has bought its other rate with that.
    if target is None or _misses_beyond_chance(target, theirs):
        return auroc, []
    rate = test("caught" if target.is_ceiling else "false_alarms")
    chance, figures = result.p_values[rate], _figures(result, rate)
    outcome = stated_chance(chance, result.level)
    if _drop(result, rate) <= 0:
        return auroc, [Check(passed=True, statement=f"{figures} is no worse ({outcome}).")]
    # Two thresholds differ by the luck of their samples, so a moderate loss must be beyond chance.
    passed = not result.level or chance >= result.level
    statement = f"{figures} is worse, {'within' if passed else 'beyond'} chance ({outcome})."
    bound = _MOST_RATE_DROP * (1 if result.in_service else 2)
    if passed and _drop(result, rate) > bound and rate not in gate.max_drop:
        passed = False
        statement = (
            f"{figures} is worse by more than {bound:g}, which is too much to put down to chance. "
            f"Hold more examples out, or allow it with gate.max_drop.{rate}."
        )
    is_warning = passed and result.in_service
    return auroc, [Check(passed=passed, statement=statement, is_warning=is_warning)]


def _misses_beyond_chance(target: Target, rows: pd.DataFrame) -> bool:
    judged = rows[rows.is_defect != target.is_ceiling]
    wrong = (judged.passed != target.is_ceiling).sum()
    allowed = target.wanted if target.is_ceiling else 1 - target.wanted
    return bool(statistics.lower_bound(wrong, len(judged)) > allowed)


def _drop(result: Comparison, metric: str) -> float:
    """Returns how much worse the candidate is, without the error of rounding."""
    gain = result.candidate[metric] - result.earlier[metric]
    return round(-gain if direction_of(metric) == "max" else gain, 12)


def _figures(result: Comparison, name: str) -> str:
    ours, theirs = result.candidate[name], result.earlier[name]
    aside = f"{result.without}," if result.without else ""
    return f"{name} {ours:.4f} against {theirs:.4f} of {result.name}{aside}"


def _nothing_in_common(own: Head, theirs: Head, result: Comparison) -> Check:
    shared = len(set(own.classes) & set(theirs.classes))
    is_related = not own.classes or shared > (own.task == "classification")
    why = "no held-out example is new to both" if is_related else "they share too few classes"
    statement = f"It can't be compared with {result.name}{f' on {own.name}' * bool(own.key)}"
    statement += f", since {why}."
    if not (result.in_service or is_related):
        return Check(passed=True, statement=statement)
    return Check(passed=False, statement=f"{statement} To publish it, give --accept REASON.")


def _test(
    name: str,
    ours: NDArray[np.float64],
    theirs: NDArray[np.float64],
    groups: pd.Series,
    result: Comparison,
) -> None:
    """Adds one metric's paired test to the `result`. It takes each row's part of the metric."""
    is_share = direction_of(name) == "max"
    gains = (ours - theirs) * (1 if is_share else -1)
    # A group's members, an image's crops and a record's items stand or fall together.
    gains = statistics.by_group(gains, groups)
    # Even where both agree on all, they may differ on a kind of example that wasn't drawn.
    unseen = max(1 / len(gains), float(np.max(ours))) if is_share else 0.0
    result.p_values[name] = statistics.chance_of_such_a_loss(gains)
    result.possible_loss[name] = statistics.largest_likely_loss(gains, unseen, result.level or 0.05)


def verdict(metric: str, result: Comparison, gate: Gate, is_same_data: bool) -> Check:
    """Decides by one metric's figures and test, which the `result` holds."""
    drop, chance = _drop(result, metric), result.p_values[metric]
    figures, test = _figures(result, metric), stated_chance(chance, result.level)
    bound = _MOST_DROP if direction_of(metric) == "max" else _MOST_GROWTH * result.earlier[metric]
    bound *= 1 if result.in_service else 2
    possible = result.possible_loss[metric]
    missed = f" This test could have missed a loss of up to {possible:.2g}." * (possible > 0)
    if drop <= 0:
        return Check(passed=True, statement=f"{figures} is no worse ({test}).{missed}")
    if result.level and chance < result.level:
        refusal = f"worse, beyond chance ({test})."
    elif gate.must_improve and result.in_service and is_same_data:
        refusal = "worse on the same data, which gate.must_improve refuses."
    elif not drop <= bound and metric not in gate.max_drop:
        refusal = (
            f"worse by more than {bound:.2g}, which is too much to put down to chance ({test}). "
            f"Hold more examples out, or allow it with gate.max_drop.{metric}."
        )
    else:
        why = "within chance" if result.level else "which gate.significance allows"
        statement = f"{figures} is worse, {why} ({test}).{missed}"
        return warning(statement) if result.in_service else Check(passed=True, statement=statement)
    return Check(passed=False, statement=f"{figures} is {refusal}")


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
