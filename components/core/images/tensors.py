"""The preprocessing that training, evaluation and the exported model share, as TensorFlow ops."""

import tensorflow as tf

from components.core.images.geometry import LONGEST_ASPECT, MARGIN, resized_for_crop
from components.core.recipe.image import Image

# The accurate transform is Pillow's, and with SIMD no slower than TensorFlow's default.
DCT = "INTEGER_ACCURATE"


def as_uint8(image: tf.Tensor) -> tf.Tensor:
    # Twice as fast as `saturate_cast`, whose clipping isn't vectorised.
    return tf.cast(tf.minimum(tf.maximum(image + 0.5, 0.0), 255.0), tf.uint8)


def resize(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    # Cast first: the op would convert each value as often as it reads it.
    images = tf.cast(image[tf.newaxis], tf.float32)
    resized = tf.raw_ops.ResizeBicubic(images=images, size=size, half_pixel_centers=True)
    return tf.reshape(as_uint8(resized), [*size, 3])


def centre_window(height: tf.Tensor, width: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Returns top, left, height and width of the centre crop, with its 32-pixel margin."""
    sides = tf.stack([height, width], axis=-1)
    target = tf.constant(size, tf.float32)
    scale = tf.reduce_min(tf.cast(sides, tf.float32) / (target + MARGIN), axis=-1, keepdims=True)
    window = tf.maximum(tf.cast(target * scale + 1e-3, tf.int32), 1)
    return tf.concat([(sides - window + 1) // 2, window], axis=-1)


def evaluation_view(image: tf.Tensor, settings: Image) -> tf.Tensor:
    """Crops and resizes a stored example for the model, without augmentation."""
    size = settings.size
    if settings.eval_crop == "crop_resize":
        shape = tf.shape(image)
        top, left, height, width = tf.unstack(centre_window(shape[0], shape[1], size))
        return resize(image[top : top + height, left : left + width], size)
    height, width = resized_for_crop(size, settings.eval_crop)
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    return resize(image, (height, width))[top : top + size[0], left : left + size[1]]


def as_stored(image: tf.Tensor, corners: tf.Tensor, short_side: int | None) -> tf.Tensor:
    """Cuts a box and shrinks it as Transform does: `Box.pixels`, then `geometry.capped`."""
    sides = tf.gather(tf.shape(image), [1, 0])
    edges = tf.cast(tf.reshape(tf.clip_by_value(corners, 0, 1), [2, 2]), tf.float64)
    edges = tf.cast(tf.round(tf.sort(edges, axis=0) * tf.cast(sides, tf.float64)), tf.int32)
    start = tf.minimum(edges[0], sides - 1)
    end = tf.maximum(edges[1], start + 1)
    part = image[start[1] : end[1], start[0] : end[0]]
    if short_side is None:
        return part
    shape = tf.cast(tf.shape(part)[:2], tf.float64)
    scale = short_side / tf.maximum(tf.reduce_min(shape), tf.reduce_max(shape) / LONGEST_ASPECT)
    size = tf.maximum(tf.cast(tf.round(shape * scale), tf.int32), 1)
    return tf.cond(
        scale < 1, lambda: as_uint8(tf.image.resize(part, size, antialias=True)), lambda: part
    )
