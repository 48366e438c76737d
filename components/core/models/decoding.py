"""Decodes an image inside the graph to the picture that `images.picture` gives."""

import tensorflow as tf

from components.core.images import tensors
from components.core.images.geometry import UPRIGHT

# The EXIF block holds at most 64 kB, and only JFIF or a colour profile comes before it.
_HEAD = 1 << 18
_ORIENTATION_TAG = 0x0112


def decode(data: tf.Tensor, bit_depth: int | None = None) -> tf.Tensor:
    """JPEG, turned upright; PNG, over white; GIF, BMP and WebP as they are.

    `bit_depth` is how many bits an opaque 16-bit PNG uses.
    """
    is_jpeg = tf.strings.substr(data, 0, 2) == b"\xff\xd8"
    image = tf.cond(is_jpeg, lambda: _jpeg(data), lambda: _other(data, bit_depth))
    return tf.ensure_shape(image, [None, None, 3])


def _jpeg(data: tf.Tensor) -> tf.Tensor:
    image = tf.io.decode_jpeg(data, 3, dct_method=tensors.DCT)
    turns = tf.constant([UPRIGHT[n] for n in range(1, 9)])[_orientation(data) - 1]
    image = tf.cond(turns[0], lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    return tf.reverse(image, tf.boolean_mask([1, 0], turns[1:]))


def _other(data: tf.Tensor, bit_depth: int | None) -> tf.Tensor:
    def over_white() -> tf.Tensor:
        image = tf.cast(tf.io.decode_png(data, 4), tf.float32)
        alpha = image[..., 3:] / 255
        return tensors.as_uint8(image[..., :3] * alpha + 255 * (1 - alpha))

    def plain() -> tf.Tensor:
        return tf.io.decode_image(data, 3, expand_animations=False)

    # Only a PNG that has alpha: to one of under 8 bits, TensorFlow would add a faint one.
    header = tf.strings.split(data, b"IDAT", maxsplit=1)[0]
    colour_type = tf.strings.substr(header + bytes(26), 25, 1)
    has_alpha = tf.reduce_any(colour_type == [b"\x04", b"\x06"])
    has_alpha |= tf.size(tf.strings.split(header, b"tRNS")) > 1
    is_png = tf.strings.substr(data, 0, 4) == b"\x89PNG"

    def opaque() -> tf.Tensor:
        if bit_depth is None:
            return plain()
        is_deep = is_png & (tf.strings.substr(header + bytes(26), 24, 1) == b"\x10")
        return tf.cond(is_deep, lambda: _deep_png(data, bit_depth), plain)

    return tf.cond(is_png & has_alpha, over_white, opaque)


def _deep_png(data: tf.Tensor, bit_depth: int) -> tf.Tensor:
    values = tf.cast(tf.io.decode_png(data, 3, tf.uint16), tf.float32)
    return tensors.as_uint8(values * (255 / ((1 << bit_depth) - 1)))


def _orientation(data: tf.Tensor) -> tf.Tensor:
    """The EXIF orientation, which TensorFlow's decoder ignores; 1 where there is none."""
    head = tf.io.decode_raw(tf.strings.substr(data, 0, _HEAD), tf.uint8)

    def byte(at: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(head, tf.clip_by_value(at, 0, tf.size(head) - 1)), tf.int32)

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (byte(at + 1) == 0xE1) & tf.reduce_all(
            byte(at + 4 + tf.range(6)) == list(b"Exif\0\0")
        )

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        return (at < tf.size(head)) & (byte(at) == 0xFF) & (byte(at + 1) != 0xDA) & ~is_exif(at)

    def next_segment(at: tf.Tensor) -> list[tf.Tensor]:
        return [at + tf.where(byte(at + 1) == 0xFF, 1, 2 + byte(at + 2) * 256 + byte(at + 3))]

    [segment] = tf.while_loop(goes_on, next_segment, [tf.constant(2)])
    tiff = segment + 10
    little_endian = byte(tiff) == ord("I")

    def short(at: tf.Tensor) -> tf.Tensor:
        return tf.where(little_endian, byte(at) + 256 * byte(at + 1), 256 * byte(at) + byte(at + 1))

    def low_half(at: tf.Tensor) -> tf.Tensor:
        return short(at + tf.where(little_endian, 0, 2))

    directory = tiff + low_half(tiff + 4)
    entries = directory + 2 + 12 * tf.range(tf.minimum(short(directory), 512))
    # The standard says SHORT, and some phones write LONG.
    values = tf.where(short(entries + 2) == 4, low_half(entries + 8), short(entries + 8))
    valid = (short(entries) == _ORIENTATION_TAG) & (values <= 8) & is_exif(segment)
    return tf.maximum(tf.reduce_max(tf.where(valid, values, 1)), 1)
