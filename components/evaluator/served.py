"""Runs an exported model through its serving signatures, as a client would."""

import functools
import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.images.geometry import Box
from components.images.picture import Picture
from components.trainer.export.card import ModelCard

_loading = threading.Lock()


class ServedModel:
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.load(folder)
        self._model = tf.saved_model.load(folder)

    def probabilities(self, images: Sequence[bytes], boxes: Sequence[Box]) -> NDArray[np.float32]:
        """One row for each image and its box. The bytes must be `picture.servable`."""
        try:
            return self._call(images, boxes)
        except tf.errors.InvalidArgumentError:
            # TensorFlow refuses some slightly broken files that Pillow, like a viewer, reads.
            redone = {data: Picture(data, max_pixels=None).as_png() for data in set(images)}
            return self._call([redone[data] for data in images], boxes)

    def _call(self, images: Sequence[bytes], boxes: Sequence[Box]) -> NDArray[np.float32]:
        corners = tf.constant([box.corners for box in boxes], tf.float32)
        found = self._model.signatures["boxes"](
            image_bytes=tf.constant(list(images)), boxes=corners
        )
        return np.asarray(found["probabilities"])


def shared(folder: str) -> ServedModel:
    """Loaded once for all the threads and tasks of a process."""
    with _loading:
        return _loaded(folder, ModelCard.load(folder).id)


@functools.lru_cache(maxsize=2)
def _loaded(folder: str, _id: str) -> ServedModel:
    return ServedModel(folder)
