"""Thumbnails of the source images, from ExampleGen's records."""

import io
from collections.abc import Iterable, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageDraw

from components.core.artifacts.manifest import Manifest
from components.core.artifacts.source_record import SourceRecord
from components.core.images.geometry import Box, whole
from components.core.images.picture import Picture
from components.core.report.charts import data_url
from components.core.storage import files, records

_SIDE = 176
_MARK = (255, 214, 0)


class Pictures:
    def __init__(self, examples: str, manifest: Manifest) -> None:
        self._examples, self._manifest = examples, manifest

    @cached_property
    def _stored(self) -> pa.Table:
        columns = self._manifest.table.select(["path", "shard", "position"])
        return columns.filter(pc.field("shard").is_valid())

    def records(self, paths: Iterable[str]) -> dict[str, SourceRecord]:
        """Returns the stored record of each path. A quarantined file has none."""
        wanted = pa.array(list(paths), pa.string())
        if self._manifest.overview.kind != "images" or not len(wanted):
            return {}
        rows = self._stored.filter(pc.is_in(self._stored["path"], wanted))
        copies, by_path = records.RecordCopier(), {}
        for row in rows.sort_by([("shard", "ascending"), ("position", "ascending")]).to_pylist():
            place = records.Place(files.join(self._examples, row["shard"]), row["position"])
            for record in copies.at(place):
                by_path[row["path"]] = SourceRecord.parse(record)
        return by_path

    def first_with_boxes(self, number: int) -> list[SourceRecord]:
        table = self._manifest.table
        boxed = pc.and_(
            pc.greater(pc.list_value_length(table["boxes"]), 0), table["shard"].is_valid()
        )
        rows = table.select(["path", "shard", "position"]).filter(boxed)
        first = rows.sort_by([("position", "ascending"), ("shard", "ascending")])[:number]
        return list(self.records(first["path"].to_pylist()).values())


def thumbnail(
    image: bytes, part: Box | None = None, marked: Sequence[Box] = (), side: int = _SIDE
) -> str:
    return data_url("jpeg", thumbnail_jpeg(image, part, marked, side))


def thumbnail_jpeg(
    image: bytes, part: Box | None = None, marked: Sequence[Box] = (), side: int = _SIDE
) -> bytes:
    source, part = Picture(image, max_pixels=None), part or whole("")
    left, top, right, bottom = part.pixels(*source.size)
    zoom = side / max(right - left, bottom - top)
    picture, scale = source.decode(min(zoom, 1))
    size = max(round((right - left) * zoom), 1), max(round((bottom - top) * zoom), 1)
    window = left * scale, top * scale, right * scale, bottom * scale
    picture = picture.resize(size, Image.Resampling.BILINEAR, window)
    for box in marked:
        for colour, width in (("black", 3), (_MARK, 2)):  # One of them shows on any ground.
            line = width * max(side // 300, 1)  # A page shows a large picture smaller than it is.
            ImageDraw.Draw(picture).rectangle(box.pixels(*size), outline=colour, width=line)
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=78, comment=b"")
    return buffer.getvalue()
