"""Scores an image by its strangest patches: those that lie furthest from any good part's.

PatchCore (Roth et al., 2022) and AnomalyDINO (Damm et al., 2025) have the idea. `distances` and
`strangeness` are for Keras and TensorFlow, and `patch_distances.py` has them for NumPy.

At each depth, an image's strangeness is the mean over the 1% of its patches that lie furthest from
the memory. An early depth shows faint marks on a texture, and a late one wrong shapes.
"""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from components.core.models.patch_distances import mapped_depth, strangest


def of(grids: Mapping[int, keras.KerasTensor]) -> list[keras.KerasTensor]:
    """Returns the patches of a late and of an early depth, on one grid and of unit length.

    Late blocks see a wrong shape, and early ones a faint mark on a texture. The last stage of a
    convolutional network is too coarse to show either, so it is passed over.
    """
    if not grids:
        return []
    size = grids[mapped_depth(grids)].shape[1:3]
    fine = [number for number in sorted(grids) if grids[number].shape[1] >= size[0]]
    return [_unit_length(_at_size(grids[number], size)) for number in sorted({fine[0], fine[-1]})]


def _at_size(grid: keras.KerasTensor, size: tuple[int, int]) -> keras.KerasTensor:
    if (factor := round(grid.shape[1] / size[0])) > 1:
        grid = keras.layers.AveragePooling2D(factor, padding="same")(grid)
    return grid if grid.shape[1:3] == size else keras.layers.Resizing(*size)(grid)


def _unit_length(grid: keras.KerasTensor) -> keras.KerasTensor:
    return grid / ops.sqrt(ops.maximum(ops.sum(ops.square(grid), axis=3, keepdims=True), 1e-12))


def in_rows(grid: Any) -> Any:
    """Turns [batch, height, width, channels] into [batch, patches, channels]."""
    return ops.reshape(grid, (-1, grid.shape[1] * grid.shape[2], grid.shape[3]))


def distances(cosines: Any) -> Any:
    """Returns each patch's distance to its nearest in the memory, given its cosines to them all."""
    return ops.sqrt(ops.maximum(2 - 2 * ops.max(cosines, axis=2), 0.0))


def strangeness(distances: Any) -> Any:
    """Returns the mean distance of each image's strangest patches."""
    return ops.mean(ops.top_k(distances, strangest(distances.shape[1]))[0], axis=1)
