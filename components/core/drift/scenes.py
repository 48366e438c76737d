"""Joins the photos that show one scene, as a video's frames do, so that they count as one trial.

Under a fixed camera all photos are alike. So the held-out ones say how alike two are by chance.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from components.core.drift import looks

# Two photos that are n places apart are one scene if they are more alike than all but this share,
# divided by n, of the pairs of held-out photos. That joins about a tenth of distinct photos.
_CHANCE = 0.01
_FENCE = 1.5  # Interquartile ranges below the lowest of the held-out photos.
_OF_DETAIL = ("brightness", "contrast", "sharpness")
Distances = NDArray[np.float32]


class Scenes:
    def __init__(self, held_out: pd.DataFrame) -> None:
        distinct = held_out.drop_duplicates(looks.THUMBNAIL)
        groups = pd.factorize(distinct.group)[0]
        are_unrelated = np.triu(groups[:, np.newaxis] != groups)
        # With a 0 first, a share too small for so few pairs to show gets a shorter distance.
        self._by_chance = [
            np.sort(np.append(distances[are_unrelated], 0))
            for distances in _distances(distinct[looks.THUMBNAIL].tolist())
        ]
        logs = _logs(held_out)
        margin = _FENCE * np.ptp(np.quantile(logs, [0.25, 0.75], axis=0), axis=0) + 0.05
        self._least_detail = logs.min(axis=0) - margin

    def of(self, rows: pd.DataFrame) -> NDArray[np.int32]:
        """Returns the number of each row's scene. The rows are in the order of their taking."""
        photo = pd.factorize(rows.group)[0]
        firsts = np.unique(photo, return_index=True)[1]
        places = np.arange(len(firsts))
        shares = _CHANCE / places.clip(1)
        apart = np.abs(places[:, np.newaxis] - places)
        are_one = np.zeros(apart.shape, bool)
        thumbnails = rows[looks.THUMBNAIL].to_numpy()[firsts].tolist()
        for distances, usual in zip(_distances(thumbnails), self._by_chance, strict=True):
            limits = np.interp(shares * (len(usual) - 1), np.arange(len(usual)), usual)
            are_one |= distances <= limits[apart]
        # A covered lens or a dead lamp makes all photos alike, and must not hide behind that.
        has_detail = (_logs(rows)[firsts] >= self._least_detail).all(axis=1)
        are_one &= np.outer(has_detail, has_detail)
        return np.asarray(connected_components(are_one, directed=False)[1][photo])


def _logs(rows: pd.DataFrame) -> NDArray[np.float64]:
    return np.stack([np.log(rows[name].to_numpy(float)) for name in _OF_DETAIL], axis=1)


def _distances(thumbnails: Sequence[bytes]) -> list[Distances]:
    """Compares each pair by its pixels, and by its sorted pixels, which a moving camera keeps.

    Each band is standardised, or darker photos would all seem alike.
    """
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(thumbnails), -1, 3)
    bands = pixels.transpose(0, 2, 1).astype(np.float64, order="C")
    bands -= bands.mean(axis=2, keepdims=True)
    bands /= bands.std(axis=(1, 2), keepdims=True).clip(1)
    return [_between_rows(own.reshape(len(own), -1)) for own in (bands, np.sort(bands, axis=2))]


def _between_rows(vectors: NDArray[np.float64]) -> Distances:
    products = vectors @ vectors.T
    squares = products.diagonal()[:, np.newaxis] + products.diagonal() - 2 * products
    return np.asarray(np.sqrt(squares.round(6).clip(0)), np.float32)  # Equal rows give exactly 0.
