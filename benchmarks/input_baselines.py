"""The input pipelines that people write by hand, with parallel maps and prefetching."""

import math
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

SIZE = 224
AUTO = tf.data.AUTOTUNE
MEAN = [255 * value for value in (0.485, 0.456, 0.406)]
STD = [255 * value for value in (0.229, 0.224, 0.225)]


def boxes_from_xml(photos: list[Path], batch: int) -> tf.data.Dataset:
    """Each epoch parses the XML in Python, decodes the whole JPEG, and cuts and resizes the box."""

    def read_box(path: tf.Tensor) -> NDArray[np.float32]:
        root = ElementTree.parse(path.numpy().decode()).getroot()
        width, height = (float(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
        box = [
            float(root.findtext(f"object/bndbox/{tag}", ""))
            for tag in ("ymin", "xmin", "ymax", "xmax")
        ]
        return np.array(np.divide(box, [height, width, height, width]), np.float32)

    def load(photo: tf.Tensor, xml: tf.Tensor) -> tf.Tensor:
        box = tf.reshape(tf.py_function(read_box, [xml], tf.float32), [1, 4])
        image = tf.io.decode_jpeg(tf.io.read_file(photo), 3)
        return tf.image.crop_and_resize(image[tf.newaxis], box, [0], [SIZE, SIZE])[0]

    pairs = [str(p) for p in photos], [str(p.with_suffix(".xml")) for p in photos]
    paths = tf.data.Dataset.from_tensor_slices(pairs).shuffle(len(photos)).repeat()
    return paths.map(load, AUTO).batch(batch).prefetch(AUTO)


def _cropped(records: Path) -> tf.data.Dataset:
    def load(record: tf.Tensor) -> tf.Tensor:
        jpeg = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], tf.string)})[
            "image"
        ]
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(jpeg),
            [[[0.0, 0.0, 1.0, 1.0]]],
            min_object_covered=0.1,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
        )
        image = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([begin[:2], size[:2]], 0), 3)
        return tf.image.resize(tf.image.random_flip_left_right(image), [SIZE, SIZE], "bicubic")

    return tf.data.TFRecordDataset(str(records)).repeat().shuffle(1024).map(load, AUTO)


def _normalized(image: tf.Tensor) -> tf.Tensor:
    return (tf.cast(image, tf.float32) - MEAN) / STD


def fused_crop(records: Path, batch: int) -> tf.data.Dataset:
    """Original JPEGs: fused decode-and-crop, flip, bicubic, normalised in float32."""
    return _cropped(records).map(_normalized, AUTO).batch(batch).prefetch(AUTO)


def mixed_and_augmented(records: Path, batch: int) -> tf.data.Dataset:
    """The same with cutmix_mixup_randaugment_405: 2B images are read and mixed, and B augmented."""
    mixed = _cropped(records).batch(2 * batch, drop_remainder=True).map(_mix, AUTO).unbatch()
    return (
        mixed.map(lambda image: _normalized(_rand_augment(image)), AUTO).batch(batch).prefetch(AUTO)
    )


def _mix(images: tf.Tensor) -> tf.Tensor:
    a, b, c, d = tf.split(images, 4)
    count = a.shape[0]
    first, second = tf.unstack(tf.random.gamma([2, count, 1, 1, 1], 0.2) + 1e-12)
    ratio = first / (first + second)
    y, x, u = tf.unstack(tf.random.uniform([3, count, 1, 1, 1]))
    places = tf.range(SIZE, dtype=tf.float32) / SIZE
    half = tf.sqrt(1 - u) / 2
    mask = (tf.abs(places[:, None, None] - y) < half) & (tf.abs(places[:, None] - x) < half)
    return tf.concat([ratio * a + (1 - ratio) * b, tf.where(mask, d, c)], 0)


def _rand_augment(image: tf.Tensor) -> tf.Tensor:
    image = tf.saturate_cast(image, tf.uint8)
    for _ in range(4):
        chosen = tf.random.uniform([], 0, len(_OPERATIONS), tf.int32)
        for number, operation in enumerate(_OPERATIONS):
            image = tf.cond(chosen == number, lambda f=operation, x=image: f(x), lambda x=image: x)
            image = tf.ensure_shape(image, [SIZE, SIZE, 3])
    return image


def _blend(base: tf.Tensor | float, image: tf.Tensor) -> tf.Tensor:
    base = tf.cast(base, tf.float32)
    return tf.saturate_cast(base + _FACTOR * (tf.cast(image, tf.float32) - base), tf.uint8)


def _auto_contrast(image: tf.Tensor) -> tf.Tensor:
    low, high = (tf.cast(f(image, [0, 1]), tf.float32) for f in (tf.reduce_min, tf.reduce_max))
    return tf.saturate_cast(
        (tf.cast(image, tf.float32) - low) * (255 / tf.maximum(high - low, 1)), tf.uint8
    )


def _equalize(image: tf.Tensor) -> tf.Tensor:
    channels = []
    for channel in tf.unstack(tf.cast(image, tf.int32), axis=2):
        counts = tf.histogram_fixed_width(channel, [0, 255], 256)
        table = tf.cumsum(counts, exclusive=True) * 255 // (SIZE * SIZE)
        channels.append(tf.gather(tf.cast(table, tf.uint8), channel))
    return tf.stack(channels, 2)


def _sharpness(image: tf.Tensor) -> tf.Tensor:
    kernel = tf.tile(tf.reshape([1.0, 1, 1, 1, 5, 1, 1, 1, 1], [3, 3, 1, 1]) / 13, [1, 1, 3, 1])
    return _blend(
        tf.nn.depthwise_conv2d(tf.cast(image, tf.float32)[None], kernel, [1] * 4, "SAME")[0], image
    )


def _warp(*matrix: float) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda image: tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=[[*matrix, 0, 0]],
        output_shape=[SIZE, SIZE],
        fill_value=128.0,
        interpolation="NEAREST",
    )[0]


def _cutout(image: tf.Tensor) -> tf.Tensor:
    y, x = tf.unstack(tf.random.uniform([2], 0, SIZE, tf.int32))
    places = tf.range(SIZE)
    mask = (tf.abs(places[:, None, None] - y) < 20) & (tf.abs(places[:, None] - x) < 20)
    return tf.where(mask, tf.constant(128, tf.uint8), image)


# The amounts of magnitude 5.
_FACTOR = 1.0
_COS, _SIN = math.cos(math.radians(15)), math.sin(math.radians(15))
_OPERATIONS: list[Callable[[tf.Tensor], tf.Tensor]] = [
    _auto_contrast,
    _equalize,
    lambda image: 255 - image,
    lambda image: tf.bitwise.bitwise_and(image, 0xC0),
    lambda image: tf.where(image < 128, image, 255 - image),
    lambda image: tf.where(image < 128, image + 55, image),
    lambda image: _blend(tf.image.rgb_to_grayscale(image), image),
    lambda image: _blend(
        tf.reduce_mean(tf.cast(tf.image.rgb_to_grayscale(image), tf.float32)), image
    ),
    lambda image: _blend(0.0, image),
    _sharpness,
    _warp(_COS, -_SIN, 32.7, _SIN, _COS, -25.1),
    _warp(1, 0.15, 0, 0, 1, 0),
    _warp(1, 0, 0, 0.15, 1, 0),
    _warp(1, 0, 50, 0, 1, 0),
    _warp(1, 0, 0, 0, 1, 50),
    _cutout,
]
