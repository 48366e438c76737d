"""Runs a model of images in LiteRT and NumPy, behind the same signatures as its SavedModel."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts import fast_engine, source_record
from components.core.artifacts.card import extra
from components.core.artifacts.embeddings import own_width
from components.core.artifacts.fast_engine import FastEngine
from components.core.errors import CroplineError, UnusableFileError
from components.core.images.geometry import Box, whole
from components.core.inference.numpy_head import NumpyHead
from components.core.inference.preprocessing import Preprocessing, by_image
from components.core.inference.served import (
    BOXES,
    EMBEDDING,
    EXAMPLES,
    EXPLAIN,
    IMAGE_INPUTS,
    IMAGES,
    PIXELS,
    STRINGS,
    VIEW,
    InvalidInputError,
    ServedModel,
    Signature,
    Tensors,
    TensorSpec,
    as_strings,
    boxes_in,
)
from components.core.models.litert import Features, LiteRtNetwork
from components.core.storage import files, records

_CLASSES, _CLASS_NAMES = "classes", "class_names"
# Versions that differ only in their heads share a network, so a push doesn't double the memory.
_networks: WeakValueDictionary[tuple[str, int | None], LiteRtNetwork] = WeakValueDictionary()


class LiteRtModel(ServedModel):
    platform = "tensorflow_lite"
    takes_calls_at_once = True

    def __init__(self, folder: str, engine: FastEngine, threads: int | None = None) -> None:
        self._head, self._groups = NumpyHead(folder), engine.groups
        self.card, self.engine = self._head.card, engine.name
        self._preprocess = Preprocessing(self.card)
        if (network := _networks.get((engine.digest, threads))) is None:
            content = files.read(files.join(extra(folder), fast_engine.NETWORK))
            if digests.of_bytes(content) != engine.digest:  # A seal has only a large file's size.
                raise CroplineError(f"{folder} is damaged: its {fast_engine.NETWORK} has changed.")
            network = LiteRtNetwork(engine, content, threads)
        self._network = network
        black = np.zeros((1, *self.card.image.size, 3), np.uint8)
        try:
            features = self._network.run(black, with_grids=True)
        except (ValueError, RuntimeError) as error:
            raise CroplineError(
                f"{folder} can't be loaded, and may be damaged. LiteRT says: {str(error)[-300:]}"
            ) from error
        _networks[engine.digest, threads] = network
        answers, reasons = self._answers(features), self._reasons(features) | {VIEW: black}
        inputs = IMAGE_INPUTS | {
            PIXELS: {PIXELS: TensorSpec("float32", (None, *black.shape[1:]))},
            EXAMPLES: {EXAMPLES: STRINGS},
        }
        self.signatures = {name: Signature(own, _specs(answers)) for name, own in inputs.items()}
        self.signatures[EXPLAIN] = Signature(inputs[BOXES], _specs(reasons))
        if names := self._class_names(rows=1):
            lists = {key: TensorSpec("string", own.shape[1:]) for key, own in names.items()}
            self.signatures[_CLASSES] = Signature({}, lists)
            unused = {"unused": TensorSpec("int32", (None,))}
            self.signatures[_CLASS_NAMES] = Signature(unused, _specs(names))

    def call(self, signature: str, inputs: Tensors) -> Tensors:
        if signature == _CLASSES:
            return {key: names[0] for key, names in self._class_names(rows=1).items()}
        if signature == _CLASS_NAMES:
            return self._class_names(rows=len(inputs["unused"]))
        views = inputs[PIXELS] if signature == PIXELS else self._views(inputs)
        if signature == EXPLAIN:
            return self._reasons(self._network.run(views, with_grids=True)) | {VIEW: views}
        return self._answers(self._network.run(views))

    def _views(self, inputs: Tensors) -> NDArray[np.uint8]:
        if EXAMPLES in inputs:
            images, boxes = zip(*map(self._parsed, inputs[EXAMPLES]), strict=True)
            work = by_image(images, boxes)
        else:
            work = by_image(inputs[IMAGES], boxes_in(inputs))
        try:
            # On the network's threads, so that no more images are decoded than there are cores.
            parts = self._network.threads.map(self._preprocess.views_of, *zip(*work, strict=True))
            return np.array([view for part in parts for view in part])
        except UnusableFileError as error:
            raise InvalidInputError(f"An image {error}.") from error

    def _parsed(self, example: bytes) -> tuple[bytes, Box]:
        """Returns a record's image and, for a model of crops, its first box."""
        try:
            features, box = records.parse(example), whole("")
            [image] = features[source_record.IMAGE]
            if self.card.cuts_boxes:
                given = zip(source_record.BOX_CORNERS, box.corners, strict=True)
                box = Box("", *(float((features.get(key) or [edge])[0]) for key, edge in given))
        except (DecodeError, KeyError, ValueError):
            image = None
        if not isinstance(image, bytes):
            raise InvalidInputError(f"Could not parse a tf.Example with one {source_record.IMAGE}.")
        return image, box

    def _answers(self, features: list[Features]) -> Tensors:
        vectors = np.array([own.embedding for own in features])
        return self._head.outputs(self._head.predict(vectors, (own.patches for own in features)))

    def _reasons(self, features: list[Features]) -> Tensors:
        width = own_width(self._groups)
        reasons = {EMBEDDING: np.array([own.embedding[:width] for own in features])}
        if features[0].grids:
            reasons["heat"] = np.array([self._head.heat(*own, self._groups) for own in features])
        return reasons

    def _class_names(self, rows: int) -> Tensors:
        return {
            head.named("classes"): np.tile(as_strings([*map(str.encode, head.classes)]), (rows, 1))
            for head in self.card.heads
            if head.classes
        }


def _specs(tensors: dict[str, NDArray[Any]]) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(
            "string" if own.dtype == object else own.dtype.name, (None, *own.shape[1:])
        )
        for name, own in sorted(tensors.items())
    }
