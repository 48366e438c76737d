"""Applies an image's EXIF orientation inside the graph. TensorFlow's decoders ignore it."""

from collections.abc import Callable

import tensorflow as tf

from components.core.images.geometry import UPRIGHT

# The EXIF block holds at most 64 kB, and only JFIF or a colour profile comes before it.
_HEAD = 1 << 18
_ORIENTATION_TAG = 0x0112
_WEBP_EXIF = 0x08


def byte_reader(data: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function that gives the bytes at places near the start, and 0 past the end."""
    head = tf.io.decode_raw(tf.strings.substr(data, 0, _HEAD) + b"\0", tf.uint8)
    return lambda at: tf.cast(tf.gather(head, tf.clip_by_value(at, 0, tf.size(head) - 1)), tf.int32)


def after(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """Returns what follows the first marker, or nothing where there is none."""
    return tf.concat([tf.strings.split(data, marker, maxsplit=1), [b""]], axis=0)[1]


def block_of_jpeg(data: tf.Tensor) -> tf.Tensor:
    byte = byte_reader(data)

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (byte(at + 1) == 0xE1) & tf.reduce_all(
            byte(at + 4 + tf.range(6)) == list(b"Exif\0\0")
        )

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        return (byte(at) == 0xFF) & (byte(at + 1) != 0xDA) & ~is_exif(at)

    def next_segment(at: tf.Tensor) -> list[tf.Tensor]:
        return [at + tf.where(byte(at + 1) == 0xFF, 1, 2 + byte(at + 2) * 256 + byte(at + 3))]

    [segment] = tf.while_loop(goes_on, next_segment, [tf.constant(2)])
    start = tf.where(is_exif(segment), segment + 10, tf.strings.length(data))
    return tf.strings.substr(data + b"\0", start, _HEAD)


def webp_flags(data: tf.Tensor) -> tf.Tensor:
    """Returns the byte that says which extensions a WebP uses."""
    is_extended = tf.strings.substr(data + bytes(16), 12, 4) == b"VP8X"
    return tf.where(is_extended, byte_reader(data)(20), 0)


def block_of_webp(data: tf.Tensor) -> tf.Tensor:
    has_block = tf.bitwise.bitwise_and(webp_flags(data), _WEBP_EXIF) > 0
    chunk = tf.where(has_block, tf.strings.split(data, b"EXIF")[-1], b"") + bytes(12)
    return tf.strings.substr(chunk, tf.where(tf.strings.substr(chunk, 4, 4) == b"Exif", 10, 4), -1)


def upright(image: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
    turns = tf.constant([UPRIGHT[n] for n in range(1, 9)])[_orientation(block) - 1]
    image = tf.cond(turns[0], lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    return tf.reverse(image, tf.boolean_mask([1, 0], turns[1:]))


def _orientation(block: tf.Tensor) -> tf.Tensor:
    """Returns 1, which is upright, where the block has no orientation."""
    byte = byte_reader(block)
    little_endian = byte(0) == ord("I")

    def short(at: tf.Tensor) -> tf.Tensor:
        return tf.where(little_endian, byte(at) + 256 * byte(at + 1), 256 * byte(at) + byte(at + 1))

    def low_half(at: tf.Tensor) -> tf.Tensor:
        return short(at + tf.where(little_endian, 0, 2))

    directory = low_half(4)
    entries = directory + 2 + 12 * tf.range(tf.minimum(short(directory), 512))
    # The standard says SHORT, and some phones write LONG.
    values = tf.where(short(entries + 2) == 4, low_half(entries + 8), short(entries + 8))
    valid = (short(entries) == _ORIENTATION_TAG) & (values <= 8)
    return tf.maximum(tf.reduce_max(tf.where(valid, values, 1)), 1)
