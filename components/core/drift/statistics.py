"""Tests of whether new photos differ from held-out ones. A group of rows counts as one trial."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A row is ranked among the held-out rows of its kind, and among all as if those were so many more.
_ROWS_OF_ANY_KIND = 3
Numbers = NDArray[np.float64]


class Difference(NamedTuple):
    size: float  # The new photos' mean, less that of the held-out ones.
    chance: float  # Of one so large in that direction, if nothing had changed.


def weights_of(groups: NDArray[Any]) -> Numbers:
    """Returns weights that add up to 1 in each group."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[group])


class TwoSamples:
    """Its methods take one array for both samples, in which `is_new` marks the new photos.

    `kinds` are the served classes. A row is compared with those of its own kind, so that another
    mix of classes is no change. Each sample needs a row, and the held-out one two.
    """

    def __init__(
        self, is_new: NDArray[np.bool_], groups: NDArray[Any], kinds: NDArray[Any]
    ) -> None:
        self._is_new = is_new
        self._new, self._old = weights_of(groups[is_new]), weights_of(groups[~is_new])
        self._trials = round(self._new.sum()), round(self._old.sum())
        peers = (kinds[:, np.newaxis] == kinds[~is_new]) + _ROWS_OF_ANY_KIND / self._trials[1]
        peers *= self._old
        peers[np.flatnonzero(~is_new), np.arange(len(self._old))] = 0  # None is its own peer.
        self._peers = peers / peers.sum(axis=1, keepdims=True)

    def ranks(self, values: NDArray[Any]) -> Numbers:
        """Returns the share of each row's held-out peers that have a lower value."""
        signs = np.sign(values[:, np.newaxis] - values[~self._is_new])
        return np.asarray(0.5 + np.einsum("ij,ij->i", signs, self._peers) / 2)

    def shift(self, ranks: Numbers) -> Difference:
        """Does Mann and Whitney's test. The size is the area under the ROC curve, less a half."""
        new, old = self._means(ranks)
        deviation = math.sqrt(sum(1 / trials for trials in self._trials) / 12)
        return Difference(new - old, math.erfc(abs(new - old) / deviation / math.sqrt(2)) / 2)

    def rise(self, flags: NDArray[np.bool_]) -> Difference:
        """Does Fisher's exact test that more of the new rows are flagged."""
        (new, old), (n, m) = self._means(flags), self._trials
        if new <= old:
            return Difference(new - old, 1.0)
        hits, total = round(new * n), round(new * n) + round(old * m)
        ways = sum(math.comb(n, k) * math.comb(m, total - k) for k in range(hits, total + 1))
        return Difference(new - old, ways / math.comb(n + m, total))

    def _means(self, values: NDArray[Any]) -> tuple[float, float]:
        new, old = values[self._is_new] @ self._new, values[~self._is_new] @ self._old
        return float(new / self._trials[0]), float(old / self._trials[1])
