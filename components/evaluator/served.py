"""Runs an exported model through its serving signatures, as a client would."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components import files
from components.errors import InputError
from components.features.heads import Head
from components.images.geometry import Box
from components.images.picture import Picture
from components.trainer.export.card import ModelCard

_loading = threading.Lock()


class Answer(NamedTuple):
    """Of one output: probabilities or values for each item, and how many items each example has."""

    rows: NDArray[np.float32]
    lengths: NDArray[np.int64]


Answers = dict[str, Answer]  # By the output's name.


class UnfitError(InputError):
    """The model can't take these records."""


class ServedModel:
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.load(folder)
        with files.on_disk(folder) as local:
            self._model = tf.saved_model.load(local)

    def on_images(self, images: Sequence[bytes], boxes: Sequence[Box]) -> Answers:
        """For each image and its box. The bytes must be `picture.servable`."""
        corners = tf.constant([box.corners for box in boxes], tf.float32)
        try:
            return self._call("boxes", image_bytes=tf.constant(list(images)), boxes=corners)
        except tf.errors.InvalidArgumentError:
            # TensorFlow refuses some slightly broken files that Pillow, like a viewer, reads.
            redone = {data: Picture(data, max_pixels=None).as_png() for data in set(images)}
            again = tf.constant([redone[data] for data in images])
            return self._call("boxes", image_bytes=again, boxes=corners)

    def on_records(self, serialized: Sequence[bytes]) -> Answers:
        try:
            return self._call("examples", examples=tf.constant(list(serialized)))
        except tf.errors.InvalidArgumentError as error:
            lines = [line.strip() for line in error.message.split("\n") if line.strip()]
            raise UnfitError(next(s for s in reversed(lines) if not s.startswith("[["))) from error

    def _call(self, signature: str, **inputs: tf.Tensor) -> Answers:
        found = self.outputs(signature, inputs)
        return {head.name: _answer(found, head) for head in self.card.heads}

    def outputs(self, signature: str, inputs: Mapping[str, tf.Tensor]) -> Mapping[str, Any]:
        return dict(self._model.signatures[signature](**inputs))


def _answer(found: Mapping[str, Any], head: Head) -> Answer:
    rows = np.asarray(found[head.prediction]).reshape(-1, head.width)
    lengths = found[head.named("row_lengths")] if head.per_item else np.ones(len(rows), np.int64)
    return Answer(rows, np.asarray(lengths))


def shared(folder: str) -> ServedModel:
    """Loaded once for all the threads and tasks of a process."""
    with _loading:
        return _loaded(folder, ModelCard.load(folder).id)


@functools.lru_cache(maxsize=2)
def _loaded(folder: str, _id: str) -> ServedModel:
    return ServedModel(folder)
