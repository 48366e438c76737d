"""Predicts for the user's files, reading each as ingestion would."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol

from components.core.artifacts.card import ModelCard
from components.core.images.geometry import Box
from components.core.inference.held_out import KINDS, Example
from components.core.inference.served import InvalidInputError, ServedModel
from components.core.recipe import Recipe
from cropline.prediction import results

Result = dict[str, Any]


class Input(NamedTuple):
    about: Result  # What the result says of where it is from.
    example: Example | None
    error: str = ""
    done: int = 0  # Files that have been read, for the progress bar.
    digest: str = ""  # Of an image's file.


@dataclass(frozen=True)
class Request:
    paths: Sequence[str]
    boxes: str | None = None  # An annotation, or a folder of them.
    recipe: Recipe | None = None  # For its `data.map`.
    model: str | None = None  # Its folder, which says where its `data.map` is if no recipe does.
    maps_json: bool = False  # Whether JSON records are the source's, which `data.map` applies to.
    drawn: Sequence[Box] = ()  # Boxes to cut out of every image, in place of annotations.


class Reader(Protocol):
    size: int

    def inputs(self) -> Iterator[Input]: ...


def reader_for(card: ModelCard, request: Request) -> Reader:
    """Finds the files at once, so that a wrong path is told before TensorFlow is loaded."""
    from cropline.prediction.images import ImageReader
    from cropline.prediction.records import RecordReader

    return (ImageReader if card.kind == "images" else RecordReader)(card, request)


Explain = Callable[[ServedModel, list[Example], list[Result]], None]


def predict(
    model: ServedModel, inputs: Iterator[Input], top: int = 1, explain: Explain | None = None
) -> Iterator[tuple[Result, int]]:
    """Each result in order, with the number of files done. One that failed has an `error`."""
    while batch := list(islice(inputs, KINDS[model.card.kind].batch)):
        examples = [question.example for question in batch if question.example]
        rows = with_answers(model.card, batch, answers_to(model, examples, top))
        if explain and examples:
            explain(model, examples, [r for r, q in zip(rows, batch, strict=True) if q.example])
        yield from zip(rows, (question.done for question in batch), strict=True)


def with_answers(card: ModelCard, inputs: Sequence[Input], answers: list[Result]) -> list[Result]:
    """Returns each input's result. `answers` are for those that could be read, in their order."""
    left = iter(answers)
    return [
        own.about | (next(left) if own.example else results.failed(card, own.error))
        for own in inputs
    ]


def answers_to(model: ServedModel, examples: list[Example], top: int) -> list[Result]:
    try:
        outputs = model.predict(examples) if examples else {}
    except InvalidInputError as error:
        if len(examples) == 1:
            return [results.failed(model.card, f"is refused by the model: {error}")]
        return [result for example in examples for result in answers_to(model, [example], top)]
    return results.of_batch(model.card, outputs, top)
