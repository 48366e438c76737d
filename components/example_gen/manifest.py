"""The manifest of an Examples artifact: a row per source file, and what holds for all of them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from components import files
from components.example_gen.item import Item
from components.files import text
from components.images.geometry import Box

FILE = "manifest.parquet"

_BOX = pa.struct([("label", pa.string()), *((name, pa.float64()) for name in Box._fields[1:])])
_TEXT = "path label split source_split group status cause reason digest annotation shard"
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _TEXT.split()),
        *((name, pa.int64()) for name in ("size", "modified_ns")),
        *((name, pa.int64()) for name in ("annotation_size", "annotation_modified_ns")),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("boxes", pa.list_(_BOX)),
        ("repairs", pa.list_(pa.string())),
        ("servable", pa.bool_()),
        ("perceptual_hash", pa.uint64()),
        ("brightness", pa.float32()),
        ("contrast", pa.float32()),
    ]
)


@dataclass(frozen=True)
class Overview:
    format: str
    classes: list[str]
    cuts_boxes: bool
    class_names: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    overview: Overview
    table: pa.Table

    @classmethod
    def of(cls, overview: Overview, items: list[Item]) -> "Manifest":
        return cls(
            overview, pa.table([_column(items, name) for name in SCHEMA.names], schema=SCHEMA)
        )

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        table = pq.read_table(pa.BufferReader(files.read(files.join(folder, FILE))))
        return cls(Overview(**json.loads(table.schema.metadata[b"cropline"])), table)

    def save(self, folder: str) -> None:
        table = self.table.replace_schema_metadata({"cropline": json.dumps(asdict(self.overview))})
        with files.writing(files.join(folder, FILE)) as file:
            pq.write_table(table, file)

    def shards(self, split: str) -> list[str]:
        """A split's record files, relative to the artifact."""
        rows = self.table.filter(pc.field("split") == split)
        return sorted(rows["shard"].drop_null().unique().to_pylist())

    def rows(self, status: str, columns: Iterable[str]) -> list[dict[str, Any]]:
        chosen = self.table.filter(pc.field("status") == status)
        return list(chosen.select(list(columns)).to_pylist())


def _column(items: list[Item], name: str) -> Any:
    values = [getattr(item, name) for item in items]
    if name in ("path", "annotation", "reason"):
        values = [value and text.storable(value) for value in values]
    return pa.array(values, SCHEMA.field(name).type)
