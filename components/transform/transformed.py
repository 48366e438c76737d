"""The transformed examples, as Transform writes them and the Trainer reads them."""

from pydantic import BaseModel

from components import files
from components.transform.statistics import ChannelStatistics

FILE = "summary.json"

# The features of a record. The label is text, so that a new class changes no record.
IMAGE = "image/encoded"
HEIGHT = "image/height"
WIDTH = "image/width"
LABEL = "image/class/text"
PATH = "image/filename"


class Shard(BaseModel):
    path: str  # Relative to the artifact.
    examples: int
    bytes: int
    pixels: int


class Transformed(BaseModel):
    digest: str  # Of all records, in their order.
    classes: list[str]
    class_names: dict[str, str]
    cuts_boxes: bool
    short_side: int | None
    shards: dict[str, list[Shard]]  # By split.
    class_counts: dict[str, dict[str, int]]  # Examples by split and class.
    statistics: ChannelStatistics

    @property
    def examples(self) -> dict[str, int]:
        return {
            split: sum(shard.examples for shard in found) for split, found in self.shards.items()
        }

    def save(self, folder: str) -> None:
        files.write(files.join(folder, FILE), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, folder: str) -> "Transformed":
        return cls.model_validate_json(files.read(files.join(folder, FILE)))
