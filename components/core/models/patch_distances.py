"""The distances of `patches.py` in NumPy, for patches that are stored or that LiteRT gives."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors

_STRANGEST = 0.01  # The share of an image's patches that gives its score, as in AnomalyDINO.


def distances_in_numpy(
    patches: Vectors, memory: Vectors, unused: NDArray[np.intp] | None = None
) -> Vectors:
    """Takes one image's patches as rows, and the memory as columns, some of which may be unused."""
    cosines = patches @ memory
    if unused is not None:
        cosines[:, unused] = 0
    return np.asarray(np.sqrt((2 - 2 * cosines.max(axis=1)).clip(0)))


def strangeness_in_numpy(distances: Vectors) -> Vectors:
    return np.asarray(np.sort(distances)[..., -strangest(distances.shape[-1]) :].mean(axis=-1))


def mapped_depth(depths: Iterable[int]) -> int:
    """Returns the depth whose grid patches and heat maps take: the last but one, or the only."""
    return sorted(depths)[:2][-1]


def strangest(patches: int) -> int:
    """Returns how many of an image's patches give its score."""
    return max(round(_STRANGEST * patches), 1)
