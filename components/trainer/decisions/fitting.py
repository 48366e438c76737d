"""Fits each output's rule to the evidence, and says which targets that evidence supports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from components.core.artifacts.decisions import (
    ALWAYS_FAMILIAR,
    NEVER,
    Decisions,
    Passing,
    Rule,
    Target,
)
from components.core.artifacts.embeddings import Vectors
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.inference.statistics import lower_bound
from components.core.models.deciding import UNKNOWN, Thresholds, decide, defect_score, log_odds
from components.core.recipe.gate import DecisionSettings, by_class
from components.trainer.decisions import passing, patch_score, thresholds
from components.trainer.decisions.evidence import Evidence, Outcomes
from components.trainer.decisions.thresholds import Flags

_TEMPERATURES = 0.2, 10.0
_FEWEST = 5  # Examples from which a temperature, or the threshold for unknown, is fitted.


class Wanted(NamedTuple):
    """One output's targets. Those of classes and tags are by their number."""

    accuracy: float | None
    recall: dict[int, float]
    precision: dict[int, float]


def targets_of(settings: DecisionSettings, heads: Sequence[Head]) -> dict[str, Wanted]:
    """Returns the targets by output, and refuses those that fit none."""
    known = [name for head in heads for name in head.classes]
    if settings.accuracy and all(head.task != "classification" for head in heads):
        raise InputError("decision.accuracy is for classes, and the model predicts none.")

    def numbered(key: str, head: Head) -> dict[int, float]:
        values = by_class(f"decision.{key}", getattr(settings, key), head.classes, known)
        return {head.classes.index(name): value for name, value in values.items()}

    return {
        head.name: Wanted(
            settings.accuracy if head.task == "classification" else None,
            numbered("min_recall", head),
            numbered("min_precision", head),
        )
        for head in heads
    }


def fit(
    settings: DecisionSettings,
    heads: Sequence[Head],
    evidence: Evidence,
    good: Passing | None = None,
) -> Decisions:
    """`good` is what `good_classes` gives."""
    least, rules, targets = _least_familiarity(settings, heads, evidence, good), {}, list[Target]()
    for head, wanted in zip(heads, targets_of(settings, heads).values(), strict=True):
        nothing = np.zeros((0, head.width), np.float32)
        outcomes = evidence.outcomes.get(head.name, Outcomes(nothing, nothing, np.zeros(0)))
        fitting = _Fitting(head, wanted, outcomes, settings.calibrate, least)
        rules[head.name] = fitting.rule
        if good and good.output == head.name:
            good = fitting.with_patch_score(good, evidence.labelled_defects)
            good, promises = passing.fit(settings, good, fitting.parts(good))
            targets += promises
        targets += fitting.targets()
    return Decisions(
        settings=settings,
        rules=rules,
        targets=targets,
        fitted_on=evidence.splits,
        knows_unknown=evidence.gallery is not None,
        passing=good,
    )


def _least_familiarity(
    settings: DecisionSettings, heads: Sequence[Head], evidence: Evidence, good: Passing | None
) -> float:
    if not settings.unknown:
        return ALWAYS_FAMILIAR
    shares = [(own, settings.unknown) for own in (evidence.familiarity, evidence.train_familiarity)]
    if good and (outcomes := evidence.outcomes.get(good.output)):
        is_good = good.are_good(good.head_among(heads), outcomes.targets)
        limit = passing.false_alarm_limit(settings, is_good)
        if limit and outcomes.familiarity is not None:
            share = passing.share_for_unknown(limit, outcomes.groups[is_good])
            shares.append((outcomes.familiarity[is_good], share))
    usable = ((own, share) for own, share in shares if own is not None and len(own) >= _FEWEST)
    return min((thresholds.for_unknown(*pair) for pair in usable), default=ALWAYS_FAMILIAR)


def temperature(task: str, logits: Vectors, given: Flags) -> float:
    """Returns the temperature with the least loss.

    The targets are smoothed as Platt's are, or a sample with no mistake would ask for certainty.
    """
    if task == "multi_label":
        logits = np.stack([np.zeros(logits.size, np.float32), logits.ravel()], axis=1)
        given = np.stack([~given.ravel(), given.ravel()], axis=1)
    doubt = 1 / (len(logits) + 2)
    targets = np.where(given, 1 - doubt, doubt / max(logits.shape[1] - 1, 1)).astype(np.float32)

    def loss(exponent: float) -> float:
        logs = special.log_softmax(logits / np.float32(np.exp(exponent)), axis=1)
        return -float((targets * logs).sum(dtype=np.float64))

    best = optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), options={"xatol": 0.005})
    return round(float(np.exp(best.x)), 2)


@dataclass
class _Fitting:
    head: Head
    wanted: Wanted
    outcomes: Outcomes
    calibrates: bool
    least_familiarity: float

    @cached_property
    def _given(self) -> Flags:
        targets = self.outcomes.targets
        if self.head.task == "classification":
            return np.asarray(targets.argmax(axis=1)[:, np.newaxis] == np.arange(self.head.width))
        return targets > 0.5

    @cached_property
    def _logits(self) -> Vectors:
        # A tag that a fold's head never saw is as good as absent.
        return np.nan_to_num(self.outcomes.logits, nan=-10)

    @cached_property
    def _temperature(self) -> float:
        is_fitted = self.calibrates and self.head.classes and len(self._logits) >= _FEWEST
        return temperature(self.head.task, self._logits, self._given) if is_fitted else 1.0

    @cached_property
    def _probabilities(self) -> Vectors:
        logits = self._logits / np.float32(self._temperature)
        is_class = self.head.task == "classification" and len(logits)
        return np.asarray(special.softmax(logits, axis=1) if is_class else special.expit(logits))

    def _decided(self, rule: Rule) -> dict[str, Any]:
        given = self._probabilities, self.outcomes.familiarity, Thresholds.of(rule)
        return decide(np, self.head.task, *given)

    @cached_property
    def _right(self) -> Flags:
        """For each class or tag: where the model is right without any threshold."""
        if self.head.task == "multi_label":
            return np.asarray((self._logits > 0) == self._given)
        is_right = self._logits.argmax(axis=1) == self._given.argmax(axis=1)
        return np.broadcast_to(is_right[:, np.newaxis], self._given.shape)

    def _worth(self, number: int | None = None) -> float:
        """Returns the worth of one example of a class or tag, or of any."""
        rows = slice(None) if number is None else self._given[:, number]
        return thresholds.worth(self._right[rows, number or 0], self.outcomes.groups[rows])

    @cached_property
    def rule(self) -> Rule:
        rule = Rule.plain(self.head, self.least_familiarity)
        rule.temperature, is_tags = self._temperature, self.head.task == "multi_label"
        if len(self._logits) and self.head.classes:
            (self._fit_tags if is_tags else self._fit_classes)(rule)
        return rule

    def _fit_tags(self, rule: Rule) -> None:
        least, is_known = rule.least_probability, ~self._decided(rule)["unknown"]
        for tag, wanted in self.wanted.precision.items():
            if (rows := is_known & (self._probabilities[:, tag] >= 0.5)).any():
                sample = self._probabilities[rows, tag], self._given[rows, tag]
                least[tag] = max(0.5, thresholds.for_precision(*sample, wanted, self._worth(tag)))
        for tag, wanted in self.wanted.recall.items():
            if (rows := self._given[:, tag]).any():
                scores = self._probabilities[rows, tag]
                # An unknown image has no tags, so it is one of the misses.
                scores = np.where(is_known[rows], scores, scores.min())
                least[tag] = min(
                    least[tag], thresholds.for_recall(scores, wanted, self._worth(tag))
                )

    def _fit_classes(self, rule: Rule) -> None:
        familiarity = self.outcomes.familiarity
        for number, wanted in self.wanted.recall.items():
            if (rows := self._given[:, number]).any():
                scores = self._probabilities[:, number]
                rule.claim[number] = thresholds.for_recall(
                    scores[rows], wanted, self._worth(number)
                )
                if familiarity is not None:
                    # Calling an example of this class unknown would miss it too.
                    least = float(familiarity[rows & (scores >= rule.claim[number])].min(initial=1))
                    rule.least_familiarity[number] = min(self.least_familiarity, least - 1e-5)
        chosen = self._decided(rule)["decision_index"]
        right = chosen == self._given.argmax(axis=1)
        # A claimed answer stands whatever the threshold, as one with the highest score would.
        is_claimed = (self._probabilities >= np.array(rule.claim, np.float32)).any(axis=1)
        scores = np.where(is_claimed, NEVER, self._probabilities.max(axis=1)).astype(np.float32)
        for number, wanted in self.wanted.precision.items():
            if (rows := chosen == number).any():
                sample = scores[rows], right[rows], wanted, self._worth(number)
                rule.least_probability[number] = thresholds.for_precision(*sample)
        if self.wanted.accuracy and (rows := self._decided(rule)["decision_index"] >= 0).any():
            sample = scores[rows], right[rows], self.wanted.accuracy, self._worth()
            least = thresholds.for_precision(*sample)
            rule.least_probability = [max(own, least) for own in rule.least_probability]

    def with_patch_score(self, good: Passing, labelled_defects: int) -> Passing:
        if (strangeness := self.outcomes.strangeness) is None:
            return good
        rows = good.are_good(self.head, self.outcomes.targets)
        odds = log_odds(np, self.head, good, self._probabilities[rows])
        fitted = patch_score.fit(strangeness[rows], odds, labelled_defects)
        return good.model_copy(update={"patches": fitted})

    def parts(self, good: Passing) -> passing.Parts:
        """Returns the examples as the threshold between pass and fail is fitted on them."""
        is_unknown = None
        if self.least_familiarity > ALWAYS_FAMILIAR and self.outcomes.familiarity is not None:
            is_unknown = self._decided(self.rule)["decision_index"] == UNKNOWN
        is_good = good.are_good(self.head, self.outcomes.targets)
        strangeness = self.outcomes.strangeness
        by_depth = [] if strangeness is None else [*strangeness.T]
        scores = defect_score(np, self.head, good, self._probabilities, by_depth)
        return passing.Parts(scores, is_good, self.outcomes.groups, is_unknown, self.outcomes.paths)

    def targets(self) -> Iterator[Target]:
        if not any(self.wanted):
            return
        decided = self._decided(self.rule)
        index = decided.get("decision_index", np.array(UNKNOWN))
        said = decided.get("tags", index[..., np.newaxis] == np.arange(self.head.width))

        def target(metric: Any, number: int | None, wanted: float, hits: Flags) -> Target:
            worth = self._worth(number)
            return Target(
                output=self.head.name,
                metric=metric,
                name="" if number is None else self.head.classes[number],
                wanted=wanted,
                supported=round(float(lower_bound(worth * hits.sum(), worth * len(hits))), 4),
                examples=len(hits),
            )

        if self.wanted.accuracy:
            yield target("accuracy", None, self.wanted.accuracy, self._given[said])
        for number, wanted in self.wanted.recall.items():
            yield target("recall", number, wanted, said[self._given[:, number], number])
        for number, wanted in self.wanted.precision.items():
            yield target("precision", number, wanted, self._given[said[:, number], number])
