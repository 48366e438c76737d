"""Finds the hashes that differ in few bits, by sorting and not by comparing all pairs."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

# How many neighbours in sorted order a hash is compared with, which bounds the work.
_WINDOW = 64
_EQUAL_BLOCKS = 3
DISTANCE = 6
# The hash of a picture whose grey levels, of 255, deviate by less than this is noise.
BLANK = 1.0


def most_copies(total: int) -> int:
    """Returns how many of `total` images may look the same, and still count as copies."""
    return min(max(total // 20, 4), 32)


def is_scene(sizes: NDArray[np.int64], total: int) -> NDArray[np.bool_]:
    """Says which clusters hold too many distinct images to be copies, as a fixed camera's do."""
    return sizes > most_copies(total)


def clusters(hashes: NDArray[np.uint64], distance: int) -> NDArray[np.int64]:
    """Numbers the groups of hashes that are linked by steps of at most `distance` bits.

    Cut into `distance + 3` blocks, two such hashes agree in at least three. So for each choice of
    three blocks the hashes are sorted by them, and only neighbours that agree there are compared.
    """
    # Here, since an unchanged run imports this module and has no use for SciPy.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct, place = np.unique(hashes, return_inverse=True)
    blocks = distance + _EQUAL_BLOCKS
    masks = [sum(1 << bit for bit in range(first, 64, blocks)) for first in range(blocks)]
    component = np.arange(len(distinct))
    for chosen in combinations(masks, _EQUAL_BLOCKS):
        first, second = _close_pairs(distinct, np.uint64(sum(chosen)), distance)
        if (component[first] != component[second]).any():  # Most pairs are found many times.
            edges = np.ones(len(first), bool), (component[first], component[second])
            graph = coo_array(edges, shape=(len(distinct),) * 2)
            component = connected_components(graph, directed=False)[1][component]
    return component[place].astype(np.int64)


def _close_pairs(hashes: NDArray[np.uint64], mask: np.uint64, distance: int) -> NDArray[np.intp]:
    order = np.argsort(hashes & mask)
    ordered = hashes[order]
    pairs = []
    left = np.arange(len(hashes))
    for gap in range(1, _WINDOW + 1):
        left = left[left + gap < len(hashes)]
        left = left[(ordered[left] ^ ordered[left + gap]) & mask == 0]
        close = left[np.bitwise_count(ordered[left] ^ ordered[left + gap]) <= distance]
        pairs.append(np.stack([order[close], order[close + gap]]))
        if not len(left):
            break
    return np.concatenate(pairs, axis=1)
