"""ExampleGen's work on feature records: one pass that shapes, splits, surveys and stores them."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pydantic import BaseModel

from components.core import digests
from components.core.artifacts.manifest import RECORD_SCHEMA, Manifest, Overview
from components.core.errors import InputError
from components.core.features import values
from components.core.features.profiles import Record, Survey
from components.core.recipe.data import Data
from components.core.recipe.section import for_cache_key
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers
from components.core.storage import files, records, text
from components.example_gen import splits
from components.example_gen.feature_records.listing import FORMATS, RecordListing
from components.example_gen.feature_records.part import Part
from components.example_gen.feature_records.shaping import Preprocessor

_SHARD_BYTES = 16 << 20
_SURVEYED_AT_ONCE = 512
# Smaller files are read together, once there are more than a few of them.
_SMALL_BYTES = 4 << 20
_MOST_SMALL = 16
_UNITS = "units"


class Shard(BaseModel):
    shard: str
    split: str
    records: int
    digest: str


class Unit(BaseModel):
    """A group of source files that are read together, with their shards and statistics."""

    settings: str
    parts: dict[str, str]  # Each one's digest, by its path.
    shards: list[Shard] = []
    survey: Survey = Survey()
    filtered: int = 0

    @property
    def name(self) -> str:
        return digests.of_values(self.settings, self.parts)[:16]

    @property
    def file(self) -> str:
        return f"{_UNITS}/{self.name}.json"


@dataclass(frozen=True)
class RecordSource:
    listing: RecordListing
    data: Data
    code: str  # The digest of the hooks.
    code_folder: str

    def fingerprint(self) -> str:
        return digests.of_values(self.listing.format, self.listing.parts, self.code)

    def ingest(
        self, folder: str | None, workspace: str, workers: Workers, previous: Previous | None = None
    ) -> Manifest:
        """Stores the records in `folder`. With None, it only computes the manifest."""
        parts = self.listing.parts
        given = {part.split for part in parts}
        splits.check_holdout(self.data, given)
        settings = digests.of_values(
            for_cache_key(self.data, exclude={"path", "source_splits"}),
            self.code,
            sorted(map(str, given)),
        )
        units = []
        # A holdout's first records are counted over all the files, which are then one unit.
        if previous and folder and not self.data.holdout:
            units = _reusable(previous, settings, parts)
            for unit in units:
                previous.link([unit.file, *(shard.shard for shard in unit.shards)], folder)
        known = {path for unit in units for path in unit.parts}
        groups = _grouped([part for part in parts if part.path not in known], self.data)
        work = partial(_ingest_unit, self, settings, folder)
        units += workers.map("Reading record files", work, groups, list(map(len, groups)))
        manifest = self._manifest(sorted(units, key=lambda unit: min(unit.parts)))
        if folder:
            manifest.save(folder)
        return manifest

    def _manifest(self, units: list[Unit]) -> Manifest:
        survey = Survey()
        for unit in units:
            survey.add(unit.survey)
        rows = [
            {**shard.model_dump(), "sources": list(map(text.storable, unit.parts))}
            for unit in units
            for shard in unit.shards
        ]
        present = {row["split"] for row in rows}
        if self.data.holdout and "train" not in present:
            raise InputError(f"data.holdout ({self.data.holdout:,}) leaves no record to train on.")
        splits.check_merge(self.data, present)
        overview = Overview(
            kind="records",
            format=self.listing.format,
            features=survey.features,
            reading=self.data.reading,
            filtered=sum(unit.filtered for unit in units),
        )
        return Manifest(overview, pa.Table.from_pylist(rows, RECORD_SCHEMA))


def _size(part: Part) -> int:
    return sum(info.size for info in part.files.values())


def _reusable(previous: Previous, settings: str, parts: list[Part]) -> list[Unit]:
    now = {part.path: digests.of_values(part) for part in parts}
    sizes = {part.path: _size(part) for part in parts}
    units = []
    for name in previous.sizes:
        if name.startswith(f"{_UNITS}/") and previous.has(name):
            unit = Unit.model_validate_json(files.read(previous.path(name)))
            unchanged = unit.settings == settings and unit.parts.items() <= now.items()
            if unchanged and all(previous.has(shard.shard) for shard in unit.shards):
                units.append(unit)
    large = [unit for unit in units if sum(map(sizes.__getitem__, unit.parts)) >= _SMALL_BYTES]
    return units if len(units) - len(large) <= _MOST_SMALL else large


def _grouped(parts: list[Part], data: Data) -> list[list[Part]]:
    if data.holdout:
        return [parts] if parts else []
    groups: list[list[Part]] = []
    for part in parts:
        if not groups or sum(map(_size, groups[-1])) >= _SMALL_BYTES:
            groups.append([])
        groups[-1].append(part)
    return groups


def _ingest_unit(
    source: RecordSource, settings: str, folder: str | None, parts: list[Part]
) -> Unit:
    unit = Unit(settings=settings, parts={part.path: digests.of_values(part) for part in parts})
    waiting: dict[str, list[tuple[str, bytes]]] = {}
    sizes: dict[str, int] = {}
    unsurveyed: list[Record] = []
    varies: dict[str, bool] = {}

    def write(split: str) -> None:
        names, serialized = zip(*waiting.pop(split), strict=True)
        name = f"Split-{split}/{unit.name}-{len(unit.shards):05d}.tfrecord"
        unit.shards.append(
            Shard(shard=name, split=split, records=len(names), digest=digests.of_values(names))
        )
        sizes[split] = 0
        if folder:
            records.write(files.join(folder, name), serialized)

    for record, digest, serialized in _records(source, parts, unit, varies):
        waiting.setdefault(record.split, []).append((digest, serialized))
        sizes[record.split] = sizes.get(record.split, 0) + len(serialized)
        unsurveyed.append(record)
        is_full = sizes[record.split] > _SHARD_BYTES
        if is_full:
            write(record.split)
        if is_full or len(unsurveyed) == _SURVEYED_AT_ONCE:
            unit.survey.add(Survey.of(unsurveyed, varies))
            unsurveyed.clear()
    unit.survey.add(Survey.of(unsurveyed, varies))
    for split in list(waiting):
        write(split)
    if folder:
        files.write(files.join(folder, unit.file), unit.model_dump_json().encode())
    return unit


def _records(
    source: RecordSource, parts: list[Part], unit: Unit, varies: dict[str, bool]
) -> Iterator[tuple[Record, str, bytes]]:
    listing, data = source.listing, source.data
    shaper = Preprocessor(data.reading, source.code_folder)
    splitter = splits.RecordSplitter(data, {part.split for part in listing.parts})
    for part in parts:
        path = files.join(listing.root, part.path).rstrip("/")
        name = text.storable(part.path or posixpath.basename(listing.root))
        for number, read in enumerate(FORMATS[listing.format].read(path), 1):
            place = f"{name}, record {number}"
            if (shaped := shaper.shaped(read, place)) is None:
                unit.filtered += 1
                continue
            varies |= shaped.varies
            content = records.serialize(values.flattened(shaped.features))
            digest = digests.of_bytes(content)
            group = {**read.features, **shaped.features}.get(data.group or "")
            if data.group and (group is None or not group.flat.size):
                raise InputError(f"data.group: {place}, has no feature {data.group}.")
            split = splitter.assign(part.split, f"{group.flat.flat[0]}" if group else digest)
            # Protocol buffers merge when they are joined.
            extra = records.serialize({values.PLACE: [place], values.DIGEST: [digest]})
            yield Record(place, split, shaped.features), digest, content + extra
