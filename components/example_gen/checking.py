"""Reads and decodes each source file once, to learn what it is and whether it can be used."""

import posixpath
import socket
from contextlib import closing
from dataclasses import dataclass

from components.core import digests
from components.core.artifacts import previews
from components.core.artifacts.manifest import TRANSIENT
from components.core.errors import CroplineError, UnusableFileError
from components.core.images import appearance
from components.core.images.picture import Picture
from components.core.images.rendering import PLAIN, Note, Rendering
from components.core.recipe.data import Data
from components.core.storage import files, records, text
from components.example_gen import annotations, renaming, yolo_labels
from components.example_gen.corrections import added_file
from components.example_gen.folder.tree import VanishedError, read_file
from components.example_gen.item import Annotation, Difficult, Item, LeftOut
from components.example_gen.listing import Listing, RecordKeys

_SUFFIX_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_NOTES = frozenset(Note)


@dataclass(frozen=True)
class Reader:
    """Holds all that a worker needs to read an item."""

    root: str
    data: Data
    format: str
    one_class_per_image: bool
    record_keys: RecordKeys | None
    numbered_classes: dict[str, tuple[str, ...]]
    workspace: str
    bit_depth: int | None = None
    rendering: Rendering = PLAIN
    examples: str | None = None  # The artifact that is being written, which takes the previews.

    @classmethod
    def of(cls, listing: Listing, data: Data) -> "Reader":
        return cls(
            root=listing.root,
            data=data,
            format=listing.format,
            one_class_per_image=listing.one_class_per_image,
            record_keys=listing.record_keys,
            numbered_classes=listing.numbered_classes,
            workspace=listing.workspace,
        )

    @property
    def is_voc(self) -> bool:
        """Whether its XML follows VOC's rules. ILSVRC's looks the same, but counts from 0."""
        return self.format in ("voc", "filenames")

    def read(self, item: Item) -> tuple[bytes, str | None]:
        """Returns the image's bytes and its label."""
        if item.record is None or self.record_keys is None:
            image = read_file(self.full(item.path), item.size, self.data.limits, "image_bytes")
            return image, item.label
        path, offset = item.record
        with closing(records.read(files.join(self.root, path), offset)) as stream:
            features = records.parse(next(stream))
        if not self.record_keys.label:
            return features.get(self.record_keys.image, [b""])[0], item.label
        [image], [number] = features[self.record_keys.image], features[self.record_keys.label]
        return image, text.name(self.record_keys.classes[number]) or None if number >= 0 else None

    def picture(self, data: bytes) -> Picture:
        return Picture(data, self.data.limits.pixels, self.bit_depth, self.rendering)

    def full(self, path: str) -> str:
        return added_file(path, self.workspace) or files.join(self.root, path)


def check_all(reader: Reader, items: list[Item]) -> list[Item]:
    has_lost_files = False
    for item in items:
        try:
            if item.status == "used":
                _check(reader, item)
        except UnusableFileError as error:
            cause = TRANSIENT if isinstance(error, VanishedError) else None
            item.set_aside("quarantined", str(error), cause)
            has_lost_files |= isinstance(error, VanishedError)
        except FileNotFoundError:  # A file of records.
            _require_root(reader)
            raise
    if has_lost_files:
        _require_root(reader)
    return items


def _require_root(reader: Reader) -> None:
    """A worker that lacks the data's volume would otherwise quarantine all that it is given."""
    if not files.names(reader.root):
        raise CroplineError(
            f"The worker on {socket.gethostname()} can't see the data in {reader.root}. Each Beam "
            "worker needs it at that path. An archive or a Parquet file is unpacked under "
            "XDG_CACHE_HOME, which the workers must then share."
        )


def measure_all(reader: Reader, items: list[Item]) -> list[Item]:
    """Measures checked images again, once the scale and the colours of their data set are known."""
    for item in items:
        try:
            _measure(reader, item, reader.read(item)[0])
        except UnusableFileError as error:
            item.set_aside("quarantined", str(error), TRANSIENT)
    return items


def _measure(reader: Reader, item: Item, data: bytes) -> Picture:
    picture = reader.picture(data)
    thumbnail, _ = picture.decode(scale=appearance.SIDE / min(picture.size))
    item.width, item.height = picture.size
    item.servable, item.peak = picture.is_servable, picture.peak
    item.extent, item.bands, item.profile = picture.extent, picture.bands, picture.profile
    others = (repair for repair in item.repairs if repair not in _NOTES)
    item.repairs = (*others, *sorted(map(str, picture.notes)))
    item.perceptual_hash, item.brightness, item.contrast, item.thumbnail = appearance.of(thumbnail)
    item.digest = item.digest or digests.of_bytes(data)
    if reader.examples:
        previews.save(reader.examples, item.digest, picture, thumbnail)
    return picture


def _check(reader: Reader, item: Item) -> None:
    annotation = _annotation(reader, item)
    if annotation and item.annotation and item.label is None:
        annotation = renaming.of_annotation(annotation, reader.data.rename)
    data, item.label = reader.read(item)
    if item.record is None and len(data) != item.size:
        item.set_aside("left_out", "is still being written, so the next run takes it", TRANSIENT)
        return
    picture = _measure(reader, item, data)
    repairs = list(item.repairs)
    suffix = posixpath.splitext(item.path)[1].lower()
    if _SUFFIX_FORMATS.get(suffix, picture.format) != picture.format:
        repairs.append("files read as another format than their name says")
    if picture.orientation != 1:
        repairs.append("images turned upright by their EXIF tag")
    if picture.mode not in ("RGB", ""):
        repairs.append("images converted to RGB")
    if annotation:
        frame = picture.size, picture.orientation, reader.data.box_frame, item.label
        boxes, mended = annotations.fit(annotation, *frame)
        item.boxes, repairs = tuple(boxes), repairs + mended
        clear = tuple(drawn for drawn in annotation.objects if not isinstance(drawn, Difficult))
        if reader.is_voc and reader.data.difficult != "keep" and clear != annotation.objects:
            held_out, _ = annotations.fit(annotation._replace(objects=clear), *frame)
            item.held_out_boxes = tuple(held_out)
            item.listed = None  # The manifest may hold fewer boxes, so it can't stand for a check.
    item.repairs = tuple(repairs)
    if item.label is None:
        _label_by_objects(reader, item, annotation)


def _annotation(reader: Reader, item: Item) -> Annotation | None:
    most_boxes = reader.data.limits.boxes
    if item.annotation is None:
        if item.listed_annotation:
            annotations.check_count(len(item.listed_annotation.objects), most_boxes)
        return item.listed_annotation
    path = reader.full(item.annotation)
    try:
        data = read_file(path, item.annotation_size, reader.data.limits, "xml_bytes")
        if reader.format == "yolo":
            classes = reader.numbered_classes.get(posixpath.dirname(item.annotation), ())
            return yolo_labels.parse(data, most_boxes, classes)
        return annotations.parse(data, most_boxes, reader.data.voc_origin * reader.is_voc)
    except UnusableFileError as error:
        raise type(error)(f"its annotation {item.annotation} {error}") from error


def _label_by_objects(reader: Reader, item: Item, annotation: Annotation | None) -> None:
    names = {drawn.name for drawn in annotation.objects if drawn.name} if annotation else set()
    if reader.one_class_per_image and len(names) == 1:
        item.label = names.pop()
    elif item.boxes:
        return
    elif annotation and any(any(own) or isinstance(own, LeftOut) for own in annotation.objects):
        # Something is in it, so it is no background either.
        item.set_aside("left_out", "has no usable box")
    elif reader.data.background and not reader.one_class_per_image:
        item.label = text.name(reader.data.background)
    else:
        file = "XML" if reader.format == "voc" else "label file"
        lacks = "label" if reader.one_class_per_image else "object" if annotation else file
        item.set_aside("left_out", f"has no {lacks}")
