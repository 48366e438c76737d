"""Compares the candidate with an earlier model, example by example."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from components.errors import some
from components.evaluator.directions import direction_of
from components.evaluator.evaluation import Check, Comparison, OutputScore
from components.evaluator.scoring import Scored, shared_outputs
from components.evaluator.tasks import TASKS
from components.features.heads import Head
from components.recipe.schema import Gate

_DRAWS = 20_000
_MOST_TO_DRAW = 200


class Rival(NamedTuple):
    version: int
    in_service: bool
    scored: Scored


class Compared(NamedTuple):
    comparison: Comparison
    checks: list[Check]
    lead: float  # The earlier model's largest, on any output and as a share. 0 where it has none.


def chance_of_such_a_loss(gains: NDArray[np.float64]) -> float:
    """A paired test: were the models as good as each other, each gain could as well be a loss."""
    gains = gains[gains != 0]
    if not len(gains):
        return 1.0
    if len(gains) > _MOST_TO_DRAW:
        return float(stats.norm.cdf(gains.sum() / np.linalg.norm(gains)))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, len(gains)))
    as_bad = (signs @ gains <= gains.sum() + 1e-9 * np.abs(gains).max()).sum()
    return float((as_bad + 1) / (_DRAWS + 1))


def _gain(metric: str, candidate: float, earlier: float) -> float:
    return candidate - earlier if direction_of(metric) == "max" else earlier - candidate


def compare(candidate: Scored, earlier: Rival, gate: Gate) -> Compared:
    found = Comparison(
        version=earlier.version,
        in_service=earlier.in_service,
        examples=0,
        left_out=0,
        candidate={},
        earlier={},
        p_values={},
    )
    checks, lead = [], 0.0
    for own, theirs in shared_outputs(candidate.card, earlier.scored.card):
        task = TASKS[own.task]
        ours, others = candidate.tables[own.name], earlier.scored.tables[own.name]
        known = others.example[others.trained_on].unique()
        found.left_out = max(found.left_out, len(known))
        unfair = {*known, *ours.example[ours.trained_on]}
        ours = task.on_shared(own, theirs, ours[~ours.example.isin(unfair)])
        others = task.on_shared(theirs, own, others[~others.example.isin(unfair)])
        if ours.empty:
            continue
        found.examples = max(found.examples, ours.example.nunique())
        scores = task.score(own, ours), task.score(theirs, others)
        found.candidate |= {own.named(name): value for name, value in scores[0].metrics.items()}
        found.earlier |= {own.named(name): value for name, value in scores[1].metrics.items()}
        if own.weight:
            check, behind = _paired(own, ours, others, found, gate)
            checks += [check, *_class_checks(own, *scores, found.name, gate)]
            lead = max(lead, behind)
    for name in gate.max_drop.keys() & found.candidate.keys():
        drop, most = -_gain(name, found.candidate[name], found.earlier[name]), gate.max_drop[name]
        passed = drop <= most + 1e-12
        statement = (
            f"{name} {found.candidate[name]:.4f} against {found.earlier[name]:.4f} of {found.name} "
            f"is {'within' if passed else 'past'} gate.max_drop.{name} ({most:g})."
        )
        checks.append(Check(passed=passed, statement=statement))
    if not found.examples:
        checks.append(_nothing_in_common(found, gate))
    return Compared(found, checks, lead)


def _nothing_in_common(found: Comparison, gate: Gate) -> Check:
    if not found.left_out:
        statement = f"It shares no output or class with {found.name}, so only the floors judge it."
        return Check(passed=True, statement=statement)
    return Check(
        passed=gate.significance is None,
        statement=f"It can't be compared with {found.name}, which was trained on all the held-out "
        "examples of their shared classes.",
    )


def _paired(
    head: Head, ours: pd.DataFrame, others: pd.DataFrame, found: Comparison, gate: Gate
) -> tuple[Check, float]:
    metric, own_parts = TASKS[head.task].parts(head, ours)
    gains = own_parts - TASKS[head.task].parts(head, others)[1]
    gains *= 1 if direction_of(metric) == "max" else -1
    # The crops of one image, and the items of one record, stand or fall together.
    by_source = pd.Series(gains).groupby(ours.digest.to_numpy()).sum().to_numpy()
    name, chance = head.named(metric), chance_of_such_a_loss(by_source)
    found.p_values[name] = chance
    is_worse = bool(gains.sum() < -1e-12)
    passed = gate.significance is None or not is_worse or chance >= gate.significance
    verdict = f"worse, {'within' if passed else 'beyond'} chance (p = {chance:.2g})"
    if is_worse and gate.significance is None:
        verdict = f"worse (p = {chance:.2g}), which gate.significance allows"
    statement = (
        f"{name} {found.candidate[name]:.4f} against {found.earlier[name]:.4f} of {found.name} is "
        f"{verdict if is_worse else 'no worse'}."
    )
    lead = -gains.sum() / max(own_parts.sum(), 1e-12) if is_worse else 0.0
    return Check(passed=passed, statement=statement), lead


def _class_checks(
    head: Head, ours: OutputScore, theirs: OutputScore, other: str, gate: Gate
) -> Iterator[Check]:
    if gate.max_class_drop is None or not ours.per_class:
        return
    fallen = [
        f"{name} ({theirs.per_class[name].recall:.3f} to {found.recall:.3f})"
        for name, found in ours.per_class.items()
        if found.count >= gate.min_class_examples
        and theirs.per_class[name].recall - found.recall > gate.max_class_drop + 1e-12
    ]
    statement = (
        f"Against {other}, {head.named('recall')} falls past gate.max_class_drop "
        f"({gate.max_class_drop:g}) for {some(fallen, 10) or 'no class'}."
    )
    yield Check(passed=not fallen, statement=statement)
