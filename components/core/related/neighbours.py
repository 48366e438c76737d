"""Finds nearest neighbours by cosine, in time that grows about linearly with their number."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors, unit_length

NUMBER = 10
# A large set is divided by k-means into cells of about this size, and only a few are searched.
_CELL = 1000
_PROBES = 3
_BLOCK = 1024


class Neighbours(NamedTuple):
    """For each query, the nearest first. Where there are too few, the similarity is -1."""

    rows: NDArray[np.int64]
    similarities: Vectors


def nearest(
    queries: Vectors,
    known: Vectors,
    query_files: NDArray[Any] | None = None,
    known_files: NDArray[Any] | None = None,
    number: int = NUMBER,
) -> Neighbours:
    """Searches `known`. A query's neighbours leave out those whose number in `files` is its own."""
    is_same, known = queries is known, unit_length(known)
    queries = known if is_same else unit_length(queries)
    rows = np.zeros((len(queries), number), np.int64)
    best = np.full((len(queries), number), -1, np.float32)
    for asking, members in _cells(queries, known):
        candidates = known[members].T
        for block in np.split(asking, range(_BLOCK, len(asking), _BLOCK)):
            similar = queries[block] @ candidates
            if query_files is not None and known_files is not None:
                similar[query_files[block, np.newaxis] == known_files[members]] = -1
            joined = np.hstack([best[block], similar])
            top = np.argpartition(joined, -number, axis=1)[:, -number:]
            earlier = np.take_along_axis(rows[block], top.clip(max=number - 1), 1)
            rows[block] = np.where(top < number, earlier, members[(top - number).clip(0)])
            best[block] = np.take_along_axis(joined, top, 1)
    order = np.argsort(-best, axis=1, kind="stable")
    return Neighbours(np.take_along_axis(rows, order, 1), np.take_along_axis(best, order, 1))


def _cells(queries: Vectors, known: Vectors) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Returns, for each cell, the queries that search it and its members."""
    if (number := len(known) // _CELL) <= 2 * _PROBES:
        return [(np.arange(len(queries)), np.arange(len(known)))]
    from sklearn.cluster import KMeans

    sample = known[:: _CELL // 50]
    means = KMeans(number, init="random", n_init=1, max_iter=10, random_state=0).fit(sample)
    centres = unit_length(means.cluster_centers_).T
    home = (known @ centres).argmax(axis=1)
    probed = np.argpartition(queries @ centres, -_PROBES, axis=1)[:, -_PROBES:]
    cells = (
        (np.flatnonzero((probed == n).any(axis=1)), np.flatnonzero(home == n))
        for n in range(number)
    )
    return [(asking, members) for asking, members in cells if len(asking) and len(members)]
