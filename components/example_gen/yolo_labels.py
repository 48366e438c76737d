"""Reads a YOLO label file: a line per object, with its class number and fractions of the image."""

import re
from collections.abc import Sequence

from components.core.errors import UnusableFileError
from components.core.storage import text
from components.example_gen import annotations
from components.example_gen.corners import around, from_centre
from components.example_gen.item import FRACTIONS, Annotation, Drawn

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
_OBJECT = re.compile(rf"\d{{1,6}}(?:\.0*)?(?: {_NUMBER}){{4,}}")
# A box may pass the edge a little. Beyond this, its numbers are pixels.
_LARGEST_FRACTION = 2.0


def _plain(line: str) -> str:
    """Returns a line with single spaces between its numbers, and points in them."""
    words = re.split(r"[\s;]+", line.replace('"', "").strip(" \t;,\ufeff"))
    if len(words) < 5 or any(word.endswith(",") for word in words):
        return " ".join(re.split(r"[\s;,]+", " ".join(words)))
    return " ".join(words).replace(",", ".")


def has_objects(source: str) -> bool:
    """Says whether some line of this text is an object as YOLO writes it."""
    return any(_OBJECT.fullmatch(_plain(line)) for line in source.split("\n", 20)[:20])


def parse(data: bytes, most_boxes: int, classes: Sequence[str] = ()) -> Annotation:
    """Returns the boxes, also around polygons. Without `classes`, their numbers name them."""
    lines = enumerate(map(_plain, text.decode(data).split("\n")), 1)
    filled = [(number, line) for number, line in lines if line and not line.startswith("#")]
    annotations.check_count(len(filled), most_boxes)
    return Annotation(FRACTIONS, tuple(_drawn(number, line, classes) for number, line in filled))


def _drawn(number: int, line: str, classes: Sequence[str]) -> Drawn:
    if not _OBJECT.fullmatch(line):
        raise UnusableFileError(
            f"has {line[:40]!r} in line {number}, where YOLO has a class number and four fractions"
        )
    first, *values = map(float, line.split())
    if classes and first >= len(classes):
        raise UnusableFileError(
            f"has the class {first:.0f} in line {number}, but the class names are for 0 to "
            f"{len(classes) - 1}"
        )
    # A fifth number is a detector's confidence.
    values = values[:4] if len(values) == 5 else values
    if len(values) % 2 or max(map(abs, values)) >= _LARGEST_FRACTION:
        raise UnusableFileError(
            f"has pixels or keypoints in line {number}, where YOLO has a box or a polygon in "
            "fractions of the image"
        )
    name = classes[int(first)] if classes else str(int(first))
    if len(values) > 4:
        return Drawn(name, around(zip(values[::2], values[1::2], strict=True)))
    return Drawn(name, from_centre(*values))
