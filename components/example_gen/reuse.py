"""What the previous Examples artifact already knows, so that only new files are read."""

from functools import cached_property
from typing import Any

import pyarrow.compute as pc

from components import digests, records
from components.example_gen import manifest
from components.example_gen.checking import Reader
from components.example_gen.item import Item
from components.images.geometry import Box
from components.stage.sealing import Previous

# Raise it when the check of the same file finds something else than before.
CHECK_VERSION = 1
_FOUND = "label digest width height servable perceptual_hash brightness contrast".split()


class Earlier:
    def __init__(self, previous: Previous | None) -> None:
        self._previous = previous
        self._table: Any = manifest.SCHEMA.empty_table()
        if previous and previous.has(manifest.FILE):
            found = manifest.Manifest.load(previous.folder)
            self._table = found.table if found.overview.kind == "images" else self._table

    def fill_in(self, items: list[Item], source: Reader) -> list[int]:
        """Gives unchanged items their check's findings. The places of the others are returned."""
        data = source.data.model_dump(mode="json", include={"limits", "box_frame", "background"})
        settings = ascii((CHECK_VERSION, data, source.one_class_per_image, source.record_keys))
        settings = digests.of_bytes(settings.encode())
        waiting = {}
        for place, item in enumerate(items):
            if item.status == "used":
                item.listed = digests.of_bytes(ascii((settings, item.facts)).encode())[:24]
                waiting[item.listed] = place
        # A file that was set aside for its own fault is tried again: the fault may have passed.
        sound = (pc.field("status") == "used") | pc.field("cause").is_valid()
        rows = self._table.filter(sound).select(["listed", "boxes", "repairs", *_FOUND])
        for batch in rows.to_batches(1 << 14):
            for listed, boxes, repairs, *found in zip(*batch.to_pydict().values(), strict=True):
                if (place := waiting.pop(listed, -1)) >= 0:
                    item = items[place]
                    item.boxes, item.repairs = tuple(Box(**b) for b in boxes), tuple(repairs)
                    for name, value in zip(_FOUND, found, strict=True):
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
        columns = (self._table[name].to_pylist() for name in ("key", "shard", "position"))
        rows = zip(*columns, strict=True)
        return {key: (names[shard], position) for key, shard, position in rows if shard in names}

    def place_of(self, item: Item) -> records.Place | None:
        found = self.places.get(item.key or "") if self.places else None
        if found is None or self._previous is None:
            return None
        return records.Place(self._previous.path(found[0]), found[1])

    def link(self, shard: str, folder: str) -> bool:
        """Takes a shard over, if there was one of that name, and so of those records."""
        if self._previous is None or shard not in self._whole:
            return False
        self._previous.link([shard], folder)
        return True
