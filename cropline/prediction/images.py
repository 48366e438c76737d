"""Image files, folders of them, and their boxes."""

from collections.abc import Iterator, Sequence
from typing import Any

from components.core import digests
from components.core.artifacts.card import ModelCard
from components.core.errors import InputError, UnusableFileError, count, some
from components.core.images.geometry import Box, whole
from components.core.inference.held_out import Example
from components.core.progress import log
from components.core.recipe.data import Data
from components.core.storage import files, text
from components.core.storage.store import MISSING
from components.example_gen import annotations, yolo_labels
from components.example_gen.folder.tree import Tree, read_file, suffix_of
from components.example_gen.item import Annotation
from components.example_gen.layouts import labelme
from cropline.prediction import Input, Request, Result
from cropline.prediction.pairing import Boxes, Pairing, is_annotation


class ImageReader:
    def __init__(self, card: ModelCard, request: Request) -> None:
        given = request.recipe.data if request.recipe else Data(path=".")
        self._data = data = given.with_boxes_as(card.box_reading)
        self._card, self._drawn = card, request.drawn
        self._origin = data.voc_origin if "voc_origin" in data.model_fields_set else card.voc_origin
        pairing = Pairing(data, request.boxes, looks_nearby=card.cuts_boxes and not request.drawn)
        self._pairs: list[tuple[str, Boxes]] = []
        images: list[str] = []
        for path in request.paths:
            if is_annotation(path):
                self._pairs += pairing.of_images(images) + pairing.of_annotation(path)
                images = []
            else:
                images += _images(path)
                pairing.look_in(path)
        self._pairs += pairing.of_images(images)
        if not self._pairs:
            raise InputError(f"There are no images in {some(request.paths)}.")
        self.size = len(self._pairs)
        bare = sum(boxes is None for _, boxes in self._pairs)
        if bare and not request.drawn and (card.cuts_boxes or request.boxes):
            why = "This model learnt from box crops, and there" if card.cuts_boxes else "There"
            log.warning(
                f"{why} are no boxes for {count(bare, 'image')}, so each is taken whole. Give "
                "their annotations with --boxes."
            )

    def inputs(self) -> Iterator[Input]:
        for done, (path, drawn) in enumerate(self._pairs, 1):
            about = {"path": text.storable(path)}
            try:
                file = self._file(path, "image_bytes")
                data, boxes = self._read(file, drawn)
            except UnusableFileError as error:
                yield Input(about, None, str(error), done)
                continue
            digest = digests.of_bytes(file)
            for own in inputs_of(about, data, self._drawn or boxes, done):
                yield own._replace(digest=digest)

    def _file(self, path: str, limit: str) -> bytes:
        return read_file(path, (files.info(path) or MISSING).size, self._data.limits, limit)

    def _annotation(self, path: str) -> Annotation:
        most_boxes = self._data.limits.boxes
        try:
            data = self._file(path, "xml_bytes")
            if suffix_of(path) == ".txt":
                return yolo_labels.parse(data, most_boxes)
            if suffix_of(path) == ".json":
                return labelme.parse(data, most_boxes)
            return annotations.parse(data, most_boxes, self._origin)
        except UnusableFileError as error:
            raise UnusableFileError(f"has the annotation {path}, which {error}") from error

    def _read(self, file: bytes, drawn: Boxes) -> tuple[bytes, list[Box]]:
        picture = self._card.picture(file, self._data.limits.pixels)
        boxes: list[Box] = []
        if drawn:
            annotation = self._annotation(drawn) if isinstance(drawn, str) else drawn
            annotations.check_count(len(annotation.objects), self._data.limits.boxes)
            # With a label of its own, since a box to be classified may have none.
            frame = picture.size, picture.orientation, self._data.box_frame
            boxes, _ = annotations.fit(annotation, *frame, "?")
        return picture.as_servable(), boxes


def inputs_of(about: Result, data: bytes, boxes: Sequence[Box], done: int = 0) -> Iterator[Input]:
    """Yields an input for each box, or one for the whole image."""
    for box in boxes:
        corners = {"box": dict(zip(Box._fields[1:], box.corners, strict=True))}
        yield Input(about | corners, Example(data, box, {}, {}), "", done)
    if not boxes:
        yield Input(about, Example(data, whole(""), {}, {}), "", done)


def box_of(corners: Any) -> Box:
    """Takes xmin, ymin, xmax and ymax as fractions: a list, a dict, or text with commas."""
    try:
        given = corners.split(",") if isinstance(corners, str) else corners
        given = [given[name] for name in Box._fields[1:]] if isinstance(given, dict) else given
        box = Box("", *map(float, given))
        if 0 <= box.xmin < box.xmax <= 1 and 0 <= box.ymin < box.ymax <= 1:
            return box
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"A box is xmin, ymin, xmax and ymax, as fractions of the image from 0 to 1, and not "
        f"{str(corners)[:80]}."
    )


def _images(path: str) -> list[str]:
    if files.is_folder(path):
        return [files.join(path, name) for name in Tree(path).images]
    if not files.info(path):
        raise InputError(f"{path} doesn't exist.")
    return [path]
