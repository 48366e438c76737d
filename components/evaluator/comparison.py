"""Compares the candidate with an earlier model, example by example."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from components.core.artifacts.evaluation import Check, Comparison, OutputScore
from components.core.errors import some
from components.core.features.heads import Head
from components.core.inference.scoring import Scored, shared_outputs
from components.core.inference.tasks import TASKS
from components.core.recipe.metrics import direction_of
from components.core.recipe.schema import Gate

_DRAWS = 20_000
_MOST_TO_DRAW = 200


class Baseline(NamedTuple):
    version: int
    in_service: bool
    scored: Scored


class ComparisonResult(NamedTuple):
    comparison: Comparison
    checks: list[Check]
    lead: float  # The earlier model's largest, on any output and as a share. 0 where it has none.


def chance_of_such_a_loss(gains: NDArray[np.float64]) -> float:
    """Returns the p-value of a one-sided paired sign-flip test."""
    gains = gains[gains != 0]
    if not len(gains):
        return 1.0
    if len(gains) > _MOST_TO_DRAW:
        return float(stats.norm.cdf(gains.sum() / np.linalg.norm(gains)))
    # SciPy's permutation_test gives the same, in eight times the time.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, len(gains)))
    as_bad = (signs @ gains <= gains.sum() + 1e-9 * np.abs(gains).max()).sum()
    return float((as_bad + 1) / (_DRAWS + 1))


def _gain(metric: str, candidate: float, earlier: float) -> float:
    return candidate - earlier if direction_of(metric) == "max" else earlier - candidate


def compare(candidate: Scored, earlier: Baseline, gate: Gate) -> ComparisonResult:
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
        if ours.empty:
            continue
        result.examples = max(result.examples, ours.example.nunique())
        scores = task.score(own, ours), task.score(theirs, others)
        result.candidate |= {own.named(name): value for name, value in scores[0].metrics.items()}
        result.earlier |= {own.named(name): value for name, value in scores[1].metrics.items()}
        if own.weight:
            check, behind = _paired(own, ours, others, result, gate)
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
    return f"{name} {ours:.4f} against {theirs:.4f} of {result.name}"


def _nothing_in_common(result: Comparison, gate: Gate) -> Check:
    if not result.left_out:
        statement = f"It shares no output or class with {result.name}, so only the floors judge it."
        return Check(passed=True, statement=statement)
    return Check(
        passed=gate.significance is None,
        statement=f"It can't be compared with {result.name}, which was trained on all the held-out "
        "examples of their shared classes.",
    )


def _paired(
    head: Head, ours: pd.DataFrame, others: pd.DataFrame, result: Comparison, gate: Gate
) -> tuple[Check, float]:
    metric, own_parts = TASKS[head.task].parts(head, ours)
    gains = own_parts - TASKS[head.task].parts(head, others)[1]
    gains *= 1 if direction_of(metric) == "max" else -1
    # The crops of one image, and the items of one record, stand or fall together.
    by_source = pd.Series(gains).groupby(ours.digest.to_numpy()).sum().to_numpy()
    name, chance = head.named(metric), chance_of_such_a_loss(by_source)
    result.p_values[name] = chance
    is_worse = bool(gains.sum() < -1e-12)
    passed = gate.significance is None or not is_worse or chance >= gate.significance
    verdict = f"worse, {'within' if passed else 'beyond'} chance (p = {chance:.2g})"
    if is_worse and gate.significance is None:
        verdict = f"worse (p = {chance:.2g}), which gate.significance allows"
    statement = f"{_figures(result, name)} is {verdict if is_worse else 'no worse'}."
    lead = -gains.sum() / max(own_parts.sum(), 1e-12) if is_worse else 0.0
    return Check(passed=passed, statement=statement), lead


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
