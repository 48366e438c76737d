"""The colour operations, on one uint8 image. Pillow's ImageOps and ImageEnhance define them."""

import tensorflow as tf

from components.trainer.input.compiled import compiled


def _rows(image: tf.Tensor) -> tf.Tensor:
    """Height by width x 3: a long last axis is what gets vectorised."""
    return tf.reshape(image, [image.shape[0], -1])


def _slots(image: tf.Tensor) -> tf.Tensor:
    """Each value's place in three tables of 256, one for each channel."""
    return tf.cast(_rows(image), tf.int32) + tf.constant([0, 256, 512] * image.shape[1])


@compiled
def _look_up(image: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.gather(tf.reshape(tables, [-1]), _slots(image)), image.shape)


def _grey(image: tf.Tensor) -> tf.Tensor:
    red, green, blue = tf.unstack(tf.cast(image, tf.int32), axis=2)
    return tf.bitwise.right_shift(red * 19595 + green * 38470 + blue * 7471 + 0x8000, 16)


def _blend(base: tf.Tensor | float, image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    base = tf.cast(base, tf.float32)
    return tf.saturate_cast(base + factor * (tf.cast(image, tf.float32) - base), tf.uint8)


@compiled
def _stretching_tables(image: tf.Tensor) -> tf.Tensor:
    low, high = (
        tf.cast(reduce(tf.reshape(reduce(_rows(image), 0), [-1, 3]), 0), tf.int32)[:, tf.newaxis]
        for reduce in (tf.reduce_min, tf.reduce_max)
    )
    stretched = (tf.range(256) - low) * 255 // tf.maximum(high - low, 1)
    return tf.saturate_cast(tf.where(high > low, stretched, tf.range(256)), tf.uint8)


def auto_contrast(image: tf.Tensor) -> tf.Tensor:
    return _look_up(image, _stretching_tables(image))


@compiled
def _equalizing_tables(image: tf.Tensor) -> tf.Tensor:
    slots = tf.reshape(_slots(image), [-1])
    counts = tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(slots), slots, 768), [3, 256])
    below = tf.cumsum(counts, axis=1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), axis=1, keepdims=True) // 255
    spread = (below + step // 2) // tf.maximum(step, 1)
    return tf.saturate_cast(tf.where(step > 0, spread, tf.range(256)), tf.uint8)


def equalize(image: tf.Tensor) -> tf.Tensor:
    return _look_up(image, _equalizing_tables(image))


def invert(image: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.invert(image)


def posterize(image: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.bitwise_and(image, 256 - (1 << 8 - bits))


@compiled
def solarize(image: tf.Tensor, threshold: int) -> tf.Tensor:
    # Compared as int32: a threshold of 256 would wrap to 0 in uint8, and invert everything.
    return tf.where(tf.cast(image, tf.int32) < threshold, image, tf.bitwise.invert(image))


@compiled
def solarize_add(image: tf.Tensor, addition: int) -> tf.Tensor:
    raised = tf.saturate_cast(tf.cast(image, tf.int32) + addition, tf.uint8)
    return tf.where(image < 128, raised, image)


@compiled
def color(image: tf.Tensor, factor: float) -> tf.Tensor:
    return _blend(_grey(image)[..., tf.newaxis], image, factor)


@compiled
def contrast(image: tf.Tensor, factor: float) -> tf.Tensor:
    mean = tf.reduce_mean(tf.cast(tf.reduce_sum(_grey(image), axis=0), tf.float32)) / image.shape[0]
    return tf.reshape(_blend(tf.floor(mean + 0.5), _rows(image), factor), image.shape)


@compiled
def brightness(image: tf.Tensor, factor: float) -> tf.Tensor:
    return tf.reshape(_blend(0.0, _rows(image), factor), image.shape)


@compiled
def sharpness(image: tf.Tensor, factor: float) -> tf.Tensor:
    """Blends with Pillow's SMOOTH filter, which leaves the border as it is."""
    rows = _rows(image)
    values = tf.cast(rows, tf.float32)
    upright = values[:-2] + values[1:-1] + values[2:]
    box = upright[:, :-6] + upright[:, 3:-3] + upright[:, 6:]
    smooth = tf.floor((box + 4 * values[1:-1, 3:-3]) / 13 + 0.5)
    inner = _blend(smooth, rows[1:-1, 3:-3], factor)
    middle = tf.concat([rows[1:-1, :3], inner, rows[1:-1, -3:]], axis=1)
    return tf.reshape(tf.concat([rows[:1], middle, rows[-1:]], axis=0), image.shape)
