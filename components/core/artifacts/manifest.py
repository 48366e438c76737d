"""ExampleGen's manifest: a row for each source file, and an overview of the data set."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from components.core import digests
from components.core.features.profiles import Profile
from components.core.images.geometry import Box
from components.core.images.rendering import PLAIN, Rendering
from components.core.recipe.data import SPLITS, BoxReading, Reading
from components.core.storage import files, parquet, text

FILE = "manifest.parquet"
# The label of every image where no output is a class.
NO_CLASS = ""
# The values of the column `cause`. Any other file that is set aside has only its `reason`.
LABEL_CONFLICT = "label_conflict"
LEAK = "leak"
UNLABELLED = "unlabelled"  # It is left out only for that, so it may teach a small model.
TRANSIENT = "transient"  # The file was absent or growing, so the next run tries it again.
CORRECTED = "labels changed by the corrections"  # Among an image's `repairs`.

_BOX = pa.struct([("label", pa.string()), *((name, pa.float64()) for name in Box._fields[1:])])
_TEXT = "path label split source_split group status cause reason digest annotation shard listed key"
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _TEXT.split()),
        *((name, pa.int64()) for name in ("size", "modified_ns")),
        *((name, pa.int64()) for name in ("annotation_size", "annotation_modified_ns")),
        ("position", pa.int32()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("boxes", pa.list_(_BOX)),
        ("repairs", pa.list_(pa.string())),
        ("servable", pa.bool_()),
        ("perceptual_hash", pa.uint64()),
        ("brightness", pa.float32()),
        ("contrast", pa.float32()),
        ("peak", pa.int64()),  # The largest value of a 16-bit image. Older manifests lack it.
        ("columns", pa.map_(pa.string(), pa.string())),  # The rest of its row. The same goes here.
        ("thumbnail", pa.binary()),  # And here.
        ("extent", pa.list_(pa.float64())),  # And in these three.
        ("bands", pa.int32()),
        ("profile", pa.string()),
    ]
)


# Feature records have a row per shard.
RECORD_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("shard", "split", "digest")),
        ("records", pa.int64()),
        ("sources", pa.list_(pa.string())),
    ]
)

Kind = Literal["images", "records"]


class Choice(BaseModel):
    """One way to settle a doubt."""

    outcome: str  # What is read then, with its counts.
    settings: list[str]  # Each is KEY=VALUE, as `--set` takes it.

    @property
    def options(self) -> str:
        return " ".join(f"--set {_quoted(setting)}" for setting in self.settings)


def _quoted(word: str) -> str:
    """Quotes a word for a shell. `shlex` would turn each quote inside it into five."""
    is_plain = "'" in word and set(word).isdisjoint('"$`\\!')
    return f'"{word}"' if is_plain else shlex.quote(word)


class Doubt(BaseModel):
    """A way in which the reading of a source may be wrong. The audit reports it as `layout`."""

    message: str
    paths: list[str]  # The files or folders that it is about.
    choices: list[Choice] = []  # With any, it stops a run. Without, it is a warning.

    @classmethod
    def of(cls, message: str, paths: Iterable[str], choices: Mapping[str, str] = {}) -> "Doubt":
        """`choices` has the setting that gives each outcome."""
        return cls(
            message=text.storable(message),
            paths=list(map(text.storable, paths)),
            choices=[Choice(outcome=outcome, settings=[line]) for outcome, line in choices.items()],
        )


class Overview(BaseModel):
    kind: Kind = "images"
    format: str
    classes: list[str] = []
    cuts_boxes: bool = False
    class_names: dict[str, str] = {}
    features: dict[str, Profile] = {}  # For images, the columns of the recipe's outputs.
    reading: Reading = Reading()
    filtered: int = 0
    slices: list[str] = []  # The names of the columns that results are given by.
    # The digest and box of each that a person has checked, and the column if it was only one label.
    reviewed: list[tuple[str, ...]] = []
    # How many bits the 16-bit images use, if fewer. Their records then hold a scaled 8-bit PNG.
    bit_depth: int | None = None
    rendering: Rendering = PLAIN
    is_rendered: bool = False  # Whether any image would be another under the plain rendering.
    voc_origin: int = 0
    box_reading: BoxReading = BoxReading()
    rename: dict[str, str | None] = {}
    labels_from: str = ""  # The files or the names that gave the labels, in words.
    splits_from: str = ""  # The same for the source's own splits, if it has any.
    doubts: list[Doubt] = []


@dataclass(frozen=True)
class Manifest:
    overview: Overview
    table: pa.Table

    @classmethod
    def of(cls, overview: Overview, items: Sequence[object]) -> "Manifest":
        columns = [_column(items, name) for name in SCHEMA.names]
        return cls(overview, pa.table(columns, schema=SCHEMA))

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        table = parquet.read(files.join(folder, FILE))
        return cls(Overview.model_validate_json(table.schema.metadata[b"cropline"]), table)

    @staticmethod
    def overview_of(folder: str) -> Overview:
        """Reads the overview without the rows."""
        stored = parquet.read_metadata(files.join(folder, FILE))
        return Overview.model_validate_json(stored[b"cropline"])

    def save(self, folder: str) -> None:
        table = self.table.replace_schema_metadata({"cropline": self.overview.model_dump_json()})
        parquet.write(files.join(folder, FILE), table)

    def shards(self, split: str | None) -> list[str]:
        """Returns the record files of a split, or of all, relative to the artifact."""
        rows = self.table.filter(pc.field("split") == split) if split else self.table
        return sorted(rows["shard"].drop_null().unique().to_pylist())

    @property
    def held_out(self) -> str | None:
        """The split that the gate uses: test if there is one, else val."""
        return next((name for name in ("test", "val") if self.shards(name)), None)

    @property
    def shard_sizes(self) -> Mapping[str, int]:
        shards = parquet.values(self.table["shard"])
        if "records" in self.table.column_names:
            return dict(zip(shards, self.table["records"].to_pylist(), strict=True))
        return Counter(shards)

    @property
    def split_sizes(self) -> dict[str, int]:
        """The number of images or records in each split that has any."""
        sizes = self.shard_sizes
        by_split = {split: sum(sizes[shard] for shard in self.shards(split)) for split in SPLITS}
        return {split: size for split, size in by_split.items() if size}

    @property
    def digest(self) -> str:
        """A digest of the examples, their labels and their splits, however they are sharded."""
        named = self.table["key" if "key" in self.table.column_names else "digest"]
        rows = pc.binary_join_element_wise(self.table["split"], named, " ").drop_null()
        return digests.of_bytes("".join(parquet.values(rows.sort())).encode())

    def has_cause(self, cause: str) -> bool:
        return self.overview.kind == "images" and cause in self.table["cause"].unique().to_pylist()

    def rows(self, status: str, columns: Iterable[str]) -> list[dict[str, Any]]:
        """Returns the images with this status. Feature records have no rows of their own."""
        if "status" not in self.table.column_names:
            return []
        chosen = self.table.filter(pc.field("status") == status)
        return list(chosen.select(list(columns)).to_pylist())


def _column(items: Sequence[object], name: str) -> Any:
    values = list(map(attrgetter(name), items))
    if name in ("path", "annotation", "reason"):
        values = [value and text.storable(value) for value in values]
    return pa.array(values, SCHEMA.field(name).type)
