"""Where a worker keeps its examples between epochs. Every store gives the same pixels."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core import progress
from components.core.artifacts import transformed
from components.core.images.tensors import DCT
from components.core.stage.memory import free_memory
from components.core.storage import files, records

_READ_BUFFER = 1 << 20
_FEATURES = {
    transformed.IMAGE: tf.io.FixedLenFeature([], tf.string),
    transformed.HEIGHT: tf.io.FixedLenFeature([], tf.int64),
    transformed.WIDTH: tf.io.FixedLenFeature([], tf.int64),
    transformed.LABEL: tf.io.FixedLenFeature([], tf.string),
    transformed.TARGETS: tf.io.FixedLenFeature([], tf.string, ""),
}


class ShardRange(NamedTuple):
    """A range of records in one shard."""

    path: str
    skip: int
    take: int
    mask: list[bool] | None = None  # Which of the shard's records count, unless all do.


class Examples(NamedTuple):
    """A batch of examples. `images` holds JPEGs or indices, depending on the store."""

    images: tf.Tensor
    heights: tf.Tensor
    widths: tf.Tensor
    labels: tf.Tensor
    targets: tf.Tensor


class OnDisk:
    """Reads the shards again in each epoch, and decodes only the windows."""

    def __init__(self, pieces: list[ShardRange]) -> None:
        paths, skips, takes, masks = zip(*pieces, strict=True)
        self._masks = None
        if masks[0]:
            lengths = list(map(len, masks))
            self._masks = tf.RaggedTensor.from_row_lengths(np.concatenate(masks), lengths)
        self._paths, self._is_remote = tf.constant(paths), files.is_url(paths[0])
        self._skips, self._takes = tf.constant(skips, tf.int64), tf.constant(takes, tf.int64)
        self._starts = tf.constant(list(accumulate(takes, initial=0)), tf.int64)

    def piece(self, n: tf.Tensor) -> tf.data.Dataset:
        """A scalar for each example of the nth piece."""
        return self._read(n)

    def in_order(self) -> tf.data.Dataset:
        return tf.data.Dataset.range(len(self._paths)).flat_map(self._read)

    def _read(self, n: tf.Tensor) -> tf.data.Dataset:
        if self._is_remote:
            whole = tf.numpy_function(_whole_shard, [self._paths[n]], tf.string)
            shard = tf.data.Dataset.from_tensor_slices(tf.ensure_shape(whole, [None]))
        else:
            shard = tf.data.TFRecordDataset(self._paths[n], buffer_size=_READ_BUFFER)
        if self._masks is not None:
            marked = tf.data.Dataset.zip(shard, tf.data.Dataset.from_tensor_slices(self._masks[n]))
            shard = marked.filter(lambda _, counts: counts).map(lambda record, _: record)
        return shard.skip(self._skips[n]).take(self._takes[n])

    def examples(self, scalars: tf.Tensor) -> Examples:
        return _parse(scalars)

    def whole(self, image: tf.Tensor) -> tf.Tensor:
        return _decode(image)

    def window(self, image: tf.Tensor, window: tf.Tensor, full_width: tf.Tensor) -> tf.Tensor:
        # With a margin: at the very edge of a window, libjpeg smooths the colours otherwise.
        top, left, height, width = tf.unstack(window)
        start, end = tf.maximum(left - 2, 0), tf.minimum(left + width + 2, full_width)
        wider = tf.stack([top, start, height, end - start])
        rows = tf.io.decode_and_crop_jpeg(image, wider, 3, dct_method=DCT)
        return _columns(rows, height, left - start, width)


class RecordsInMemory(OnDisk):
    def __init__(self, pieces: list[ShardRange]) -> None:
        super().__init__(pieces)
        self._records = super().in_order().batch(self._starts[-1]).get_single_element()

    def piece(self, n: tf.Tensor) -> tf.data.Dataset:
        mine = self._records[self._starts[n] : self._starts[n + 1]]
        return tf.data.Dataset.from_tensor_slices(mine)

    def in_order(self) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(self._records)


class PixelsInMemory(OnDisk):
    """Decodes each example once, into one long tensor. An example is its number."""

    def __init__(self, pieces: list[ShardRange]) -> None:
        super().__init__(pieces)

        def decoded(record: tf.Tensor) -> Examples:
            parsed = _parse(record)
            return parsed._replace(images=tf.reshape(_decode(parsed.images), [-1]))

        parsed = []
        with progress.track("Decoding into memory", int(self._starts[-1])) as advance:
            for example in self.in_order().map(decoded, tf.data.AUTOTUNE).as_numpy_iterator():
                parsed.append(example)
                advance(len(parsed))
        images, *rest = zip(*parsed, strict=True)
        with tf.device("CPU"):
            self._offsets = tf.constant(np.cumsum([0, *map(len, images)]))
            self._heights, self._widths, self._labels, self._targets = map(tf.constant, rest)
            self._pixels = tf.concat(images, axis=0)

    def piece(self, n: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.range(self._starts[n], self._starts[n + 1])

    def examples(self, scalars: tf.Tensor) -> Examples:
        columns = self._heights, self._widths, self._labels, self._targets
        return Examples(scalars, *(tf.gather(column, scalars) for column in columns))

    def whole(self, image: tf.Tensor) -> tf.Tensor:
        pixels = self._pixels[self._offsets[image] : self._offsets[image + 1]]
        return tf.reshape(pixels, [-1, self._widths[image], 3])

    def window(self, image: tf.Tensor, window: tf.Tensor, full_width: tf.Tensor) -> tf.Tensor:
        top, left, height, width = tf.unstack(window)
        start, size = tf.unstack(tf.cast(tf.stack([top, height]) * full_width * 3, tf.int64))
        rows = tf.slice(self._pixels, [self._offsets[image] + start], [size])
        return _columns(rows, height, left, width)


STORES: dict[str, Callable[[list[ShardRange]], OnDisk]] = {
    "none": OnDisk,
    "records": RecordsInMemory,
    "pixels": PixelsInMemory,
}


def fitting_cache(record_bytes: float, pixels: float) -> str:
    room = free_memory() / 4
    return "pixels" if 0 < 3 * pixels < room else "records" if record_bytes < room else "none"


def _whole_shard(path: bytes) -> NDArray[np.object_]:
    """Reads a shard from a bucket with our own client, which has the credentials."""
    return np.array(list(records.read(path.decode())), object)


def _parse(serialized: tf.Tensor) -> Examples:
    parsed = tf.io.parse_example(serialized, _FEATURES)
    sides = (tf.cast(parsed[key], tf.int32) for key in (transformed.HEIGHT, transformed.WIDTH))
    heights, widths = sides
    texts = parsed[transformed.LABEL], parsed[transformed.TARGETS]
    return Examples(parsed[transformed.IMAGE], heights, widths, *texts)


def _decode(jpeg: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_jpeg(jpeg, 3, dct_method=DCT)


def _columns(rows: tf.Tensor, height: tf.Tensor, left: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Sliced as a matrix, which TensorFlow copies a row at a time and not a value at a time."""
    matrix = tf.slice(tf.reshape(rows, [height, -1]), [0, 3 * left], [-1, 3 * width])
    return tf.reshape(matrix, [height, width, 3])
