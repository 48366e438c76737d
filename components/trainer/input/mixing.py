"""MixUp and CutMix. Each image is mixed with the next one of its batch, so none is read twice."""

from typing import NamedTuple

import tensorflow as tf

from components.core.recipe.augment import Augment
from components.trainer.input.compiled import compiled


class Mixed(NamedTuple):
    images: tf.Tensor
    mix_labels: tf.Tensor
    ratio: tf.Tensor  # The share of each image that is its own.


def mix(images: tf.Tensor, labels: tf.Tensor, augment: Augment, seed: tf.Tensor) -> Mixed:
    count, height, width = images.shape[:3]
    seeds = tf.random.split(seed, 4)
    cuts = _takes_cutmix(count, augment, seeds[0])

    y, x, u = tf.unstack(tf.random.stateless_uniform([3, count], seeds[1]))
    side = tf.where(cuts, tf.sqrt(1 - u), 0.0)
    top, bottom = _span(y, side, height)
    left, right = _span(x, side, width)
    kept = 1 - tf.cast((bottom - top) * (right - left), tf.float32) / (height * width)

    # Beta(a, a) is the share that one of two Gamma(a) draws has of their sum.
    alpha = tf.constant(augment.mixup or 1.0, tf.float64)
    own, other = (
        tf.random.stateless_gamma([count], s, alpha, dtype=tf.float64) for s in (seeds[2], seeds[3])
    )
    opacity = tf.where(cuts, 1.0, tf.cast(own / (own + other), tf.float32))

    mixed = _combine(images, partners(images), opacity, tf.stack([top, bottom, left, right]))
    return Mixed(mixed, partners(labels), kept * opacity)


def partners(values: tf.Tensor) -> tf.Tensor:
    return tf.roll(values, -1, axis=0)


def blend(targets: tf.Tensor, ratio: tf.Tensor) -> tf.Tensor:
    """Mixes each row of targets with the next, as the images were mixed."""
    return ratio[:, tf.newaxis] * targets + (1 - ratio[:, tf.newaxis]) * partners(targets)


def _takes_cutmix(count: int, augment: Augment, seed: tf.Tensor) -> tf.Tensor:
    if not (augment.cutmix and augment.mixup):
        return tf.fill([count], augment.cutmix)
    coin = tf.random.stateless_uniform([], seed, 0, 2, tf.int32)
    if augment.mix_by == "batch":
        return tf.fill([count], coin == 1)
    # The coin also decides which mix gets the odd image.
    return (tf.range(count) + coin) % 2 == 1


def _span(centre: tf.Tensor, share: tf.Tensor, pixels: int) -> tuple[tf.Tensor, tf.Tensor]:
    start, end = (tf.round((centre + sign * share / 2) * pixels) for sign in (-1, 1))
    return tf.cast(tf.maximum(start, 0), tf.int32), tf.cast(tf.minimum(end, pixels), tf.int32)


@compiled
def _combine(images: tf.Tensor, others: tf.Tensor, ratio: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    count, height, width = images.shape[:3]
    top, bottom, left, right = tf.unstack(boxes[..., tf.newaxis, tf.newaxis])
    rows, columns = tf.range(height)[:, tf.newaxis], tf.range(width * 3)
    pasted = (rows >= top) & (rows < bottom) & (columns >= 3 * left) & (columns < 3 * right)
    own, other = (tf.cast(tf.reshape(t, [count, height, -1]), tf.float32) for t in (images, others))
    share = tf.where(pasted, 0.0, ratio[:, tf.newaxis, tf.newaxis])
    return tf.reshape(tf.cast(other + share * (own - other) + 0.5, tf.uint8), images.shape)
