"""The transformed examples, as Transform writes them and the Trainer reads them."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

from pydantic import BaseModel, Field

from components.core.artifacts.card import ModelCard
from components.core.artifacts.manifest import Kind
from components.core.artifacts.ranges import Ranges
from components.core.artifacts.statistics import ChannelStatistics
from components.core.features.heads import Head, head_of
from components.core.features.profiles import Profile
from components.core.images.rendering import Rendering
from components.core.recipe.data import BoxReading, Reading
from components.core.recipe.image import Image
from components.core.recipe.outputs import PLAIN
from components.core.recipe.schema import Training
from components.core.storage import files, records
from components.core.storage.json_file import JsonFile

# The features of a record. The label is text, so that a new class changes no record.
IMAGE = "image/encoded"
HEIGHT = "image/height"
WIDTH = "image/width"
LABEL = "image/class/text"
PATH = "image/filename"
TARGETS = "image/targets"  # A `tf.Example` of the columns that the recipe's outputs learn from.
NO_STATISTICS = ChannelStatistics(min=[], max=[], mean=[], std=[])


class Shard(BaseModel):
    path: str  # Relative to the artifact.
    examples: int
    bytes: int
    pixels: int = 0
    # Which of the file's records count, unless all do. Only the Trainer sets it, in memory.
    mask: list[bool] | None = Field(default=None, exclude=True)


class Transformed(JsonFile):
    FILE = "summary.json"

    kind: Kind = "images"
    digest: str  # Of all records, in their order.
    source: str  # The digest of ExampleGen's manifest.
    shards: dict[str, list[Shard]]  # By split.
    features: dict[str, Profile] = {}  # Of records, or of the columns beside images.
    ranges: Ranges = {}  # Of the numeric ones, in train.
    reading: Reading = Reading()

    # Of images.
    classes: list[str] = []
    class_names: dict[str, str] = {}
    cuts_boxes: bool = False
    short_side: int | None = None
    aspect: float = 1.0  # The width of the model's input over its height, where that is free.
    usual_size: tuple[int, int] | None = None  # The median height and width in the source.
    bit_depth: int | None = None
    has_16_bits: bool = False
    rendering: Rendering = Rendering()
    is_rendered: bool = False
    voc_origin: int = 0
    box_reading: BoxReading = BoxReading()
    rename: dict[str, str | None] = {}
    class_counts: dict[str, dict[str, int]] = {}  # Examples by split and class.
    statistics: ChannelStatistics = NO_STATISTICS

    @property
    def examples(self) -> dict[str, int]:
        return {
            split: sum(shard.examples for shard in shards) for split, shards in self.shards.items()
        }

    @property
    def labels(self) -> dict[str, Profile]:
        """Everything that an output can learn from: the plain label, and each feature."""
        return {PLAIN: Profile.of_classes(self.class_counts), **self.features}

    def heads(self, settings: Training) -> list[Head]:
        return [head_of(name, settings.all_outputs, self.labels) for name in settings.all_outputs]

    def fitted(self, settings: Training) -> Training:
        """Returns the settings with the input's size in the shape that Transform chose."""
        return settings.model_copy(update={"image": settings.image.at_aspect(self.aspect)})

    def model_card(self, image: Image) -> ModelCard:
        """Returns the part of a model's card that says how images are read and prepared."""
        shared = {"class_names", "short_side", "cuts_boxes", "bit_depth", "voc_origin", "rename"}
        values = self.model_dump(include={*shared, "has_16_bits", "box_reading", "rendering"})
        return ModelCard(image=image.at_aspect(self.aspect), **values)

    def read_records(self, folder: str, split: str) -> Iterator[dict[str, list[Any]]]:
        for shard in self.shards[split]:
            stored = records.read(files.join(folder, shard.path))
            yield from map(records.parse, compress(stored, shard.mask) if shard.mask else stored)

    def read_labels(self, folder: str, split: str) -> Iterator[bytes]:
        return map(labels_of, self.read_records(folder, split))


def labels_of(record: dict[str, list[Any]]) -> bytes:
    """Returns the labels of an image or a crop, as a `tf.Example`."""
    labels: bytes = (record.get(TARGETS) or [records.serialize({PLAIN: record[LABEL]})])[0]
    return labels
