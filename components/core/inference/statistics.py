"""Intervals and tests for examples that come in groups, such as one image's crops."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

_Z = 1.959964  # For 95%, on both sides.
_BAD_GROUP = 1 / 3  # The share of such a group that is wrong.
_DRAWS = 20_000
_MOST_TO_DRAW = 200


def by_group(values: ArrayLike, groups: ArrayLike) -> NDArray[np.float64]:
    """Returns each group's sum."""
    sums = np.bincount(pd.factorize(np.asarray(groups))[0], np.asarray(values, np.float64))
    return np.asarray(sums, np.float64)


def effective_size(hits: ArrayLike, groups: ArrayLike) -> float:
    """Returns how many independent examples would tell as much about the share of hits.

    It follows Korn and Graubard (1998), with the jackknife's variance.
    """
    sums, sizes = by_group(hits, groups), by_group(np.ones(np.shape(hits)), groups)
    total, number = sizes.sum(), len(sizes)
    if number in (total, 1):
        return float(number)
    share, even = sums.sum() / total, total**2 / (sizes**2).sum()
    # With no miss, or no hit, nothing shows that a group's members could differ.
    if share in (0, 1):
        return float(even)
    without_each = (sums.sum() - sums) / (total - sizes)
    variance = (number - 1) * np.mean((without_each - share) ** 2)
    # A few groups may well hold none of the rare ones that go badly wrong, so one is allowed for.
    variance += (_BAD_GROUP / even) ** 2
    size = min(share * (1 - share) / variance, total)
    return float(max(size * (_Z / special.stdtrit(max(even - 1, 1), 0.975)) ** 2, 1))


def interval(hits: ArrayLike, groups: ArrayLike) -> tuple[float, float]:
    """Returns Wilson's 95% interval for the share of hits."""
    if not np.size(hits):
        return 0.0, 1.0
    return wilson(float(np.mean(np.asarray(hits))), effective_size(hits, groups))


def wilson(share: float, trials: float) -> tuple[float, float]:
    centre, scale = share + _Z**2 / (2 * trials), 1 + _Z**2 / trials
    spread = _Z * (share * (1 - share) / trials + (_Z / (2 * trials)) ** 2) ** 0.5
    return max((centre - spread) / scale, 0.0), min((centre + spread) / scale, 1.0)


def lower_bound(hits: Any, trials: Any, risk: float = 0.05) -> Any:
    """Returns Clopper and Pearson's bound, which the true share is below with this `risk`."""
    return np.where(
        hits > 0, special.betaincinv(np.maximum(hits, 1e-9), trials - hits + 1, risk), 0
    )


def chance_of_such_a_loss(gains: NDArray[np.float64]) -> float:
    """Returns the p-value of a one-sided paired sign-flip test."""
    # Sorted, so that the drawn signs don't depend on when each example was added.
    gains = np.sort(gains[np.abs(gains) > 1e-12 * np.abs(gains).max(initial=0)])
    if not len(gains):
        return 1.0
    if np.allclose(np.abs(gains), abs(gains[0]), atol=0):
        return float(special.bdtr((gains > 0).sum(), len(gains), 0.5))
    deviations = gains.sum() / np.linalg.norm(gains)
    if len(gains) > _MOST_TO_DRAW:
        return float(special.ndtr(deviations))
    # SciPy's permutation_test gives the same, in many times the time.
    as_bad = (gains @ _signs()[: len(gains)] <= gains.sum() + 1e-9 * np.abs(gains).max()).sum()
    # Hoeffding's bound reaches below what so many draws can show.
    return float(min((as_bad + 1) / (_DRAWS + 1), np.exp(-(min(deviations, 0) ** 2) / 2)))


def largest_likely_loss(gains: NDArray[np.float64], unseen: float, risk: float) -> float:
    """Returns the loss that the true one exceeds only with this `risk`. It may be 0.

    `unseen` is what one group can lose. Even with no difference at all, a few such may be missed.
    """
    spread = special.ndtri(risk) * np.linalg.norm(gains - gains.mean())
    return max(float(np.hypot(spread, np.log(risk) * unseen) - gains.sum()), 0.0)


def chance_of_so_few(hits: ArrayLike, groups: ArrayLike, wanted: float) -> float:
    """Returns the p-value of a one-sided test that the share of hits is at least `wanted`."""
    if not np.size(hits) or (share := float(np.mean(np.asarray(hits)))) == 1:
        return 1.0
    trials = effective_size(hits, groups)
    return float(special.betainc(trials * (1 - share), trials * share + 1, 1 - wanted))


@functools.cache
def _signs() -> NDArray[np.float64]:
    return np.random.default_rng(0).choice([-1.0, 1.0], (_MOST_TO_DRAW, _DRAWS))


def fence(values: ArrayLike, ranges: float) -> float:
    """Returns Tukey's fence: the value so many interquartile ranges above the upper quartile."""
    lower, upper = np.quantile(np.asarray(values), [0.25, 0.75])
    return float(upper + ranges * (upper - lower))
