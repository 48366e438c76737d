"""The `tf.Example` of one source image. Its keys are those of TensorFlow's own detection data.

Its bytes are the file's, or a PNG or JPEG of its picture where the exported model wouldn't read the
file as ingestion did. Labels are text, so that a new class changes no record.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from components.core.errors import InputError, some
from components.core.images.geometry import Box, whole
from components.core.storage import records, text

IMAGE = "image/encoded"
PATH = "image/filename"
DIGEST = "image/source_id"
LABEL = "image/class/text"
BOX_LABELS = "image/object/class/text"
BOX_CORNERS = tuple(f"image/object/bbox/{name}" for name in Box._fields[1:])


TARGET_PREFIX = "label/"  # Then the name of a table's column.


class SourceRecord(NamedTuple):
    image: bytes
    path: str
    digest: str
    label: str | None
    boxes: tuple[Box, ...]
    targets: Mapping[str, list[Any]] = {}

    def serialize(self) -> bytes:
        features: dict[str, records.Values] = {
            IMAGE: [self.image],
            PATH: [text.storable(self.path)],
            DIGEST: [self.digest],
            LABEL: [] if self.label is None else [self.label],
            BOX_LABELS: [box.label for box in self.boxes],
        }
        features |= {TARGET_PREFIX + name: values for name, values in self.targets.items()}
        for place, key in enumerate(BOX_CORNERS):
            features[key] = [float(box.corners[place]) for box in self.boxes]
        return records.serialize(features)

    @classmethod
    def parse(cls, record: bytes) -> "SourceRecord":
        features = records.parse(record)
        columns = [features.get(key, []) for key in (BOX_LABELS, *BOX_CORNERS)]
        boxes = tuple(Box(name.decode(), *corners) for name, *corners in zip(*columns, strict=True))
        label = features[LABEL][0].decode() if LABEL in features else None
        targets = {
            key.removeprefix(TARGET_PREFIX): values
            for key, values in features.items()
            if key.startswith(TARGET_PREFIX)
        }
        path, digest = features[PATH][0].decode(), features[DIGEST][0].decode()
        return cls(features[IMAGE][0], path, digest, label, boxes, targets)

    def examples(self, cut_boxes: bool) -> tuple[Box, ...]:
        """Returns the parts of the image that are classified: its boxes, or all of it."""
        if cut_boxes and self.boxes:
            return self.boxes
        labels = {self.label} if self.label is not None else {box.label for box in self.boxes}
        if len(labels) > 1:
            raise InputError(
                f"crop.mode is whole, but {self.path} holds several classes "
                f"({some(sorted(labels))}). Use crop.mode: boxes."
            )
        return (whole(labels.pop()),)
