"""What every loaded model offers, whatever its format: its signatures, and its predictions."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from components.core.artifacts.card import ModelCard
from components.core.errors import InputError
from components.core.features.heads import Head
from components.core.features.values import items_of, safe_names
from components.core.images.geometry import Box, whole
from components.core.inference.held_out import Example
from components.core.inference.predictions import DEFECT_SCORE, FAMILIARITY, Prediction, Predictions
from components.core.models import deciding, warm_up
from components.core.storage import records

Tensors = dict[str, NDArray[Any]]  # A signature's inputs or outputs, by name.
DEFAULT = "serving_default"
IMAGES = "image_bytes"
EXPLAIN, VIEW, EMBEDDING = "explain", "view", "embedding"  # A signature, and two of its outputs.
# Each is a signature, and also one of its inputs.
BOXES, EXAMPLES, PIXELS = "boxes", "examples", "pixels"


class InvalidInputError(InputError):
    """The model can't take this input."""


class TensorSpec(NamedTuple):
    dtype: str  # As TensorFlow names it.
    shape: tuple[int | None, ...]


class Signature(NamedTuple):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


STRINGS = TensorSpec("string", (None,))
IMAGE_INPUTS = {  # By signature.
    DEFAULT: {IMAGES: STRINGS},
    BOXES: {BOXES: TensorSpec("float32", (None, 4)), IMAGES: STRINGS},
}


class ServedModel:
    """A model that is run as a client would run it. Each format has a subclass with `call`."""

    platform: str  # Its format, as the Open Inference Protocol names it.
    engine: str  # What runs it, as `serve` names that.
    takes_calls_at_once = False  # Whether it gains nothing when they are joined into a batch.
    card: ModelCard
    signatures: dict[str, Signature]

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        """Runs one signature. Text, and encoded images, are arrays of bytes."""
        raise NotImplementedError

    def predict(self, examples: Sequence[Example]) -> Predictions:
        """Predicts for images, whose bytes must be `Picture.is_servable`, or for records."""
        return predictions_of(self.call(*request_for(self.card, examples)), self.card)

    def warm_up(self) -> None:
        signature, name, content = warm_up.request_for(self.card)
        with contextlib.suppress(InvalidInputError):  # The user's own network may refuse zeros.
            self.call(signature, {name: as_strings([content])})


def joined(parts: Sequence[Mapping[str, Any]]) -> Tensors:
    """Joins the inputs, or the outputs, of several calls into one batch."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def corners_of(boxes: Sequence[Box]) -> NDArray[np.float32]:
    return np.array([box.corners for box in boxes], np.float32)


def boxes_in(inputs: Tensors) -> list[Box]:
    """Returns the box of each image in a request, which is all of it unless the request says."""
    if BOXES not in inputs:
        return [whole("")] * len(inputs[IMAGES])
    return [Box("", *corners) for corners in inputs[BOXES].tolist()]


def crops_of(inputs: Tensors, card: ModelCard) -> Iterator[NDArray[np.uint8]]:
    """Yields the pixels of each box in a request, for a file that resizes and doesn't decode."""
    decode = functools.lru_cache(maxsize=1)(lambda data: card.picture(data, None).decode()[0])
    for data, box in zip(inputs[IMAGES], boxes_in(inputs), strict=True):
        picture = decode(data)
        yield np.asarray(picture.crop(box.pixels(*picture.size)))


def as_strings(contents: Sequence[bytes]) -> NDArray[Any]:
    """Returns an array of objects, since NumPy's own strings lose their trailing zero bytes."""
    return np.array(list(contents), object)


def request_for(card: ModelCard, examples: Sequence[Example]) -> tuple[str, Tensors]:
    """Returns the signature that takes these examples, and its inputs."""
    contents = as_strings([example.content for example in examples])
    if card.kind == "records":
        return EXAMPLES, {EXAMPLES: contents}
    boxes = [example.box or whole("") for example in examples]
    if all(box.corners == whole("").corners for box in boxes):
        return DEFAULT, {IMAGES: contents}
    return BOXES, {IMAGES: contents, BOXES: corners_of(boxes)}


def features_of(serialized: NDArray[Any], card: ModelCard) -> Tensors:
    """Parses records into the inputs of `serving_default`. No feature may vary in size."""
    try:
        parsed = [records.parse(record) for record in serialized]
    except (DecodeError, records.SequenceError):
        raise InvalidInputError("It is not a serialized tf.Example.") from None
    inputs = {}
    for name, safe in safe_names(card.inputs).items():
        feature = card.inputs[name]
        kind = {"string": bytes, "int64": int, "float32": float}[feature.dtype]
        size = np.prod(feature.item_shape)
        given = (record.get(name, []) for record in parsed)
        if not all(len(values) == size and isinstance(values[0], kind) for values in given):
            raise InvalidInputError(f"The feature {name} must be {feature}.")
        inputs[safe] = np.concatenate([items_of(record, name, feature) for record in parsed])
    return inputs


def predictions_of(outputs: Mapping[str, Any], card: ModelCard) -> Predictions:
    """Picks each head's numbers out of a signature's outputs."""
    batch = {head.name: _prediction(outputs, head) for head in card.heads}
    if card.knows_unknown:
        batch[FAMILIARITY] = _one_for_each(outputs[deciding.FAMILIARITY])
    if card.passing:
        batch[DEFECT_SCORE] = _one_for_each(outputs[deciding.DEFECT_SCORE])
    return batch


def _one_for_each(values: Any) -> Prediction:
    column = np.asarray(values).reshape(-1, 1)
    return Prediction(column, np.ones(len(column), np.int64))


def _prediction(outputs: Mapping[str, Any], head: Head) -> Prediction:
    rows = np.asarray(outputs[head.prediction]).reshape(-1, head.width)
    lengths = outputs[head.named("row_lengths")] if head.per_item else np.ones(len(rows), np.int64)
    return Prediction(rows, np.asarray(lengths))
