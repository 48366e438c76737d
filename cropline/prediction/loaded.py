"""A model that stays loaded, for programs and notebooks."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Vectors
from components.core.errors import InputError, UnusableFileError, some
from components.core.images.geometry import Box
from components.core.inference.explaining import reasons_of
from components.core.inference.held_out import KINDS
from components.core.recipe import Recipe
from cropline import prediction
from cropline.prediction import Input, Result, images, in_memory, mapping, records

if TYPE_CHECKING:
    from components.core.inference.served import ServedModel


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _listed(given: Any) -> list[Any]:
    if isinstance(given, pd.DataFrame):
        return list(given.to_dict("records"))
    is_one = _is_path(given) or isinstance(given, bytes | bytearray | memoryview | Mapping)
    if is_one or hasattr(given, "read") or not hasattr(given, "__iter__"):
        return [given]
    # An array is an image or a batch, unless it holds paths, as a table's column may.
    is_pixels = hasattr(given, "__array__") and np.asarray(given).dtype.kind not in "OUS"
    return [given] if is_pixels else list(given)


class Model:
    """A model that stays loaded. Its methods take one input, or a list of them.

    An image is a path, a file's bytes, a PIL image, or an array with its channels last, which may
    be a batch. An array is RGB, RGBA or grey, so give OpenCV's as `frame[..., ::-1]`. Its values
    are from 0 to 255, floats from 0 to 1, or uint16. A record is a path, a dict or a data frame.
    """

    def __init__(self, path: str, recipe: Recipe | None = None) -> None:
        self.path, self._recipe, self.card = path, recipe, ModelCard.load(path)

    def __repr__(self) -> str:
        return f"<cropline model of {self.card.unit}: {some(self.classes, 8) or 'numbers'}>"

    @property
    def classes(self) -> list[str]:
        """The classes or tags of its first output."""
        return self.card.heads[0].classes

    @cached_property
    def served(self) -> "ServedModel":
        from components.core.inference import loading

        return loading.shared(self.path, self._recipe.resources if self._recipe else None)

    def predict(self, inputs: Any, *, top: int = 1, boxes: Any = None) -> list[Result]:
        """Returns what `cropline predict --json` prints: a result for each image, box or record.

        `boxes` is a path as for `--boxes`, or a list of (xmin, ymin, xmax, ymax) as fractions,
        which are cut out of each image.
        """
        questions = self._inputs(inputs, boxes)
        return [result for result, _ in prediction.predict(self.served, questions, top)]

    def embed(self, inputs: Any, *, boxes: Any = None) -> Vectors:
        """Returns the backbone's embedding of each image or box, as the rows of an array."""
        if "explain" not in self.served.signatures:
            raise InputError(
                f"{self.path} gives no embeddings. A SavedModel of images does, once it has been "
                "trained by this version of cropline."
            )
        questions, parts = self._inputs(inputs, boxes), []
        while batch := list(islice(questions, KINDS["images"].batch)):
            for question in (question for question in batch if question.error):
                raise InputError(f"{question.about['path'] or 'An image'} {question.error}.")
            examples = [question.example for question in batch if question.example]
            parts.append(reasons_of(self.served, examples)["embedding"])
        width = self.served.signatures["explain"].outputs["embedding"].shape[1]
        return np.concatenate(parts) if parts else np.zeros((0, width or 0), np.float32)

    def _inputs(self, inputs: Any, boxes: Any) -> Iterator[Input]:
        """Finds the files at once, so that a wrong path is told before the model is loaded."""
        annotations = os.fspath(boxes) if _is_path(boxes) else None
        drawn = [] if annotations or boxes is None else [images.box_of(box) for box in boxes]
        parts: list[Iterator[Input]] = []
        for are_paths, items in groupby(_listed(inputs), _is_path):
            if are_paths:
                paths = [os.fspath(path) for path in items]
                request = prediction.Request(
                    paths, annotations, self._recipe, self.path, drawn=drawn
                )
                parts.append(prediction.reader_for(self.card, request).inputs())
            elif annotations:
                raise InputError("For an image in memory, boxes is a list of corners, not a path.")
            elif self.card.kind == "images":
                parts.append(self._images(list(items), drawn))
            else:
                parts.append(self._records(list(items)))
        return (question for part in parts for question in part)

    def _images(self, items: list[Any], boxes: list[Box]) -> Iterator[Input]:
        for data in (own for item in items for own in in_memory.encoded(item, self.card)):
            try:
                content = self.card.picture(data).as_servable()
                yield from images.inputs_of({"path": None}, content, boxes)
            except UnusableFileError as error:
                yield Input({"path": None}, None, str(error))

    def _records(self, items: list[Any]) -> Iterator[Input]:
        preprocessor = mapping.preprocessor_for(self.card, self.path, self._recipe)
        return records.inputs_of(items, preprocessor, self.card)
