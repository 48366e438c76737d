"""Fits the threshold on the defect score.

The fit takes plain arrays, so it doesn't matter what gave the scores.

The threshold is a tolerance bound, which keeps its target with 95% confidence whatever the scores'
distribution. So for a limit of 0.05, about 0.03 of the good parts fail with 300 of them, and 0.04
with 2,000.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from components.core.artifacts.decisions import Passing, Target
from components.core.errors import count, some
from components.core.inference.statistics import fence, lower_bound
from components.core.progress import log
from components.core.recipe.gate import DecisionSettings
from components.trainer.decisions import thresholds
from components.trainer.decisions.thresholds import Flags, Scores

# Of missing the target. A smaller risk would miss defects, and leave much of the limit unused.
_RISK = 0.05
# A threshold keeps this share away from the score that sets it, so that rounding can't cross it.
_ROUNDING = 1e-5
_USUAL_LIMIT = 0.05
_FAR_OUT = 3.0  # Tukey's outer fence, in interquartile ranges. It is 4.7 standard deviations.


class Parts(NamedTuple):
    """Examples that the model wasn't trained on."""

    scores: Scores  # Higher is worse.
    is_good: Flags
    groups: NDArray[Any]
    is_unknown: Flags | None = None  # None for a model that calls nothing unknown.
    paths: NDArray[Any] | None = None


def fit(settings: DecisionSettings, passing: Passing, parts: Parts) -> tuple[Passing, list[Target]]:
    """Returns `passing` with its threshold, and what these parts can show of each target.

    Where the two targets pull apart, `min_caught` wins.
    """
    limit, catch = false_alarm_limit(settings, parts.is_good), settings.min_caught
    good, bad = _Sample.of(parts, parts.is_good), _Sample.of(parts, ~parts.is_good)
    # The threshold for unknown was fitted on the same parts, and its luck costs as much as a miss.
    spent = int(parts.is_unknown is not None)
    choices = [_for_caught(bad, catch)] if catch else []
    # A few obvious defects say nothing of the milder ones, so they can't lift the usual limit.
    is_shown = catch and choices != [None] and bad.can_show(catch)
    guard = limit or (None if is_shown else _USUAL_LIMIT)
    if guard:
        choices.append(_for_false_alarms(good, guard, spent))
    threshold = min((own for own in choices if own is not None), default=passing.threshold)
    odd_parts = 0
    if guard and choices[-1] is not None:
        threshold, odd_parts = _below_far_out(parts, guard, threshold, passing.patches is None)
    threshold = float(np.float32(threshold))

    def target(metric: Any, wanted: float, shown: float, sample: _Sample) -> Target:
        return Target(
            output=passing.output,
            metric=metric,
            wanted=wanted,
            supported=round(shown, 4),
            examples=len(sample.scores),
        )

    targets = []
    if limit:
        shown = 1 - good.least_share((good.scores <= threshold).sum() - spent)
        targets.append(target("false_alarms", limit, shown, good))
    if catch:
        targets.append(
            target("caught", catch, bad.least_share((bad.scores > threshold).sum()), bad)
        )
    return passing.model_copy(update={"threshold": threshold, "odd_parts": odd_parts}), targets


def false_alarm_limit(settings: DecisionSettings, is_good: Flags) -> float | None:
    """Returns the share of good parts that may fail. With no defect to go by, there must be one."""
    if settings.min_caught and not is_good.all():
        return settings.max_false_alarms
    return settings.max_false_alarms or _USUAL_LIMIT


def share_for_unknown(limit: float, groups: NDArray[Any]) -> float:
    """Returns the share of good parts that may be unknown. Those are false alarms too.

    Where the good parts are too few to spare a miss, the defect score needs nearly all the limit.
    """
    can_spare = thresholds.misses_allowed(len(set(groups)), 1 - limit, risks=[_RISK])
    return limit / (2 if can_spare else 20)


class _Sample(NamedTuple):
    """The scores of the good parts, or of the defects, in rising order."""

    scores: Scores  # Infinite for an unknown image, which fails at any threshold.
    worth: float  # Of one part, where an independent one is worth 1.

    @classmethod
    def of(cls, parts: Parts, rows: Flags) -> "_Sample":
        is_unknown = False if parts.is_unknown is None else parts.is_unknown
        scores = np.where(is_unknown, np.inf, parts.scores)[rows].astype(np.float32)
        # A few failures can't show how alike a group's scores are, but their two halves can.
        is_high = scores > (np.median(scores) if len(scores) else 0)
        return cls(np.sort(scores), thresholds.worth(is_high, parts.groups[rows]))

    def misses_allowed(self, wanted: float) -> int:
        """Returns the most misses that show the wanted share. Too small a sample allows none."""
        return thresholds.misses_allowed(len(self.scores), wanted, self.worth, [_RISK]) or 0

    def can_show(self, wanted: float) -> bool:
        return thresholds.misses_allowed(len(self.scores), wanted, self.worth, [_RISK]) is not None

    def least_share(self, hits: int) -> float:
        return float(lower_bound(self.worth * hits, self.worth * len(self.scores), _RISK))


def _for_false_alarms(good: _Sample, limit: float, spent: int) -> float | None:
    """Returns the lowest threshold that keeps the limit: a distribution-free tolerance bound."""
    failing = max(good.misses_allowed(1 - limit) - spent, 0)
    kept = good.scores[: len(good.scores) - failing]
    if not len(kept := kept[np.isfinite(kept)]):
        return None
    return float(kept[-1]) + _margin(kept[-1])


def _below_far_out(
    parts: Parts, limit: float, threshold: float, is_chance: bool
) -> tuple[float, int]:
    """Lowers a threshold that a few bad parts among the good have set.

    At most the share `limit` may lie above it. More than that may be a kind of good part, so they
    keep the threshold, and their number is returned with it, for the gate.
    `is_chance` says that the scores are probabilities, which are far out by their log odds.
    """
    good = np.sort(parts.scores[parts.is_good]).astype(float)
    good = special.logit(good.clip(1e-30, 1 - 1e-7)) if is_chance else good
    highest_kept = float(good[: max(len(good) - math.ceil(limit * len(good)), 1)][-1])
    outer_fence = fence(good, _FAR_OUT)
    # Good parts may have a long tail of their own, so a bad one must also lie twice as far out.
    edges = np.array([outer_fence, 2 * highest_kept - float(np.median(good))])
    far_out, ceiling = np.maximum.accumulate(special.expit(edges) if is_chance else edges).tolist()
    ceiling += _margin(ceiling)
    if far_out + _margin(far_out) >= threshold:
        return threshold, 0
    are_many = highest_kept > outer_fence
    if ceiling < threshold and not are_many:
        _name_the_far(parts, ceiling, "The model fails such parts")
    else:
        _name_the_far(parts, far_out, "They set the threshold, so milder defects pass")
    return min(threshold, ceiling), int((good > outer_fence).sum()) if are_many else 0


def _name_the_far(parts: Parts, edge: float, consequence: str) -> None:
    if parts.paths is not None:
        far = parts.paths[parts.is_good & (parts.scores > edge)]
        log.warning(
            "Labelled good, but far from all other good parts: %s (%s). %s. If they are bad, move "
            "them out; if they are good, add more like them.",
            count(len(far), "part"),
            some(sorted(set(far))),
            consequence,
        )


def _for_caught(bad: _Sample, wanted: float) -> float | None:
    """Returns the highest threshold that catches the wanted share, by the same bound."""
    missed = bad.scores[: bad.misses_allowed(wanted) + 1]
    if not len(missed := missed[np.isfinite(missed)]):
        return None
    return float(missed[-1]) - _margin(missed[-1])


def _margin(score: float) -> float:
    return max(_ROUNDING * abs(float(score)), 1e-30)
