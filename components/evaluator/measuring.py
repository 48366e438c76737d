"""Computes a model's figures from its predictions: overall, for its decisions, and by slice."""

import math
from collections.abc import Collection, Iterator, Sequence

import pandas as pd

from components.core.artifacts.decisions import Decisions, Target
from components.core.artifacts.evaluation import (
    ClassScore,
    DecisionScore,
    Evaluation,
    OutputScore,
    SliceScore,
    TargetScore,
)
from components.core.errors import InputError
from components.core.features import balance
from components.core.features.heads import Head
from components.core.inference import pass_or_fail, statistics
from components.core.inference.held_out import column_of
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.recipe.metrics import direction_of

MOST_VALUES = 1000  # Of one slice.


def skewed_outputs(scored: Scored) -> set[str]:
    """Returns the outputs whose classes are skewed among the scored examples themselves."""
    heads = (head for head in scored.card.heads if head.task == "classification")
    return {h.name for h in heads if balance.is_skewed(scored.unseen(h).label.value_counts())}


def measure(
    scored: Scored, split: str, skewed: Collection[str], slices: Sequence[str] = ()
) -> Evaluation:
    """`skewed` are the outputs whose main metric is the balanced accuracy."""
    card = scored.card
    evaluation = Evaluation(model=card.id, split=split, counts=card.unit)
    evaluation.examples, evaluation.left_out, evaluation.leaked = scored.sizes
    for head in card.heads:
        rows, task = scored.unseen(head), TASKS[head.task]
        score = evaluation.outputs[head.name] = _score(head, rows)
        evaluation.metrics |= {head.named(name): value for name, value in score.metrics.items()}
        score.main_metric = task.constant(head, rows, head.name in skewed)[0]
        if pass_or_fail.applies(rows):
            score.pass_or_fail = pass_or_fail.score(rows)
            score.main_metric = next(iter(pass_or_fail.metrics(rows)))
        if card.decisions:
            score.decisions = _decisions(head, rows, card.decisions)
    main = evaluation.summary().main_metrics[0]
    sign = 1 if direction_of(main) == "max" else -1
    by_slice = (score for name in slices for score in _slices(scored, name))
    # A slice that can't measure it, as one with no defect, comes last.
    evaluation.slices = sorted(by_slice, key=lambda s: sign * s.metrics.get(main, sign * math.inf))
    return evaluation


def _score(head: Head, rows: pd.DataFrame) -> OutputScore:
    score = TASKS[head.task].score(head, rows)
    if pass_or_fail.applies(rows):
        score.metrics = pass_or_fail.metrics(rows) | score.metrics
    return score


def _said_and_true(head: Head, rows: pd.DataFrame, name: str) -> tuple[pd.Series, pd.Series]:
    if head.task == "classification":
        return rows.decision == name, rows.label == name
    return (rows.tag == name) & rows.decision, (rows.tag == name) & rows.actual


def _decisions(head: Head, rows: pd.DataFrame, decisions: Decisions) -> DecisionScore:
    shares = {why: (rows.abstained == why).mean() for why in ("unsure", "unknown")}
    score = DecisionScore(answered=rows.abstained.isna().mean(), **shares)
    if allowed := decisions.settings.unknown:
        # It does no harm that a defect is unknown, so with good classes only those are tested.
        usual = rows[~rows.get("is_defect", pd.Series(bool(decisions.passing), rows.index))]
        is_known = usual.abstained != "unknown"
        score.unknown_p_value = statistics.chance_of_so_few(is_known, usual.group, 1 - 2 * allowed)
    if head.task == "regression":
        return score
    plain = TASKS[head.task].score(head, rows.assign(predicted=rows.likeliest))
    score.metrics_without_rule, score.per_class_without_rule = plain.metrics, plain.per_class
    if head.task == "classification":
        true, said = rows.label, rows.decision.dropna()
        hits = said[said == true[said.index]]
        score.accuracy = len(hits) / len(said) if len(said) else None
    else:
        true, said = rows.tag[rows.actual], rows.tag[rows.decision]
        hits = rows.tag[rows.actual & rows.decision]
    found, guesses = hits.value_counts(), said.value_counts()
    for name, size in true.value_counts().sort_index().items():
        number = found.get(name, 0)
        precision = number / max(guesses.get(name, 0), 1)
        score.per_class[name] = ClassScore(precision=precision, recall=number / size, count=size)
    targets = (target for target in decisions.targets if target.output == head.name)
    score.targets = [_target(head, rows, target) for target in targets]
    return score


def _target(head: Head, rows: pd.DataFrame, target: Target) -> TargetScore:
    if target.metric == "accuracy":
        hits = (rows.decision == rows.label)[rows.abstained.isna()]
    elif target.is_of_passing:
        hits = pass_or_fail.failures(rows, target.metric)
    else:
        said, true = _said_and_true(head, rows, target.name)
        hits = said[true] if target.metric == "recall" else true[said]
    groups = rows.group[hits.index]
    # Few enough good parts fail where enough of them pass.
    wanted, share = (~hits, 1 - target.wanted) if target.is_ceiling else (hits, target.wanted)
    return TargetScore(
        **dict(target),
        value=hits.mean() if len(hits) else None,
        interval=statistics.interval(hits, groups),
        p_value=statistics.chance_of_so_few(wanted, groups, share),
    )


def _slices(scored: Scored, name: str) -> Iterator[SliceScore]:
    by_value: dict[str, SliceScore] = {}
    for head in scored.card.heads:
        rows = scored.unseen(head)
        values = rows.get(column_of(name), pd.Series("", rows.index)).fillna("")
        if values.nunique() > MOST_VALUES:
            raise InputError(
                f"data.slices: {name} has {values.nunique():,} values, and the most is "
                f"{MOST_VALUES:,}. Use a coarser column, such as the day in place of the time."
            )
        for value, own in rows.groupby(values):
            empty = SliceScore(slice=name, value=value, examples=own.example.nunique(), metrics={})
            metrics = _score(head, own).metrics.items()
            by_value.setdefault(value, empty).metrics |= {head.named(n): v for n, v in metrics}
    return iter(by_value.values())
