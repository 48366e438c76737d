"""Fits the one defect score that the distance from good and the classifier give together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from components.core.artifacts.decisions import PatchScore
from components.core.artifacts.embeddings import Vectors

# With so many labelled defects, the classifier counts half as much as the distance. With fewer it
# mostly adds noise, and with many it counts the same.
_HALF_TRUSTED = 5
# The least spread that the good parts are taken to have. Rounding errors must not be magnified.
_LEAST_DISTANCE, _LEAST_SPREAD = 1e-3, 0.1


def fit(strangeness: Vectors, log_odds: Vectors, defects: int) -> PatchScore:
    """Takes good parts that the model wasn't trained on, and the number of defects that it was.

    Each term is measured in the good parts' own spread, so that a handful of defects has no scale
    to set. A sum catches more than the larger of the two does, of known kinds and of others.
    """
    by_depth = 1 / _spread(strangeness, _LEAST_DISTANCE)
    by_depth /= _spread(strangeness @ by_depth, _LEAST_SPREAD)
    by_odds = defects / (defects + _HALF_TRUSTED) / _spread(log_odds, _LEAST_SPREAD)
    scores = strangeness @ by_depth + log_odds * by_odds
    scale = 1 / _spread(scores, _LEAST_SPREAD)
    return PatchScore(
        depths=(by_depth * scale).tolist(),
        log_odds=float(by_odds * scale),
        offset=float(-np.median(scores) * scale),
    )


def _spread(values: NDArray[Any], least: float) -> NDArray[Any]:
    """Returns a standard deviation that a few bad parts don't change."""
    return np.asarray(np.maximum(stats.iqr(values, axis=0, scale="normal"), least))
