"""Reuses the previous Examples artifact, so that only new files are read."""

from functools import cached_property
from typing import Any

import pyarrow.compute as pc

from components.core import digests
from components.core.artifacts import manifest
from components.core.images.geometry import Box
from components.core.images.rendering import PLAIN
from components.core.stage.sealing import SealedArtifact
from components.core.storage import parquet, records
from components.example_gen.checking import Reader
from components.example_gen.item import Item

# Raise it when the check of the same file finds something else than before.
CHECK_VERSION = 4
_COPIES = [manifest.LABEL_CONFLICT, manifest.LEAK]
_CHECKED = (
    "label digest width height servable perceptual_hash brightness contrast thumbnail peak "
    "extent bands profile"
).split()


class PreviousExamples:
    def __init__(self, previous: SealedArtifact | None) -> None:
        self._previous = previous
        self._stored: Any = None
        # With which its images were measured.
        self.bit_depth: int | None = None
        self.rendering = PLAIN
        if previous and previous.has(manifest.FILE):
            stored = manifest.Manifest.load(previous.folder)
            self._stored = stored.table if stored.overview.kind == "images" else None
            self.bit_depth, self.rendering = stored.overview.bit_depth, stored.overview.rendering

    @cached_property
    def _table(self) -> Any:
        # Not made sooner: Arrow imports pandas for it, which an unchanged run has no use for.
        return manifest.SCHEMA.empty_table() if self._stored is None else self._stored

    def fill_in(self, items: list[Item], reader: Reader) -> list[int]:
        """Copies earlier check results to unchanged items, and returns the others' indices."""
        keys = {"limits", "box_frame", "background", "bands", "canvas", "pixel_range"}
        data = reader.data.model_dump(mode="json", include=keys)
        if reader.is_voc:
            data |= reader.data.model_dump(mode="json", include={"voc_origin", "difficult"})
        if reader.data.rename:
            data["rename"] = reader.data.rename
        if reader.numbered_classes:
            data["classes"] = reader.numbered_classes
        settings = ascii((CHECK_VERSION, data, reader.one_class_per_image, reader.record_keys))
        settings = digests.of_bytes(settings.encode())
        waiting = {}
        for place, item in enumerate(items):
            if item.status == "used":
                item.listed = digests.of_bytes(ascii((settings, item.facts)).encode())[:24]
                waiting[item.listed] = place
        # A file that was set aside for its own fault is tried again: the fault may have passed.
        sound = (pc.field("status") == "used") | pc.field("cause").isin(_COPIES)
        rows = self._table.filter(sound)
        if "profile" not in rows.column_names:  # An earlier release checked for less.
            rows = manifest.SCHEMA.empty_table()
        rows = rows.select(["listed", "boxes", "repairs", *_CHECKED])
        for batch in rows.to_batches(1 << 14):
            columns = map(parquet.values, batch.columns)
            for listed, boxes, repairs, *values in zip(*columns, strict=True):
                if (place := waiting.pop(listed, -1)) >= 0:
                    item = items[place]
                    item.boxes, item.repairs = tuple(Box(**b) for b in boxes), tuple(repairs)
                    for name, value in zip(_CHECKED, values, strict=True):
                        setattr(item, name, value)
        return [p for p, item in enumerate(items) if item.status == "used" and not item.digest]

    @cached_property
    def _whole(self) -> set[str]:
        shards = self._table["shard"].drop_null().unique().to_pylist()
        return {shard for shard in shards if self._previous and self._previous.has(shard)}

    @cached_property
    def places(self) -> dict[str, tuple[str, int]]:
        """Each stored record's shard and position, by its key."""
        names = {shard: shard for shard in self._whole}
        columns = (parquet.values(self._table[name]) for name in ("key", "shard", "position"))
        rows = zip(*columns, strict=True)
        return {key: (names[shard], position) for key, shard, position in rows if shard in names}

    def place_of(self, item: Item) -> records.Place | None:
        place = self.places.get(item.key or "")
        if place is None or self._previous is None:
            return None
        return records.Place(self._previous.path(place[0]), place[1])

    def link(self, shard: str, folder: str) -> bool:
        """Links the previous artifact's shard of this name, and says whether there was one."""
        if self._previous is None or shard not in self._whole:
            return False
        self._previous.link([shard], folder)
        return True


NO_EXAMPLES = PreviousExamples(None)
