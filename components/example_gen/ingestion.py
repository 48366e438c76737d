"""ExampleGen's work on images: from a listing to checked, split and stored examples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from components.core import digests
from components.core.artifacts.manifest import NO_CLASS, Doubt, Manifest, Overview
from components.core.artifacts.source_record import SourceRecord
from components.core.errors import CroplineError, UnusableFileError
from components.core.features.profiles import Record, Survey
from components.core.features.values import Value
from components.core.images.picture import servable
from components.core.recipe.data import SPLITS, Data
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers, in_chunks
from components.core.storage import files, records, text
from components.example_gen import (
    assignments,
    bit_depth,
    correcting,
    duplicates,
    reuse,
    sharding,
    splits,
)
from components.example_gen.assignments import Assignments
from components.example_gen.checking import Reader, check_all, measure_all
from components.example_gen.item import Item
from components.example_gen.sources import yolo
from components.example_gen.sources.listing import Listing


class ChangedFileError(CroplineError):
    """A file doesn't hold what it held when it was checked."""


@dataclass(frozen=True)
class ImageSource:
    listing: Listing
    data: Data

    def fingerprint(self) -> str:
        return self.listing.fingerprint()

    @property
    def doubts(self) -> list[Doubt]:
        return self.listing.doubts

    def ingest(
        self, folder: str | None, workspace: str, workers: Workers, previous: Previous | None = None
    ) -> Manifest:
        remembered = assignments.location(workspace, self.data.split_version)
        assigned, earlier = assignments.load(remembered), reuse.PreviousExamples(previous)
        workers = workers.for_update() if previous else workers
        overview = survey(self.listing, self.data, assigned, workers, earlier, folder)
        if folder is None:
            return Manifest.of(overview, self.listing.items)
        manifest = store(self.listing, self.data, overview, folder, workers.threaded(), earlier)
        assignments.save(remembered, assigned)
        return manifest


def _source(listing: Listing, data: Data) -> Reader:
    reading = listing.one_class_per_image, listing.record_keys, listing.format
    return Reader(listing.root, data, *reading, listing.numbered_classes, listing.workspace)


def survey(
    listing: Listing,
    data: Data,
    assigned: Assignments | None,
    workers: Workers,
    earlier: reuse.PreviousExamples | None = None,
    folder: str | None = None,
) -> Overview:
    """Checks, corrects and splits the listing's items. It writes only previews, into `folder`.

    With no `assigned` splits, all of them are test examples.
    """
    earlier, items = earlier or reuse.PreviousExamples(None), listing.items
    source = replace(_source(listing, data), bit_depth=earlier.bit_depth, examples=folder)
    _update(items, earlier.fill_in(items, source), partial(check_all, source), workers)
    deep = [place for place, i in enumerate(items) if i.peak is not None and i.status == "used"]
    bits = bit_depth.of([items[place] for place in deep], data)
    if bits != source.bit_depth:
        _update(items, deep, partial(measure_all, replace(source, bit_depth=bits)), workers)
    for place in deep:
        items[place].bit_depth = bits
    reviewed, unapplied = correcting.apply(listing.corrections, items, listing.root, data)
    duplicates.settle(items)
    used = [item for item in items if item.status == "used"]
    if assigned is None:
        for item in used:
            item.split = "test"
    elif used:
        splits.assign(used, data, assigned)
    used = _without_difficult_objects(used)
    classes = sorted({label for item in used for label in item.labels} - {NO_CLASS})
    return Overview(
        format=listing.format,
        classes=classes,
        cuts_boxes=listing.cuts_boxes,
        class_names={c: listing.class_names[c] for c in classes if c in listing.class_names},
        features=_survey_of_columns(used if data.targets else []).features,
        bit_depth=bits,
        voc_origin=data.voc_origin,
        labels_from=text.storable(listing.labels_from),
        splits_from=text.storable(listing.splits_from),
        reviewed=reviewed,
        slices=data.slice_names,
        doubts=listing.doubts
        + unapplied
        + yolo.doubts_of_names(listing, classes)
        + bit_depth.doubts(used, bits),
    )


def _update(
    items: list[Item], places: list[int], work: Callable[[list[Item]], list[Item]], workers: Workers
) -> None:
    """Replaces the items at these places with what the workers make of them."""
    chunks = in_chunks([items[place] for place in places])
    checked = workers.map("Checking images", work, chunks, list(map(len, chunks)))
    for place, item in zip(places, (i for chunk in checked for i in chunk), strict=True):
        items[place] = item


def _without_difficult_objects(items: list[Item]) -> list[Item]:
    """Takes difficult objects out of val and test, and returns the images that are still used."""
    for item in items:
        if item.split == "train" or item.held_out_boxes is None:
            continue
        dropped = len(item.boxes) - len(item.held_out_boxes)
        item.boxes = item.held_out_boxes
        item.repairs += ("difficult objects left out of val and test",) * dropped
        if dropped and not item.labels:
            item.set_aside("left_out", "is held out, and has only difficult objects").split = None
    return [item for item in items if item.status == "used"]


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
        raise ChangedFileError(
            f"{source.full(item.path)} changed or vanished during the run. "
            "Run the same command again."
        )
    image = data if item.servable else servable(data, None, item.bit_depth)
    record = SourceRecord(image, item.path, item.digest, item.label, item.boxes, item.targets or {})
    return record.serialize()
