"""Runs an exported model through its serving signatures, as a client would."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.errors import CroplineError, InputError
from components.core.features.heads import Head
from components.core.images.geometry import Box, whole
from components.core.images.picture import Picture
from components.core.inference.predictions import FAMILIARITY, Prediction, Predictions
from components.core.models import deciding, image_signatures, warm_up
from components.core.storage import files

Result = TypeVar("Result")
Tensors = dict[str, NDArray[Any]]  # A signature's inputs or outputs, by name.
DEFAULT = "serving_default"
IMAGES = "image_bytes"
BOXES, EXAMPLES = "boxes", "examples"  # Each is a signature, and also one of its inputs.


class InvalidInputError(InputError):
    """The model can't take this input."""

    @classmethod
    def of(cls, error: tf.errors.OpError) -> "InvalidInputError":
        lines = [line.strip() for line in error.message.split("\n") if line.strip()]
        return cls(next(line for line in reversed(lines) if not line.startswith("[[")))


def corners_of(boxes: Sequence[Box]) -> NDArray[np.float32]:
    return np.array([box.corners for box in boxes], np.float32)


def with_decodable(function: Callable[[tf.Tensor], Result], images: Collection[bytes]) -> Result:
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


class TensorSpec(NamedTuple):
    dtype: str  # As TensorFlow names it.
    shape: tuple[int | None, ...]


class Signature(NamedTuple):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


class ServedModel:
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.load(folder)
        with files.on_disk(folder) as local:
            try:
                self._model = tf.saved_model.load(local)
            except (OSError, LookupError, ValueError, RuntimeError, tf.errors.OpError) as error:
                reason = str(error).strip().partition("\n")[0][-300:]
                raise CroplineError(
                    f"{folder} can't be loaded, and may be damaged. TensorFlow says: {reason}"
                ) from error

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        def specs(tensors: Mapping[str, tf.TensorSpec]) -> dict[str, TensorSpec]:
            return {
                name: TensorSpec(spec.dtype.name, tuple(spec.shape) if spec.shape else (None,))
                for name, spec in sorted(tensors.items())
            }

        return {
            name: Signature(specs(own.structured_input_signature[1]), specs(own.structured_outputs))
            for name, own in self._model.signatures.items()
        }

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs one signature. Text, and encoded images, are arrays of bytes."""
        function = self._model.signatures[signature]
        given = {name: tf.constant(values) for name, values in inputs.items()}
        try:
            if (images := inputs.get(IMAGES)) is not None and self.card.kind == "images":
                outputs = with_decodable(lambda data: function(**given | {IMAGES: data}), images)
            else:
                outputs = function(**given)
        except tf.errors.InvalidArgumentError as error:
            raise InvalidInputError.of(error) from error
        return {name: value.numpy() for name, value in outputs.items()}

    def warm_up(self) -> None:
        signature, name, content = warm_up.request_for(self.card)
        with contextlib.suppress(InvalidInputError):  # The user's own network may refuse zeros.
            self.call(signature, {name: as_strings([content])})

    def on_images(self, images: Sequence[bytes], boxes: Sequence[Box]) -> Predictions:
        """Predicts for each image and its box. The bytes must be `picture.servable`."""
        return predictions_of(self.call(*call_for_images(images, boxes)), self.card)

    def on_pixels(self, pixels: NDArray[Any]) -> Predictions:
        outputs = self.call("pixels", {"pixels": np.asarray(pixels, np.float32)})
        return predictions_of(outputs, self.card)

    def on_records(self, serialized: Sequence[bytes]) -> Predictions:
        return predictions_of(self.call(*call_for_records(serialized)), self.card)

    def reasons(self, images: Sequence[bytes], boxes: Sequence[Box]) -> Tensors:
        """Returns each image's `view` and, where the model has them, its `embedding` and `heat`."""
        if "explain" not in self.signatures:  # An ONNX file, or a model of the first release.
            return {"view": Preprocessing(self.card)(images, boxes).astype(np.uint8)}
        return self.call("explain", {IMAGES: as_strings(images), BOXES: corners_of(boxes)})


def as_strings(contents: Sequence[bytes]) -> NDArray[Any]:
    """Returns an array of objects, since NumPy's own strings lose their trailing zero bytes."""
    return np.array(list(contents), object)


def call_for_images(images: Sequence[bytes], boxes: Sequence[Box]) -> tuple[str, Tensors]:
    if all(box.corners == whole("").corners for box in boxes):
        return DEFAULT, {IMAGES: as_strings(images)}
    return BOXES, {IMAGES: as_strings(images), BOXES: corners_of(boxes)}


def call_for_records(serialized: Sequence[bytes]) -> tuple[str, Tensors]:
    return EXAMPLES, {EXAMPLES: as_strings(serialized)}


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
