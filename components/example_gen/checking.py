"""Reads and decodes each source file once, to learn what it is and whether it can be used."""

import posixpath
import socket
from contextlib import closing
from dataclasses import dataclass, field

from components.core import digests
from components.core.artifacts import previews
from components.core.artifacts.manifest import TRANSIENT
from components.core.errors import CroplineError, UnusableFileError
from components.core.images import appearance
from components.core.images.picture import Picture
from components.core.recipe.data import Data, Limits
from components.core.storage import files, records, text
from components.example_gen import annotations, yolo_labels
from components.example_gen.corrections import added_file
from components.example_gen.item import Annotation, Difficult, Item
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
    format: str = ""
    numbered_classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    workspace: str = ""
    bit_depth: int | None = None
    examples: str | None = None  # The artifact that is being written, which takes the previews.

    @property
    def is_voc(self) -> bool:
        """Whether its XML follows VOC's rules. ILSVRC's looks the same, but counts from 0."""
        return self.format in ("voc", "filenames")

    def read(self, item: Item) -> tuple[bytes, str | None]:
        """Returns the image's bytes and its label."""
        if item.record is None or self.record_keys is None:
            return self.read_file(item.path, item.size, "image_bytes"), item.label
        path, offset = item.record
        with closing(records.read(files.join(self.root, path), offset)) as stream:
            features = records.parse(next(stream))
        if not self.record_keys.label:
            return features.get(self.record_keys.image, [b""])[0], item.label
        [image], [number] = features[self.record_keys.image], features[self.record_keys.label]
        return image, text.name(self.record_keys.classes[number]) if number >= 0 else None

    def read_file(self, path: str, size: int, limit: str) -> bytes:
        return read_file(self.full(path), size, self.data.limits, limit)

    def full(self, path: str) -> str:
        return added_file(path, self.workspace) or files.join(self.root, path)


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
    has_lost_files = False
    for item in items:
        try:
            if item.status == "used":
                _check(source, item)
        except UnusableFileError as error:
            cause = TRANSIENT if isinstance(error, _VanishedError) else None
            item.set_aside("quarantined", str(error), cause)
            has_lost_files |= isinstance(error, _VanishedError)
        except FileNotFoundError:  # A file of records.
            _require_root(source)
            raise
    if has_lost_files:
        _require_root(source)
    return items


def _require_root(source: Reader) -> None:
    """A worker that lacks the data's volume would otherwise quarantine all that it is given."""
    if not files.names(source.root):
        raise CroplineError(
            f"The worker on {socket.gethostname()} can't see the data in {source.root}. Each Beam "
            "worker needs it at that path. An archive or a Parquet file is unpacked under "
            "XDG_CACHE_HOME, which the workers must then share."
        )


def measure_all(source: Reader, items: list[Item]) -> list[Item]:
    """Measures checked images again, once the bit depth of their data set is known."""
    for item in items:
        try:
            _measure(source, item, source.read(item)[0])
        except UnusableFileError as error:
            item.set_aside("quarantined", str(error), TRANSIENT)
    return items


def _measure(source: Reader, item: Item, data: bytes) -> Picture:
    picture = Picture(data, source.data.limits.pixels, source.bit_depth)
    thumbnail, _ = picture.decode(scale=appearance.SIDE / min(picture.size))
    item.width, item.height = picture.size
    item.servable, item.peak = picture.is_servable, picture.peak
    item.perceptual_hash, item.brightness, item.contrast, item.thumbnail = appearance.of(thumbnail)
    item.digest = item.digest or digests.of_bytes(data)
    if source.examples:
        previews.save(source.examples, item.digest, picture, thumbnail)
    return picture


def _check(source: Reader, item: Item) -> None:
    annotation = _annotation(source, item)
    data, item.label = source.read(item)
    if item.record is None and len(data) != item.size:
        item.set_aside("left_out", "is still being written, so the next run takes it", TRANSIENT)
        return
    picture = _measure(source, item, data)
    repairs = []
    suffix = posixpath.splitext(item.path)[1].lower()
    if _SUFFIX_FORMATS.get(suffix, picture.format) != picture.format:
        repairs.append("files read as another format than their name says")
    if picture.orientation != 1:
        repairs.append("images turned upright by their EXIF tag")
    if picture.mode != "RGB":
        repairs.append("images converted to RGB")
    if annotation:
        frame = picture.size, picture.orientation, source.data.box_frame, item.label
        boxes, mended = annotations.fit(annotation, *frame)
        item.boxes, repairs = tuple(boxes), repairs + mended
        clear = tuple(drawn for drawn in annotation.objects if not isinstance(drawn, Difficult))
        if source.is_voc and source.data.difficult != "keep" and clear != annotation.objects:
            held_out, _ = annotations.fit(annotation._replace(objects=clear), *frame)
            item.held_out_boxes = tuple(held_out)
            item.listed = None  # The manifest may hold fewer boxes, so it can't stand for a check.
    item.repairs = tuple(repairs)
    if item.label is None:
        _label_by_objects(source, item, annotation)


def _annotation(source: Reader, item: Item) -> Annotation | None:
    most_boxes = source.data.limits.boxes
    if item.annotation is None:
        if item.listed_annotation:
            annotations.check_count(len(item.listed_annotation.objects), most_boxes)
        return item.listed_annotation
    try:
        data = source.read_file(item.annotation, item.annotation_size, "xml_bytes")
        if source.format == "yolo":
            classes = source.numbered_classes.get(posixpath.dirname(item.annotation), ())
            return yolo_labels.parse(data, most_boxes, classes)
        return annotations.parse(data, most_boxes, source.data.voc_origin * source.is_voc)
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
        file = "label file" if source.format == "yolo" else "XML"
        lacks = "label" if source.one_class_per_image else "object" if annotation else file
        item.set_aside("left_out", f"has no {lacks}")
