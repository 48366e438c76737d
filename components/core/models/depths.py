"""Reads a backbone at several depths, and pools each in several ways.

A crack is a few patches, which a mean hides and a maximum shows. Texture lives in the early blocks.
Head2Toe (Evci et al., 2022) has the idea of reading them all.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf
from keras import ops

from components.core.artifacts.embeddings import FeatureGroup, Pool
from components.core.models import internals
from components.core.models.patch_distances import mapped_depth

_TINY = 1e-6  # Under a square root, whose gradient at 0 is infinite.


class Depth(NamedTuple):
    """What a backbone gives at one depth."""

    grid: keras.KerasTensor | None  # [batch, height, width, channels]. None if it is pooled.
    token: keras.KerasTensor | None = None  # A class token, or the backbone's own pooled output.


class Reader(NamedTuple):
    """How a backbone is read."""

    network: keras.Layer  # From pixels to its last features. Its blocks are frozen or trained.
    depths: Callable[[keras.KerasTensor], list[Depth]]  # From pixels. The last depth comes first.
    own: tuple[Pool, ...]  # The pools of the last depth that make the backbone's own embedding.
    size: tuple[int, int] | None = None  # What it takes, where that may not be the image's size.


def stages(network: keras.Layer, number: int) -> keras.Layer:
    """Returns a model that gives a network's output, and then the ends of its earlier stages.

    A stage ends where the resolution next falls. A network that isn't a graph of layers has none.
    """
    if number == 1 or not (tensors := internals.tensors_between_shortcuts(network)):
        return network
    ends = {}
    for tensor in tensors:
        if len(tensor.shape) == 4 and None not in tensor.shape[1:]:
            ends[round(math.log2(tensor.shape[1] / network.inputs[0].shape[1]))] = tensor
    earlier = list(ends.values())[::-1][:number]
    if len(network.outputs[0].shape) == 4:
        earlier = earlier[1:]
    return keras.Model(network.inputs[0], [*network.outputs, *earlier], name=network.name)


def depth_of(features: keras.KerasTensor, size: tuple[int, int]) -> Depth:
    """Takes any backbone's features of an image of this size."""
    if len(features.shape) == 2:
        return Depth(None, features)
    if len(features.shape) == 4:
        return Depth(features)
    # Tokens of an unknown layout. Most transformers' last ones are square patches, row by row.
    grids = ((size[0] // patch, size[1] // patch) for patch in range(1, min(size) + 1))
    fitting = (grid for grid in grids if 0 <= (features.shape[1] or 0) - math.prod(grid) <= 8)
    grid = next(fitting, None)
    return Depth(as_grid(features, grid) if grid else None, ops.mean(features, axis=1))


def as_grid(tokens: keras.KerasTensor, shape: tuple[int, int]) -> keras.KerasTensor:
    """Lays out a transformer's patches, which follow its class token and any register tokens."""
    return ops.reshape(tokens[:, -math.prod(shape) :], (-1, *shape, tokens.shape[-1]))


def pooled(
    depths: Sequence[Depth], own: Sequence[Pool], only_own: bool
) -> tuple[keras.KerasTensor, list[FeatureGroup]]:
    """Returns the embedding, and the groups of numbers in it. The backbone's own come first."""
    parts = {
        (number, pool): values
        for number, depth in enumerate(depths)
        for pool, values in _pools(depth).items()
    }
    first = [(0, pool) for pool in own]
    order = first if only_own else [*first, *(key for key in parts if key not in first)]
    groups = [
        FeatureGroup(depth=key[0], pool=key[1], width=parts[key].shape[1], is_own=key in first)
        for key in order
    ]
    join = keras.layers.Concatenate(dtype="float32")
    return join([parts[key] for key in order]) if order[1:] else parts[order[0]], groups


def _pools(depth: Depth) -> dict[Pool, keras.KerasTensor]:
    pools: dict[Pool, keras.KerasTensor] = {}
    if depth.token is not None:
        pools["token"] = depth.token
    if (grid := depth.grid) is None:
        return pools
    average = keras.layers.GlobalAveragePooling2D(dtype="float32")
    highest = keras.layers.GlobalMaxPooling2D(dtype="float32")
    grid = keras.layers.Identity(dtype="float32")(grid)
    pools["mean"], pools["max"] = average(grid), highest(grid)
    if depth.token is not None:  # After a convolution's ReLU, the least value is nearly always 0.
        pools["min"] = -highest(-grid)
    centred = grid - ops.reshape(pools["mean"], (-1, 1, 1, grid.shape[-1]))
    pools["deviation"] = ops.sqrt(average(ops.square(centred)) + _TINY)
    return pools


def heat(
    grids: dict[int, tf.Tensor], groups: Sequence[FeatureGroup], weights: tf.Tensor
) -> tf.Tensor:
    """Returns what each place adds to `weights @ embedding`: a class activation map.

    `grids` are by depth, and `weights` has a row for each image.
    """
    parts = tf.split(weights, [group.width for group in groups], axis=1)
    by_pool = {(g.depth, g.pool): part for g, part in zip(groups, parts, strict=True)}
    size, maps = grids[mapped_depth(grids)].shape[1:3], []
    for number, grid in grids.items():
        own = {pool: part for (depth, pool), part in by_pool.items() if depth == number}
        # A class token has no place. Alone, it is taken to read the patches as their mean would.
        own = {"mean": own["token"]} if list(own) == ["token"] else own
        centred = grid - tf.reduce_mean(grid, axis=(1, 2), keepdims=True)
        added = tf.add_n(
            _shares(centred, pool) * part[:, tf.newaxis, tf.newaxis]
            for pool, part in own.items()
            if pool != "token"
        )
        maps.append(tf.image.resize(tf.reduce_sum(added, axis=3, keepdims=True), size, "area"))
    return tf.add_n(maps)[..., 0]


def _shares(centred: tf.Tensor, pool: Pool) -> tf.Tensor:
    """Returns values whose mean over the places is the pool, less the channel's mean."""
    if pool == "mean":
        return centred
    if pool == "deviation":
        squares = tf.square(centred)
        return squares / tf.sqrt(tf.reduce_mean(squares, axis=(1, 2), keepdims=True) + _TINY)
    extreme = (tf.reduce_max if pool == "max" else tf.reduce_min)(centred, (1, 2), keepdims=True)
    is_there = tf.cast(centred == extreme, tf.float32)
    return extreme * is_there / tf.reduce_mean(is_there, axis=(1, 2), keepdims=True)
