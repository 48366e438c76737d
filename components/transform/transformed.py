"""The transformed examples, as Transform writes them and the Trainer reads them."""

from pydantic import BaseModel

from components.example_gen.manifest import Kind
from components.features.profiles import Profile
from components.recipe.data import Reading
from components.stored import Stored
from components.transform.ranges import Ranges
from components.transform.statistics import ChannelStatistics

# The features of a record. The label is text, so that a new class changes no record.
IMAGE = "image/encoded"
HEIGHT = "image/height"
WIDTH = "image/width"
LABEL = "image/class/text"
PATH = "image/filename"
TARGETS = "image/targets"  # A `tf.Example` of the columns that the recipe's outputs learn from.


class Shard(BaseModel):
    path: str  # Relative to the artifact.
    examples: int
    bytes: int
    pixels: int = 0


class Transformed(Stored):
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
    class_counts: dict[str, dict[str, int]] = {}  # Examples by split and class.
    statistics: ChannelStatistics = ChannelStatistics(min=[], max=[], mean=[], std=[])

    @property
    def examples(self) -> dict[str, int]:
        return {
            split: sum(shard.examples for shard in found) for split, found in self.shards.items()
        }
