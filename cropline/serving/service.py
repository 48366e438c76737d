"""Answers requests with the model, whichever protocol they came by."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from fastapi import HTTPException
from google.protobuf.message import DecodeError
from joblib import cpu_count

from components.core.artifacts import source_record
from components.core.errors import InputError, UnusableFileError, some
from components.core.features.values import safe_names
from components.core.images.picture import Picture
from components.core.inference import served
from components.core.inference.served import BOXES, DEFAULT, EXAMPLES, IMAGES, Tensors
from components.core.storage.records import SequenceError, parse
from cropline.keeping import Keeper
from cropline.prediction import Input, Result, images, records, results, with_answers
from cropline.serving import bodies, metrics
from cropline.serving.batching import Batcher, has_even_rows
from cropline.serving.following import Follower, Loaded
from cropline.serving.limits import Limits, TooLargeError, check_count

NAME = "cropline"
Returned = TypeVar("Returned")


class Service:
    def __init__(self, follower: Follower, limits: Limits, keeper: Keeper | None = None) -> None:
        self.follower, self.limits, self._keeper = follower, limits, keeper
        self._batcher, self._threads = Batcher(), ThreadPoolExecutor(limits.queue)
        # More at once would only hold more decoded images in memory.
        self._decoding = threading.Semaphore(cpu_count())

    def loaded(self, name: str = NAME, version: str | None = None) -> Loaded:
        """Returns the model for one request, which keeps it to its end."""
        current = self.follower.current
        if (failure := self.follower.failure) and failure.is_rollback:
            raise HTTPException(
                503,
                f"Version {current.version.number} was rolled back, and version "
                f"{failure.version.number} can't be loaded. The server's log says why.",
            )
        if name != NAME:
            raise HTTPException(404, f"There is no model {name[:100]}. This server has {NAME}.")
        if version not in (None, number := str(current.version.number)):
            raise HTTPException(404, f"Only version {number} is in service.")
        return current

    async def in_a_thread(self, function: Callable[..., Returned], *arguments: Any) -> Returned:
        return await asyncio.wrap_future(self._threads.submit(function, *arguments))

    def image(self, loaded: Loaded, data: bytes) -> bytes:
        """Reads an image as `cropline predict` does, and returns bytes that the model takes."""
        picture = self._opened(loaded, data)
        with self._decoding:
            return picture.as_servable()

    def _opened(self, loaded: Loaded, data: bytes) -> Picture:
        picture = loaded.model.card.picture(data, None)
        width, height = picture.size
        if width * height > self.limits.megapixels * 10**6:
            raise TooLargeError(
                f"An image has {width:,} x {height:,} pixels, past --max-megapixels "
                f"({self.limits.megapixels})."
            )
        return picture

    def _check_examples(self, loaded: Loaded, examples: Iterable[bytes]) -> None:
        """Holds the images inside records to the limit. The model refuses what is unreadable."""
        for example in examples:
            with suppress(DecodeError, SequenceError, UnusableFileError):
                for data in parse(example).get(source_record.IMAGE, ()):
                    if isinstance(data, bytes):
                        self._opened(loaded, data)

    def predict(self, loaded: Loaded, inputs: Sequence[Input], top: int) -> list[Result]:
        """Returns `cropline predict`'s list."""
        card, examples = loaded.model.card, [own.example for own in inputs if own.example]
        call = served.request_for(card, examples)
        return with_answers(card, inputs, self._run(loaded, *call, top)[1] if examples else [])

    def on_records(self, loaded: Loaded, rows: Sequence[Any]) -> Tensors:
        """Returns the signature's outputs. Features go by their own names, or the signature's."""
        card = loaded.model.card
        check_count(len(rows), "records")
        own_names = {safe: name for name, safe in safe_names(card.inputs).items()}
        named = (
            {own_names.get(key, key): v for key, v in row.items()} if isinstance(row, dict) else row
            for row in rows
        )
        examples = []
        for own in records.inputs_of(named, loaded.preprocessor, card):
            if own.example is None:
                raise InputError(f"Record {own.about['record']} {own.error}.")
            examples.append(own.example)
        return self._run(loaded, *served.request_for(card, examples))[0]

    def takes_records(self, loaded: Loaded, signature: str, names: Sequence[str]) -> bool:
        """Says whether inputs are read as records, and mapped, or go straight to the model."""
        is_flat = (
            any("_row_lengths" in name for name in names) and not loaded.model.card.reading.map
        )
        return loaded.model.card.kind == "records" and signature == DEFAULT and not is_flat

    def on_tensors(self, loaded: Loaded, signature: str, columns: dict[str, Any]) -> Tensors:
        """Returns the outputs of one of the model's signatures, for each input's values."""
        if self.takes_records(loaded, signature, list(columns)):
            return self.on_records(loaded, bodies.rows_of(columns))
        inputs = _as_tensors(loaded.model, signature, columns)
        if loaded.model.card.kind == "images" and EXAMPLES in inputs:
            self._check_examples(loaded, inputs[EXAMPLES])
        if loaded.model.card.kind == "images" and IMAGES in inputs:
            for corners in inputs.get(BOXES, ()):
                images.box_of(corners.tolist())
            checked: dict[bytes, bytes] = {}
            for number, data in enumerate(inputs[IMAGES], 1):
                try:
                    checked[data] = checked.get(data) or self.image(loaded, data)
                except UnusableFileError as error:
                    raise InputError(f"Image {number} {error}.") from error
            inputs = inputs | {
                IMAGES: served.as_strings([checked[data] for data in inputs[IMAGES]])
            }
        return self._run(loaded, signature, inputs)[0]

    def _run(
        self, loaded: Loaded, signature: str, inputs: Tensors, top: int = 1
    ) -> tuple[Tensors, list[Result]]:
        card, outputs = loaded.model.card, self._batcher.call(loaded.model, signature, inputs)
        if card.heads[0].prediction not in outputs:  # It gave the classes, or reasons.
            return outputs, []
        predictions = served.predictions_of(outputs, card)
        answers = results.of_batch(card, predictions, top)
        if loaded.watch and IMAGES in inputs:
            loaded.watch.add(inputs[IMAGES].tolist(), served.boxes_in(inputs), predictions)
        metrics.count(card, answers)
        if self._keeper and card.kind == "images":
            for image, answer in zip(inputs.get(IMAGES, ()), answers, strict=False):
                reasons = ["failed"] * (answer.get("passed") is False)
                reasons += [why for *_, why in results.each_decision(card, answer) if why]
                if reasons:
                    self._keeper.keep(image, reasons[0])
        return outputs, answers


def _as_tensors(model: served.ServedModel, signature: str, columns: dict[str, Any]) -> Tensors:
    wanted = model.signatures[signature].inputs
    if columns.keys() != wanted.keys():
        raise InputError(f"The signature {signature} takes {some(wanted, 20) or 'no input'}.")
    inputs = {name: bodies.tensor(name, columns[name], spec.dtype) for name, spec in wanted.items()}
    for name, spec in wanted.items():
        given = inputs[name].shape
        pairs = zip(spec.shape, given, strict=False)
        if len(given) != len(spec.shape) or any(size not in (None, own) for size, own in pairs):
            shape = [-1 if size is None else size for size in spec.shape]
            raise InputError(f"{name} has the shape {list(given)}, and the model takes {shape}.")
    if has_even_rows(model, signature):
        if len(sizes := {len(values) for values in inputs.values()}) > 1:
            raise InputError(f"{some(wanted, 20)} must have the same number of rows.")
        check_count(sizes.pop(), model.card.kind)
        if not all(np.size(values) for values in inputs.values()):
            raise InputError("An input has no values.")
    return inputs
