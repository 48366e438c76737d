"""Draws the training crops of a whole batch at once, before anything is decoded."""

import math

import tensorflow as tf

from components.core.images.tensors import centre_window
from components.core.recipe.augment import RandomCrop

_ATTEMPTS = 10
DRAWS = 2 * _ATTEMPTS + 2


def windows(
    height: tf.Tensor, width: tf.Tensor, draws: tf.Tensor, crop: RandomCrop, size: tuple[int, int]
) -> tf.Tensor:
    """Top, left, height and width for each example, from `DRAWS` uniform numbers each."""
    sides = tf.stack([height, width], axis=1)
    h, w = (tf.cast(side, tf.float32)[:, tf.newaxis] for side in (height, width))
    area = crop.area[0] + (crop.area[1] - crop.area[0]) * draws[:, :_ATTEMPTS]
    low, high = map(math.log, crop.aspect)
    aspect = tf.exp(low + (high - low) * draws[:, _ATTEMPTS : 2 * _ATTEMPTS])
    if crop.aspect_of == "frame":
        aspect *= w / h
    tried = tf.round(tf.sqrt(tf.stack([area * h * w / aspect, area * h * w * aspect], axis=2)))
    tried = tf.maximum(tf.cast(tried, tf.int32), 1)
    fits = tf.reduce_all(tried <= sides[:, tf.newaxis], axis=2) & (area >= crop.min_covered)

    first = tf.argmax(tf.cast(fits, tf.int32) * tf.range(_ATTEMPTS, 0, -1), axis=1)
    chosen = tf.gather(tried, first, batch_dims=1)
    room = sides - chosen
    corner = tf.minimum(tf.cast(draws[:, -2:] * tf.cast(room + 1, tf.float32), tf.int32), room)
    if crop.aspect_of == "frame":
        fallback = tf.concat([tf.zeros_like(sides), sides], axis=1)
    else:
        fallback = centre_window(height, width, size)
    any_fits = tf.reduce_any(fits, axis=1, keepdims=True)
    return tf.where(any_fits, tf.concat([corner, chosen], axis=1), fallback)
