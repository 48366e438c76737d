"""Prepares pixels of any size as the SavedModel does, in the few operations that LiteRT has.

LiteRT's own resizing has neither antialiasing nor a bicubic kernel. Both are weighted sums of rows
and of columns, so here they are two products of matrices.
"""

import tensorflow as tf

from components.core.artifacts.card import ModelCard
from components.core.images.geometry import LONGEST_ASPECT, MARGIN, resized_for_crop
from components.core.models.decoding import on_canvas


def prepared(pixels: tf.Tensor, card: ModelCard) -> tf.Tensor:
    """Returns the network's input for a batch of RGB or RGBA levels, or of one band of grey."""
    rows, columns, channels = (_counted(pixels, axis) for axis in (1, 2, 3))
    rgba = tf.pad(pixels, [[0, 0], [0, 0], [0, 0], [0, 3]], constant_values=255.0)[..., :4]
    black, white = card.value_range
    step = 255 / (white - black)
    if not card.is_of_deep_images:
        step = tf.where(tf.reduce_max(rgba[..., :1], [1, 2], keepdims=True) > 255, step, 1.0)
    grey = (rgba[..., :1] - black) * step
    grey = _levels(tf.where(grey > 0, grey, 0.0))  # NaN is black.
    colours = tf.where(channels[-1:] > 1, on_canvas(rgba, card.rendering.canvas), grey)

    sides = tf.concat([rows[-1:], columns[-1:]], axis=0)
    stored = _stored(sides, card.short_side)
    start, window, resized = _window(stored, card)
    weights = []
    for n, places in enumerate((rows, columns)):
        side, own = card.image.size[n], slice(n, n + 1)
        kept = tf.range(side, dtype=tf.float32) + (resized[n] - side) // 2
        taps, shares = _bicubic((kept + 0.5) * window[own] / resized[n] - 0.5, window[own])
        shrinking = _shrinking(taps + start[own], places, sides[own] / stored[own])
        weights.append(tf.reduce_sum(shares * shrinking, axis=0))
    planes = tf.matmul(weights[0], tf.transpose(colours, [0, 3, 1, 2]))
    view = tf.transpose(tf.matmul(planes, weights[1], transpose_b=True), [0, 2, 3, 1])
    return tf.reshape(_levels(view), [-1, *card.image.size, 3])


def _counted(pixels: tf.Tensor, axis: int) -> tf.Tensor:
    """Returns 1, 2, 3 and so on along an axis.

    Not `tf.range`, whose result has a size that LiteRT can't plan for, so that no delegate would
    run the network.
    """
    line = pixels[tuple(slice(None) if n == axis else 0 for n in range(4))]
    return tf.cumsum(tf.where(line > 0, 1.0, 1.0))


def _levels(values: tf.Tensor) -> tf.Tensor:
    return tf.round(tf.clip_by_value(values, 0.0, 255.0))


def _stored(sides: tf.Tensor, short_side: int | None) -> tf.Tensor:
    if short_side is None:
        return sides
    measured = tf.maximum(tf.reduce_min(sides), tf.reduce_max(sides) / LONGEST_ASPECT)
    return tf.maximum(tf.round(sides * tf.minimum(short_side / measured, 1.0)), 1.0)


def _window(stored: tf.Tensor, card: ModelCard) -> tuple[tf.Tensor, tf.Tensor, tuple[int, int]]:
    """Returns the start and the size of the part that is resized, and the size that it gets."""
    size = card.image.size
    if card.image.eval_crop != "crop_resize":
        return tf.zeros(2), stored, resized_for_crop(size, card.image.eval_crop)
    target = tf.constant(size, tf.float32)
    window = tf.maximum(tf.floor(target * tf.reduce_min(stored / (target + MARGIN)) + 1e-3), 1.0)
    return tf.floor((stored - window + 1) / 2), window, size


def _bicubic(places: tf.Tensor, length: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the four pixels around each place, and their shares, by Keys' kernel."""
    places = places[:, tf.newaxis]
    taps = tf.floor(places) + tf.constant([-1.0, 0.0, 1.0, 2.0], shape=[4, 1, 1])
    gap = tf.abs(taps - places)
    near, far = (1.5 * gap - 2.5) * gap * gap + 1, ((2.5 - 0.5 * gap) * gap - 4) * gap + 2
    inside = tf.minimum(tf.maximum(taps, 0.0), length - 1)
    shares = tf.where(inside == taps, tf.where(gap < 1, near, far), 0.0)
    return inside, shares / tf.reduce_sum(shares, axis=0, keepdims=True)


def _shrinking(stored: tf.Tensor, counted: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """Returns the share of each source pixel in these stored ones, which lie `step` apart."""
    shares = tf.maximum(1 - tf.abs(counted - 0.5 - (stored + 0.5) * step) / step, 0.0)
    return shares / tf.reduce_sum(shares, axis=-1, keepdims=True)
