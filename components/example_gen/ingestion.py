"""ExampleGen's work on images: from a listing to checked, split and stored examples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from components.core import digests
from components.core.artifacts.manifest import NO_CLASS, Manifest, Overview
from components.core.artifacts.source_record import SourceRecord
from components.core.errors import CroplineError, UnusableFileError
from components.core.features.profiles import Record, Survey
from components.core.features.values import Value
from components.core.images.picture import servable
from components.core.recipe.data import SPLITS, Data
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers, in_chunks
from components.core.storage import files, records, text
from components.example_gen import assignments, duplicates, reuse, sharding, splits
from components.example_gen.assignments import Assignments
from components.example_gen.checking import Reader, check_all
from components.example_gen.item import Item
from components.example_gen.sources.listing import Listing


@dataclass(frozen=True)
class ImageSource:
    listing: Listing
    data: Data

    def fingerprint(self) -> str:
        return self.listing.fingerprint()

    def ingest(
        self, folder: str | None, workspace: str, workers: Workers, previous: Previous | None = None
    ) -> Manifest:
        remembered = assignments.location(workspace, self.data.split_version)
        assigned, earlier = assignments.load(remembered), reuse.PreviousExamples(previous)
        overview = survey(self.listing, self.data, assigned, workers, earlier)
        if folder is None:
            return Manifest.of(overview, self.listing.items)
        manifest = store(self.listing, self.data, overview, folder, workers.threaded(), earlier)
        assignments.save(remembered, assigned)
        return manifest


def _source(listing: Listing, data: Data) -> Reader:
    return Reader(listing.root, data, listing.one_class_per_image, listing.record_keys)


def survey(
    listing: Listing,
    data: Data,
    assigned: Assignments,
    workers: Workers,
    earlier: reuse.PreviousExamples | None = None,
) -> Overview:
    """Checks and splits the listing's items. Nothing is written."""
    source, items = _source(listing, data), listing.items
    unchecked = (earlier or reuse.PreviousExamples(None)).fill_in(items, source)
    chunks = in_chunks([items[place] for place in unchecked])
    work = partial(check_all, source)
    checked = workers.map("Checking images", work, chunks, list(map(len, chunks)))
    for place, item in zip(unchecked, (i for chunk in checked for i in chunk), strict=True):
        items[place] = item
    duplicates.settle(items)
    used = [item for item in items if item.status == "used"]
    if used:
        splits.assign(used, data, assigned)
    classes = sorted({label for item in used for label in item.labels} - {NO_CLASS})
    return Overview(
        format=listing.format,
        classes=classes,
        cuts_boxes=listing.cuts_boxes,
        class_names={c: listing.class_names[c] for c in classes if c in listing.class_names},
        features=_survey_of_columns(used if data.targets else []).features,
    )


def _survey_of_columns(items: list[Item]) -> Survey:
    columns = Survey()
    for chunk in in_chunks(items):
        rows = [
            Record(
                text.storable(item.path),
                str(item.split),
                {name: Value.of(values) for name, values in (item.targets or {}).items() if values},
            )
            for item in chunk
        ]
        columns.add(Survey.of(rows))
    return columns


def store(
    listing: Listing,
    data: Data,
    overview: Overview,
    folder: str,
    workers: Workers,
    earlier: reuse.PreviousExamples | None = None,
) -> Manifest:
    """Writes the surveyed items' records and manifest."""
    earlier = earlier or reuse.PreviousExamples(None)
    tasks = []
    for split in SPLITS:
        members = [item for item in listing.items if item.split == split]
        for name, shard in sharding.plan(split, members, earlier.places):
            for position, item in enumerate(shard):
                item.shard, item.position = name, position
            if not earlier.link(name, folder):
                tasks.append([(item, earlier.place_of(item)) for item in shard])
    write = partial(_write_shard, _source(listing, data), folder)
    workers.map("Writing examples", write, tasks, list(map(len, tasks)))
    manifest = Manifest.of(overview, listing.items)
    manifest.save(folder)
    return manifest


def _write_shard(
    source: Reader, folder: str, members: list[tuple[Item, records.Place | None]]
) -> None:
    def each() -> Iterator[bytes]:
        copies = records.RecordCopier()
        for item, place in members:
            yield from copies.at(place) or [_record(source, item)]

    records.write(files.join(folder, str(members[0][0].shard)), each())


def _record(source: Reader, item: Item) -> bytes:
    try:
        data, _ = source.read(item)
    except UnusableFileError:
        data = b""
    if digests.of_bytes(data) != item.digest:
        raise CroplineError(
            f"{files.join(source.root, item.path)} changed or vanished during the run. "
            "Run the same command again."
        )
    image = data if item.servable else servable(data, max_pixels=None)
    record = SourceRecord(image, item.path, item.digest, item.label, item.boxes, item.targets or {})
    return record.serialize()
