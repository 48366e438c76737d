"""ExampleGen's work on feature records: one pass that shapes, splits, surveys and stores them.

A record is assigned to a split by a hash of its inputs or its group, and the workspace remembers
that. So a new label doesn't move it. With `data.holdout`, nothing is remembered.
"""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pydantic import BaseModel

from components.core import digests
from components.core.artifacts.manifest import RECORD_SCHEMA, Doubt, Manifest, Overview
from components.core.errors import InputError, some
from components.core.features import values
from components.core.features.profiles import Record, Survey, name_of
from components.core.recipe.data import Data, FeatureSpec, Reading
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers
from components.core.storage import files, records, text
from components.example_gen import assignments, splits
from components.example_gen.assignments import Assignments
from components.example_gen.feature_records import table
from components.example_gen.feature_records.listing import FORMATS, RecordListing
from components.example_gen.feature_records.part import Columns, Part
from components.example_gen.feature_records.preprocessing import Preprocessor

_SHARD_BYTES = 16 << 20
_SURVEYED_AT_ONCE = 512
# Smaller files are read together, once there are more than a few of them.
_SMALL_BYTES = 4 << 20
_MOST_SMALL = 16
_BATCHES_FOLDER = "units"


class Shard(BaseModel):
    shard: str
    split: str
    records: int
    digest: str


class Batch(BaseModel):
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
        return f"{_BATCHES_FOLDER}/{self.name}.json"


@dataclass(frozen=True)
class RecordSource:
    listing: RecordListing
    data: Data
    code: str  # The digest of the hooks.
    code_folder: str

    def fingerprint(self) -> str:
        return digests.of_values(self.listing.format, self.listing.parts, self.code)

    @property
    def doubts(self) -> list[Doubt]:
        """Its doubts come of reading its files, so a listing has none."""
        return []

    def ingest(
        self,
        folder: str | None,
        workspace: str,
        workers: Workers,
        previous: SealedArtifact | None = None,
    ) -> Manifest:
        """Stores the records in `folder`. With None, it only computes the manifest."""
        parts = self.listing.parts
        is_table = self.listing.format == "table"
        tables = table.survey(self.listing.root, parts if is_table else [], self.data)
        given = tables.splits or {part.split for part in parts}
        splits.check_holdout(self.data, given)
        keys = self.data.model_dump(mode="json", exclude={"path", "source_splits"})
        columns = Columns(tables.kinds, self.data.model_copy(update={"features": tables.features}))
        written = {name: spec.model_dump(mode="json") for name, spec in tables.features.items()}
        settings = digests.of_values(
            keys, self.code, sorted(map(str, given)), tables.kinds, written
        )
        splits_file = assignments.location(workspace, self.data.split_version)
        batches = []
        # A holdout's first records are counted over all the files, which are then one batch.
        # Records whose splits aren't remembered yet are read once more, so that they are.
        if previous and folder and not self.data.holdout and files.info(splits_file):
            batches = _reusable(previous, settings, parts)
            for batch in batches:
                previous.link([batch.file, *(shard.shard for shard in batch.shards)], folder)
        known = {path for batch in batches for path in batch.parts}
        groups = _grouped([part for part in parts if part.path not in known], self.data)
        job = _Job(self, settings, columns, given, splits_file, folder)
        assigned, work = assignments.load(splits_file), partial(_ingest_batch, job)
        for batch, new in workers.results(
            "Reading record files", work, groups, [*map(len, groups)]
        ):
            batches.append(batch)
            assigned.add(new)
        assignments.shared.cache_clear()
        manifest = self._manifest(sorted(batches, key=lambda batch: min(batch.parts)))
        names = [
            text.storable(part.path or posixpath.basename(self.listing.root)) for part in parts
        ]
        manifest.overview.labels_from, manifest.overview.doubts = some(names), tables.doubts
        manifest.overview.reading = _for_the_model(self.data, tables.features)
        if any(given):
            manifest.overview.splits_from = tables.splits_from or "the names of files and folders"
        if folder:
            manifest.save(folder)
            assignments.save(splits_file, assigned)
        return manifest

    def _manifest(self, batches: list[Batch]) -> Manifest:
        survey = Survey()
        for batch in batches:
            survey.add(batch.survey)
        rows = [
            {**shard.model_dump(), "sources": list(map(text.storable, batch.parts))}
            for batch in batches
            for shard in batch.shards
        ]
        present = {row["split"] for row in rows}
        if self.data.holdout and "train" not in present:
            raise InputError(f"data.holdout ({self.data.holdout:,}) leaves no record to train on.")
        splits.check_merge(self.data, present)
        overview = Overview(
            kind="records",
            format=self.listing.format,
            features=survey.features,
            slices=self.data.slice_names,
            filtered=sum(batch.filtered for batch in batches),
        )
        return Manifest(overview, pa.Table.from_pylist(rows, RECORD_SCHEMA))


def _for_the_model(data: Data, settled: dict[str, FeatureSpec]) -> Reading:
    """Returns the recipe's reading, with what was settled of each column that the model needs."""
    named = {*data.features, *(target.label for target in data.targets)}
    features = {
        n: spec for n, spec in settled.items() if data.map or n in named or data.is_input(n)
    }
    return data.reading.model_copy(update={"features": features})


@dataclass(frozen=True)
class _Job:
    """All that a worker needs to read a batch."""

    source: RecordSource
    settings: str
    columns: Columns
    given: set[str | None]  # The splits that the source has.
    splits_file: str  # The file of the splits that were assigned before.
    folder: str | None


def _size(part: Part) -> int:
    return sum(info.size for info in part.files.values())


def _reusable(previous: SealedArtifact, settings: str, parts: list[Part]) -> list[Batch]:
    now = {part.path: digests.of_values(part) for part in parts}
    sizes = {part.path: _size(part) for part in parts}
    batches = []
    for name in previous.sizes:
        if name.startswith(f"{_BATCHES_FOLDER}/") and previous.has(name):
            batch = Batch.model_validate_json(files.read(previous.path(name)))
            unchanged = batch.settings == settings and batch.parts.items() <= now.items()
            if unchanged and all(previous.has(shard.shard) for shard in batch.shards):
                batches.append(batch)
    large = [batch for batch in batches if sum(map(sizes.__getitem__, batch.parts)) >= _SMALL_BYTES]
    return batches if len(batches) - len(large) <= _MOST_SMALL else large


def _grouped(parts: list[Part], data: Data) -> list[list[Part]]:
    if data.holdout:
        return [parts] if parts else []
    groups: list[list[Part]] = []
    for part in parts:
        if not groups or sum(map(_size, groups[-1])) >= _SMALL_BYTES:
            groups.append([])
        groups[-1].append(part)
    return groups


def _ingest_batch(job: _Job, parts: list[Part]) -> tuple[Batch, Assignments]:
    """Stores a batch's records, and returns it with the splits that were newly assigned."""
    folder, earlier = job.folder, assignments.shared(job.splits_file, files.info(job.splits_file))
    splitter = splits.RecordSplitter(job.source.data, job.given, earlier)
    batch = Batch(
        settings=job.settings, parts={part.path: digests.of_values(part) for part in parts}
    )
    waiting: dict[str, list[tuple[str, bytes]]] = {}
    sizes: dict[str, int] = {}
    unsurveyed: list[Record] = []
    varies: dict[str, bool] = {}

    def write(split: str) -> None:
        names, serialized = zip(*waiting.pop(split), strict=True)
        name = f"Split-{split}/{batch.name}-{len(batch.shards):05d}.tfrecord"
        batch.shards.append(
            Shard(shard=name, split=split, records=len(names), digest=digests.of_values(names))
        )
        sizes[split] = 0
        if folder:
            records.write(files.join(folder, name), serialized)

    for record, digest, serialized in _records(job, splitter, parts, batch, varies):
        waiting.setdefault(record.split, []).append((digest, serialized))
        sizes[record.split] = sizes.get(record.split, 0) + len(serialized)
        unsurveyed.append(record)
        is_full = sizes[record.split] > _SHARD_BYTES
        if is_full:
            write(record.split)
        if is_full or len(unsurveyed) == _SURVEYED_AT_ONCE:
            batch.survey.add(Survey.of(unsurveyed, varies))
            unsurveyed.clear()
    batch.survey.add(Survey.of(unsurveyed, varies))
    for split in list(waiting):
        write(split)
    if folder:
        files.write(files.join(folder, batch.file), batch.model_dump_json().encode())
    return batch, splitter.assigned


def _records(
    job: _Job,
    splitter: splits.RecordSplitter,
    parts: list[Part],
    batch: Batch,
    varies: dict[str, bool],
) -> Iterator[tuple[Record, str, bytes]]:
    listing, data = job.source.listing, job.source.data
    preprocessor = Preprocessor(data.reading, job.source.code_folder)
    labels = {target.label for target in data.targets}
    for part in parts:
        path = files.join(listing.root, part.path).rstrip("/")
        name = text.storable(part.path or posixpath.basename(listing.root))
        for number, read in enumerate(FORMATS[listing.format].read(path, job.columns), 1):
            place = f"{name}, record {number}"
            if (shaped := preprocessor.apply(read, place)) is None:
                batch.filtered += 1
                continue
            varies |= shaped.varies
            lists = values.flattened(shaped.features)
            content = records.serialize(lists)
            digest = digests.of_bytes(content)
            group = {**read.features, **shaped.features}.get(data.group or "")
            if data.group and (group is None or not group.flat.size):
                raise InputError(f"data.group: {place}, has no feature {data.group}.")
            inputs = records.serialize({n: v for n, v in lists.items() if n not in labels})
            identity = splits.RecordIdentity(
                digest, digests.of_bytes(inputs), f"{group.flat.flat[0]}" if group else None
            )
            split = splitter.assign(read.split or part.split, identity)
            # Protocol buffers merge when they are joined.
            extra: dict[str, records.Values] = {values.PLACE: [place], values.DIGEST: [digest]}
            extra |= {values.GROUP: [identity.group]} if identity.group else {}
            if columns := _other_columns({**read.features, **shaped.features}, data, place):
                extra[values.COLUMNS] = [json.dumps(columns)]
            yield Record(place, split, shaped.features), digest, content + records.serialize(extra)


def _other_columns(features: dict[str, values.Value], data: Data, place: str) -> dict[str, str]:
    """Returns a record's slices, and its excluded features that are single values, as text."""
    if not (data.slices or (data.keep_columns and data.exclude)):
        return {}
    single = {name: value.flat.flat[0] for name, value in features.items() if value.flat.size == 1}
    for name in (name for name in data.slices if name not in single):
        raise InputError(f"data.slices: {place}, has no feature {name} with a single value.")
    names = [*data.slices, *data.exclude * data.keep_columns]
    shown = {n: single[n] for n in names if n in single}
    return {n: (name_of(v) if isinstance(v, bytes) else str(v))[:1000] for n, v in shown.items()}
