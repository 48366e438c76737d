"""Runs an exported model through its serving signatures, as a client would."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.images.geometry import Box
from components.core.images.picture import Picture
from components.core.storage import files

_loading = threading.Lock()


class Prediction(NamedTuple):
    """One output's probabilities or values for each item, and each example's item count."""

    rows: NDArray[np.float32]
    lengths: NDArray[np.int64]


Predictions = dict[str, Prediction]  # By the output's name.


class InvalidInputError(InputError):
    """The model can't take these records."""


class ServedModel:
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.load(folder)
        with files.on_disk(folder) as local:
            self._model = tf.saved_model.load(local)

    def on_images(self, images: Sequence[bytes], boxes: Sequence[Box]) -> Predictions:
        """Predicts for each image and its box. The bytes must be `picture.servable`."""
        corners = tf.constant([box.corners for box in boxes], tf.float32)
        try:
            return self._call("boxes", image_bytes=tf.constant(list(images)), boxes=corners)
        except tf.errors.InvalidArgumentError:
            # TensorFlow refuses some slightly broken files that Pillow, like a viewer, reads.
            redone = {data: Picture(data, max_pixels=None).as_png() for data in set(images)}
            again = tf.constant([redone[data] for data in images])
            return self._call("boxes", image_bytes=again, boxes=corners)

    def on_records(self, serialized: Sequence[bytes]) -> Predictions:
        try:
            return self._call("examples", examples=tf.constant(list(serialized)))
        except tf.errors.InvalidArgumentError as error:
            lines = [line.strip() for line in error.message.split("\n") if line.strip()]
            raise InvalidInputError(
                next(s for s in reversed(lines) if not s.startswith("[["))
            ) from error

    def _call(self, signature: str, **inputs: tf.Tensor) -> Predictions:
        outputs = self.outputs(signature, inputs)
        return {head.name: _answer(outputs, head) for head in self.card.heads}

    def outputs(self, signature: str, inputs: Mapping[str, tf.Tensor]) -> Mapping[str, Any]:
        return dict(self._model.signatures[signature](**inputs))


def _answer(outputs: Mapping[str, Any], head: Head) -> Prediction:
    rows = np.asarray(outputs[head.prediction]).reshape(-1, head.width)
    lengths = outputs[head.named("row_lengths")] if head.per_item else np.ones(len(rows), np.int64)
    return Prediction(rows, np.asarray(lengths))


def shared(folder: str) -> ServedModel:
    """Returns the model, which is loaded once for all the threads of a process."""
    with _loading:
        return _loaded(folder, ModelCard.load(folder).id)


@functools.lru_cache(maxsize=2)
def _loaded(folder: str, _id: str) -> ServedModel:
    return ServedModel(folder)
