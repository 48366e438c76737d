"""The geometric operations, on one uint8 image. Uncovered pixels are grey."""

import math

import numpy as np
import tensorflow as tf

from components.trainer.input.compiled import compiled

GREY = 128


@compiled
def _take(image: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    values = tf.pad(tf.reshape(image, [-1]), [[0, 3]], constant_values=GREY)
    return tf.reshape(tf.gather(values, sources), image.shape)


def _affine(image: tf.Tensor, x_from: tuple[float, ...], y_from: tuple[float, ...]) -> tf.Tensor:
    """Takes pixel (x, y) from (a x + b y + c, d x + e y + f), the nearest one.

    A policy has few amounts, so where each value comes from is worked out once, as a constant.
    """
    height, width = image.shape[:2]
    y, x = np.mgrid[:height, :width]
    column, row = (np.floor(a * x + b * y + c + 0.5) for a, b, c in (x_from, y_from))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    pixels = np.where(inside, row * width + column, height * width).astype(np.int32)
    return _take(
        image, tf.constant((pixels[..., np.newaxis] * 3 + np.arange(3, dtype=np.int32)).ravel())
    )


def rotate(image: tf.Tensor, degrees: float) -> tf.Tensor:
    """Anticlockwise, about the centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    y, x = ((side - 1) / 2 for side in image.shape[:2])
    return _affine(image, (cos, -sin, x - cos * x + sin * y), (sin, cos, y - sin * x - cos * y))


def shear_x(image: tf.Tensor, amount: float) -> tf.Tensor:
    return _affine(image, (1, amount, 0), (0, 1, 0))


def shear_y(image: tf.Tensor, amount: float) -> tf.Tensor:
    return _affine(image, (1, 0, 0), (amount, 1, 0))


def _shift(image: tf.Tensor, pixels: float, axis: int) -> tf.Tensor:
    height, width = image.shape[:2]
    steps = max(-image.shape[axis], min(round(pixels), image.shape[axis])) * (3 if axis else 1)
    padding, begin = [[0, 0], [0, 0]], [0, 0]
    padding[axis], begin[axis] = [max(steps, 0), max(-steps, 0)], max(-steps, 0)
    padded = tf.pad(tf.reshape(image, [height, -1]), padding, constant_values=GREY)
    return tf.reshape(tf.slice(padded, begin, [height, width * 3]), image.shape)


def translate_x(image: tf.Tensor, pixels: float) -> tf.Tensor:
    return _shift(image, pixels, axis=1)


def translate_y(image: tf.Tensor, pixels: float) -> tf.Tensor:
    return _shift(image, pixels, axis=0)


@compiled
def cutout(image: tf.Tensor, half_side: int, centre: tf.Tensor) -> tf.Tensor:
    """Greys a square around `centre`, which is y and x as fractions."""
    height, width = image.shape[:2]
    y, x = tf.unstack(tf.cast(centre * [height, width], tf.int32))
    rows, columns = tf.range(height)[:, tf.newaxis] - y, tf.range(width * 3) - 3 * x
    inside = (
        (rows >= -half_side)
        & (rows < half_side)
        & (columns >= -3 * half_side)
        & (columns < 3 * half_side)
    )
    grey = tf.constant(GREY, tf.uint8)
    return tf.reshape(tf.where(inside, grey, tf.reshape(image, [height, -1])), image.shape)
