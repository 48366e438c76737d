"""One source image, from its listing to its place in a shard."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from components.core import digests
from components.core.images.geometry import Box
from components.core.images.rendering import Range
from components.example_gen.corners import Corners

Status = Literal["used", "quarantined", "left_out"]
Decision = Literal["keep", "relabel", "leave_out"]

# What an image's row has for each of the recipe's outputs, by column.
Targets = dict[str, list[str] | list[float]]


class Drawn(NamedTuple):
    """An annotated object: its corners in pixels, or None. Its repr is in the fingerprint."""

    name: str
    corners: Corners | None


class Difficult(Drawn):
    """An object that its annotator found hard to recognise, as VOC marks it."""


class Crowd(Drawn):
    """A region with many objects, as COCO marks it. It gives no example."""


class LeftOut(Drawn):
    """An object of a class that `data.rename` leaves out."""


# The size of an annotation whose corners are fractions of the image.
FRACTIONS = (1.0, 1.0)


class Annotation(NamedTuple):
    """`size` is the width and height that the annotator saw, where that is known."""

    size: tuple[float, float] | None
    objects: tuple[Drawn, ...]


class Correction(NamedTuple):
    """A person's decision about a label."""

    path: str
    label: str
    decision: Decision
    was: str = ""  # The label that the source had then.
    box: str = ""
    column: str = ""  # Of the label in its table, where the model has several outputs.
    digest: str = ""
    notes: tuple[tuple[str, str], ...] = ()  # People's own columns, which are kept.

    @property
    def subject(self) -> tuple[str, str, str]:
        """What it is about. Of two rows about the same, the later counts."""
        return self.digest or self.path, self.box, self.column


@dataclass(slots=True)
class Item:
    # What the listing knows.
    path: str
    size: int
    modified_ns: int
    label: str | None = None
    source_split: str | None = None
    group: str | None = None
    targets: Targets | None = None
    columns: dict[str, str] | None = None  # The rest of its table's row, and its slices.
    annotation: str | None = None
    annotation_size: int = 0
    annotation_modified_ns: int = 0
    listed_annotation: Annotation | None = None
    record: tuple[str, int] | None = None  # The file and offset of an image that is in a record.

    listed: str | None = None  # The digest of all that the check depends on.

    # What the check finds.
    status: Status = "used"
    cause: str | None = None
    reason: str | None = None
    repairs: tuple[str, ...] = ()
    digest: str | None = None
    width: int = 0
    height: int = 0
    boxes: tuple[Box, ...] = ()
    servable: bool = True
    perceptual_hash: int = 0
    brightness: float = 0.0
    contrast: float = 0.0
    thumbnail: bytes | None = None
    peak: int | None = None  # The largest value of a 16-bit image.
    extent: Range | None = None  # Of its values, if they aren't 8-bit levels.
    profile: str | None = None  # The digest of its colour profile, unless that is sRGB.
    bands: int = 0  # With those of all its pages, if it may have more than a picture.
    held_out_boxes: tuple[Box, ...] | None = None  # Its boxes in val or test, if those are fewer.

    # What is decided over all items.
    bit_depth: int | None = None
    rendered: str = ""  # The digest of the rendering, if that changes its picture.
    split: str | None = None
    key: str | None = None  # Its `record_digest`, if it is used.
    shard: str | None = None
    position: int | None = None

    @property
    def facts(self) -> tuple[object, ...]:
        """The file's name, size, time and annotation. If they change, it is checked again."""
        annotation = self.annotation, self.annotation_size, self.annotation_modified_ns
        file = self.path, self.size, self.modified_ns, self.record
        return *file, self.label, self.listed_annotation, *annotation

    @property
    def listed_objects(self) -> tuple[Drawn, ...]:
        return self.listed_annotation.objects if self.listed_annotation else ()

    @property
    def has_labels(self) -> bool:
        """Says whether the listing gives it a label, or an annotation that may hold some."""
        return self.label is not None or bool(self.annotation or self.listed_annotation)

    @property
    def labels(self) -> set[str]:
        return {self.label} if self.label is not None else {box.label for box in self.boxes}

    @property
    def record_digest(self) -> str:
        """The digest of all that its stored record holds."""
        facts = self.path, self.digest, self.label, [tuple(box) for box in self.boxes], self.targets
        scaled = tuple(filter(None, (self.bit_depth, self.rendered)))
        return digests.of_bytes(ascii(facts + scaled).encode())[:24]

    def set_aside(self, status: Status, reason: str, cause: str | None = None) -> "Item":
        self.status, self.reason, self.cause, self.key = status, reason, cause, None
        return self
