"""Chooses single thresholds, each with a margin for the size of its sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from components.core.inference.statistics import effective_size, lower_bound

Flags = NDArray[np.bool_]
Scores = NDArray[np.float32]
# A threshold lies this much below the example that sets it, which rounding must not shut out.
_ROUNDING = 1 - 1e-5
# Of missing a target. The smaller is taken where the sample allows it, since a target is judged on
# a further sample, with luck of its own.
_RISKS = 0.01, 0.05


def worth(hits: Flags, groups: NDArray[Any]) -> float:
    """Returns what one example is worth, where an independent one is worth 1."""
    return effective_size(hits, groups) / len(hits) if len(hits) else 1.0


def misses_allowed(
    size: int, wanted: float, weight: float = 1.0, risks: Sequence[float] = _RISKS
) -> int | None:
    """Returns the most misses with which a sample shows the wanted share. None if it can't."""
    for risk in risks:
        shown = lower_bound(weight * np.arange(size, 0, -1), weight * size, risk) >= wanted
        if shown.any():
            return int(shown.sum()) - 1
    return None


def for_recall(scores: Scores, wanted: float, weight: float) -> float:
    """Returns the highest threshold that finds enough of the examples with these scores.

    Too small a sample gets the threshold that finds the wanted share of itself.
    """
    misses = misses_allowed(len(scores), wanted, weight)
    misses = int((1 - wanted) * len(scores) + 1e-9) if misses is None else misses
    return max(float(np.sort(scores)[misses]) * _ROUNDING, 1e-30)


def for_precision(scores: Scores, right: Flags, wanted: float, weight: float) -> float:
    """Returns the lowest threshold above which the answers are right often enough.

    Failing that, it is the lowest at which the sample itself is, or else the best that there is.
    """
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(scores[order]) < 0, True))
    hits, sizes = np.cumsum(right[order])[ends], ends + 1
    strict, usual = (lower_bound(weight * hits, weight * sizes, risk) for risk in _RISKS)
    choices = strict >= wanted, usual >= wanted, hits >= wanted * sizes, usual == usual.max()
    last = ends[np.flatnonzero(next(fits for fits in choices if fits.any()))[-1]]
    return 0.0 if last == len(scores) - 1 else min(float(scores[order][last]), 1.0) * _ROUNDING


def for_unknown(familiarity: Scores, share: float) -> float:
    """Returns the familiarity that at most this share of ordinary images falls below."""
    size = len(familiarity)
    if (misses := misses_allowed(size, 1 - share)) is not None:
        return float(np.sort(familiarity)[misses]) - 1e-5
    # Too few to show so small a share, so a normal distribution's prediction bound stands in.
    spread = stats.t.ppf(1 - share, size - 1) * familiarity.std(ddof=1) * (1 + 1 / size) ** 0.5
    return float(min(familiarity.mean() - spread, familiarity.min()) - 1e-5)
