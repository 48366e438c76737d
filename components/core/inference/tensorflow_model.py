"""Runs a SavedModel in TensorFlow."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import tensorflow as tf

from components.core.artifacts.card import ModelCard
from components.core.artifacts.fast_engine import TENSORFLOW
from components.core.errors import CroplineError
from components.core.images.picture import Picture
from components.core.inference.served import (
    IMAGES,
    InvalidInputError,
    ServedModel,
    Signature,
    Tensors,
    TensorSpec,
)
from components.core.storage import files

Result = TypeVar("Result")


class TensorFlowModel(ServedModel):
    platform, engine = "tensorflow_savedmodel", TENSORFLOW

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
        self.signatures = {
            name: Signature(_specs(f.structured_input_signature[1]), _specs(f.structured_outputs))
            for name, f in self._model.signatures.items()
        }

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        function = self._model.signatures[signature]
        given = {name: tf.constant(values) for name, values in inputs.items()}
        try:
            if (images := inputs.get(IMAGES)) is not None and self.card.kind == "images":
                outputs = _with_decodable(lambda data: function(**given | {IMAGES: data}), images)
            else:
                outputs = function(**given)
        except tf.errors.InvalidArgumentError as error:
            lines = [line.strip() for line in error.message.split("\n") if line.strip()]
            reason = next(line for line in reversed(lines) if not line.startswith("[["))
            raise InvalidInputError(reason) from error
        return {name: value.numpy() for name, value in outputs.items()}


def _specs(tensors: Mapping[str, tf.TensorSpec]) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(spec.dtype.name, tuple(spec.shape) if spec.shape else (None,))
        for name, spec in sorted(tensors.items())
    }


def _with_decodable(function: Callable[[tf.Tensor], Result], images: Collection[bytes]) -> Result:
    """Calls a function that decodes a batch of images in TensorFlow."""
    try:
        return function(tf.constant(list(images)))
    except tf.errors.InvalidArgumentError:
        # TensorFlow refuses some slightly broken files that Pillow, like a viewer, reads.
        redone = {data: Picture(data, max_pixels=None).as_png() for data in set(images)}
        return function(tf.constant([redone[data] for data in images]))
