"""Runs an exported model through its serving signatures, as a client would."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.images.geometry import Box, whole
from components.core.images.picture import Picture
from components.core.inference.predictions import FAMILIARITY, Prediction, Predictions
from components.core.models import deciding, image_signatures
from components.core.storage import files

Result = TypeVar("Result")
_loading = threading.Lock()


class InvalidInputError(InputError):
    """The model can't take these records."""


def corners_of(boxes: Sequence[Box]) -> tf.Tensor:
    return tf.constant([box.corners for box in boxes], tf.float32)


def with_decodable(function: Callable[[tf.Tensor], Result], images: Sequence[bytes]) -> Result:
    """Calls a function that decodes a batch of images in TensorFlow."""
    try:
        return function(tf.constant(list(images)))
    except tf.errors.InvalidArgumentError:
        # TensorFlow refuses some slightly broken files that Pillow, like a viewer, reads.
        redone = {data: Picture(data, max_pixels=None).as_png() for data in set(images)}
        return function(tf.constant([redone[data] for data in images]))


class Preprocessing:
    """The exported model's decoding, cropping and resizing, without its network."""

    def __init__(self, card: ModelCard) -> None:
        views = tf.function(lambda images, boxes: image_signatures.views(images, boxes, card))
        self._views = views.get_concrete_function(
            tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 4])
        )

    def __call__(self, images: Sequence[bytes], boxes: Sequence[Box]) -> NDArray[np.float32]:
        with tf.device("CPU"):
            views = with_decodable(lambda data: self._views(data, corners_of(boxes)), images)
        return np.asarray(views, np.float32)


class ServedModel:
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.load(folder)
        with files.on_disk(folder) as local:
            self._model = tf.saved_model.load(local)

    def on_images(self, images: Sequence[bytes], boxes: Sequence[Box]) -> Predictions:
        """Predicts for each image and its box. The bytes must be `picture.servable`."""
        is_whole = all(box.corners == whole("").corners for box in boxes)
        if is_whole:
            return with_decodable(
                lambda data: self._call("serving_default", image_bytes=data), images
            )
        corners = corners_of(boxes)
        return with_decodable(
            lambda data: self._call("boxes", image_bytes=data, boxes=corners), images
        )

    def on_pixels(self, pixels: NDArray[Any]) -> Predictions:
        return self._call("pixels", pixels=tf.cast(pixels, tf.float32))

    def reasons(self, images: Sequence[bytes], boxes: Sequence[Box]) -> dict[str, NDArray[Any]]:
        """Returns each image's `view` and, where the model has them, its `embedding` and `heat`."""
        if "explain" not in self._model.signatures:  # A model of the first release.
            return {"view": Preprocessing(self.card)(images, boxes).astype(np.uint8)}
        explain, corners = self._model.signatures["explain"], corners_of(boxes)
        outputs = with_decodable(lambda data: explain(image_bytes=data, boxes=corners), images)
        return {name: value.numpy() for name, value in outputs.items()}

    def on_records(self, serialized: Sequence[bytes]) -> Predictions:
        try:
            return self._call("examples", examples=tf.constant(list(serialized)))
        except tf.errors.InvalidArgumentError as error:
            lines = [line.strip() for line in error.message.split("\n") if line.strip()]
            raise InvalidInputError(
                next(s for s in reversed(lines) if not s.startswith("[["))
            ) from error

    def _call(self, signature: str, **inputs: tf.Tensor) -> Predictions:
        return predictions_of(self._model.signatures[signature](**inputs), self.card)


def predictions_of(outputs: Mapping[str, Any], card: ModelCard) -> Predictions:
    """Picks each head's numbers out of a signature's outputs."""
    batch = {head.name: _prediction(outputs, head) for head in card.heads}
    if card.knows_unknown:
        column = np.asarray(outputs[deciding.FAMILIARITY]).reshape(-1, 1)
        batch[FAMILIARITY] = Prediction(column, np.ones(len(column), np.int64))
    return batch


def _prediction(outputs: Mapping[str, Any], head: Head) -> Prediction:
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
