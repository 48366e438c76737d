"""Reads and decodes each source file once, to learn what it is and whether it can be used."""

import posixpath
from contextlib import closing
from dataclasses import dataclass

from components.core import digests
from components.core.artifacts.manifest import TRANSIENT
from components.core.errors import UnusableFileError
from components.core.images import appearance
from components.core.images.picture import Picture
from components.core.recipe.data import Data, Limits
from components.core.storage import files, records, text
from components.example_gen import annotations
from components.example_gen.item import Annotation, Item
from components.example_gen.sources.listing import RecordKeys

_SUFFIX_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


class _VanishedError(UnusableFileError):
    pass


@dataclass(frozen=True)
class Reader:
    """Holds all that a worker needs to read an item."""

    root: str
    data: Data
    one_class_per_image: bool = True
    record_keys: RecordKeys | None = None

    def read(self, item: Item) -> tuple[bytes, str | None]:
        """Returns the image's bytes and its label."""
        if item.record is None or self.record_keys is None:
            return self.read_file(item.path, item.size, "image_bytes"), item.label
        path, offset = item.record
        with closing(records.read(files.join(self.root, path), offset)) as stream:
            features = records.parse(next(stream))
        [image], [number] = features[self.record_keys.image], features[self.record_keys.label]
        return image, text.name(self.record_keys.classes[number]) if number >= 0 else None

    def read_file(self, path: str, size: int, limit: str) -> bytes:
        return read_file(files.join(self.root, path), size, self.data.limits, limit)


def read_file(path: str, size: int, limits: Limits, limit: str) -> bytes:
    most = getattr(limits, limit)
    if size < 0:
        raise UnusableFileError("is a broken link, or not a regular file")
    if size > most:
        raise UnusableFileError(f"has {size:,} bytes, past data.limits.{limit} ({most:,})")
    try:
        return files.read(path)
    except FileNotFoundError as error:
        raise _VanishedError("vanished during the run") from error
    except (PermissionError, IsADirectoryError) as error:
        raise UnusableFileError(f"can't be read: {error.strerror}") from error


def check_all(source: Reader, items: list[Item]) -> list[Item]:
    for item in items:
        try:
            if item.status == "used":
                _check(source, item)
        except UnusableFileError as error:
            cause = TRANSIENT if isinstance(error, _VanishedError) else None
            item.set_aside("quarantined", str(error), cause)
    return items


def _check(source: Reader, item: Item) -> None:
    annotation = _annotation(source, item)
    data, item.label = source.read(item)
    if item.record is None and len(data) != item.size:
        item.set_aside("left_out", "is still being written, so the next run takes it", TRANSIENT)
        return
    picture = Picture(data, source.data.limits.pixels)
    thumbnail, _ = picture.decode(scale=appearance.SIDE / min(picture.size))
    item.digest = digests.of_bytes(data)
    item.width, item.height = picture.size
    item.servable = picture.is_servable
    item.perceptual_hash, item.brightness, item.contrast = appearance.of(thumbnail)
    repairs = []
    suffix = posixpath.splitext(item.path)[1].lower()
    if _SUFFIX_FORMATS.get(suffix, picture.format) != picture.format:
        repairs.append("files read as another format than their name says")
    if picture.orientation != 1:
        repairs.append("images turned upright by their EXIF tag")
    if picture.mode != "RGB":
        repairs.append("images converted to RGB")
    if annotation:
        boxes, mended = annotations.fit(
            annotation, picture.size, picture.orientation, source.data.box_frame, item.label
        )
        item.boxes, repairs = tuple(boxes), repairs + mended
    item.repairs = tuple(repairs)
    if item.label is None:
        _label_by_objects(source, item, annotation)


def _annotation(source: Reader, item: Item) -> Annotation | None:
    if item.annotation is None:
        return item.listed_annotation
    try:
        data = source.read_file(item.annotation, item.annotation_size, "xml_bytes")
        return annotations.parse(data, source.data.limits.boxes)
    except UnusableFileError as error:
        raise type(error)(f"its annotation {item.annotation} {error}") from error


def _label_by_objects(source: Reader, item: Item, annotation: Annotation | None) -> None:
    names = {drawn.name for drawn in annotation.objects if drawn.name} if annotation else set()
    if source.one_class_per_image and len(names) == 1:
        item.label = names.pop()
    elif item.boxes:
        return
    elif names:
        # Something is in it, so it is no background either.
        item.set_aside("left_out", "has no usable box")
    elif source.data.background and not source.one_class_per_image:
        item.label = text.name(source.data.background)
    else:
        lacks = "label" if source.one_class_per_image else "object" if annotation else "XML"
        item.set_aside("left_out", f"has no {lacks}")
