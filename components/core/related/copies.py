"""Finds copies of a whole picture by its thumbnail: mirrored, turned, resized or saved again.

Two photos of like things can be very alike too. So a pair counts only if it is also much more alike
than either picture is to its other neighbours, and if it isn't part of a crowd of like pictures.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.images import near_duplicates
from components.core.images.appearance import THUMBNAIL_SIDE as _SIDE
from components.core.related import neighbours

_LEAST_CORRELATION = 0.93  # Round flowers on a black ground reach 0.85, and two leaves 0.92.
# A pair's distance, as a share of the usual distance to either one's other neighbours.
_STANDS_OUT_BELOW = 0.12
_FREQUENCIES = 10
_BLOCK = 256


def pairs(thumbnails: Sequence[bytes]) -> NDArray[np.int64]:
    """Returns a row for each pair of copies, with their places in `thumbnails`."""
    if len(thumbnails) < 2:
        return np.zeros((0, 2), np.int64)
    grey = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE, _SIDE)
    blocks = np.split(np.arange(len(grey)), range(_BLOCK, len(grey), _BLOCK))
    edges = np.concatenate([_edges(grey[block]) for block in blocks])
    spectra = np.concatenate([_spectra(edges[block]) for block in blocks])
    places, most = np.arange(len(grey)), near_duplicates.most_copies(len(grey))
    near = neighbours.nearest(spectra, spectra, places, places, max(most, neighbours.NUMBER))
    alike = np.concatenate([_correlations(edges[b], edges[near.rows[b]]) for b in blocks])
    distances = np.where(near.similarities > -1, 1 - alike, 1).clip(1e-4)
    usual = np.sort(distances, axis=1)[:, most - 1]
    ratios = distances / np.minimum(usual[:, np.newaxis], usual[near.rows])
    is_alike = distances < 1 - _LEAST_CORRELATION
    is_copy = is_alike & (ratios < _STANDS_OUT_BELOW)
    is_copy[_is_in_a_crowd(np.nonzero(is_alike)[0], near.rows[is_alike], len(grey))] = False
    return np.stack([np.nonzero(is_copy)[0], near.rows[is_copy]], axis=1)


def _is_in_a_crowd(
    firsts: NDArray[np.int64], seconds: NDArray[np.int64], total: int
) -> NDArray[np.bool_]:
    """Says which pictures these like pairs link to too many others for all to be copies.

    Plain parts under a fixed camera differ only in how they lie, and some two always lie alike.
    """
    graph = coo_array((np.ones(len(firsts)), (firsts, seconds)), shape=(total, total))
    crowds = connected_components(graph, directed=False)[1]
    return near_duplicates.is_scene(np.bincount(crowds)[crowds], total)


def _edges(grey: NDArray[np.uint8]) -> Vectors:
    """Removes the slow changes, in which any two centred objects agree, and the contrast."""
    levels = grey.astype(np.float32)
    edges = levels - ndimage.uniform_filter(levels, (1, 7, 7))
    return unit_length(edges.reshape(len(edges), -1)).reshape(edges.shape)


def _spectra(edges: Vectors) -> Vectors:
    """Returns the strength of each low frequency, which mirroring and turning don't change."""
    strengths = np.abs(fft.dctn(edges, axes=(1, 2), norm="ortho"))
    both_ways = strengths + strengths.transpose(0, 2, 1)
    return np.asarray(both_ways[:, *np.triu_indices(_FREQUENCIES)])


def _correlations(own: Vectors, others: Vectors) -> Vectors:
    """Compares each picture with each of its `others`, in the best of its eight orientations."""
    mirrored = [own[:, ::y, ::x] for y in (1, -1) for x in (1, -1)]
    turned = np.stack([*mirrored, *(one.transpose(0, 2, 1) for one in mirrored)], axis=3)
    products = others.reshape(*others.shape[:2], -1) @ turned.reshape(len(own), -1, 8)
    return np.asarray(products.max(axis=2))
