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
from components.core.images.rendering import RENDERED, Rendering
from components.core.recipe.data import SPLITS, BoxReading, Data
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers, in_chunks
from components.core.storage import files, records, text
from components.example_gen import (
    assignments,
    correcting,
    duplicates,
    pixels,
    sharding,
    splits,
    unlabelled,
)
from components.example_gen.assignments import Assignments
from components.example_gen.checking import Reader, check_all, measure_all
from components.example_gen.item import Item
from components.example_gen.layouts import yolo
from components.example_gen.listing import Listing
from components.example_gen.reuse import NO_EXAMPLES, PreviousExamples


class ChangedFileError(CroplineError):
    """A file doesn't hold what it held when it was checked."""


@dataclass(frozen=True)
class ImageSource:
    listing: Listing
    data: Data

    def fingerprint(self) -> str:
        """Returns a digest of the listing, without reading any file."""
        return self.listing.fingerprint()

    @property
    def doubts(self) -> list[Doubt]:
        return self.listing.doubts

    def ingest(
        self,
        folder: str | None,
        workspace: str,
        workers: Workers,
        previous: SealedArtifact | None = None,
    ) -> Manifest:
        """Stores the examples in `folder`. With None, it only computes the manifest."""
        splits_file = assignments.location(workspace, self.data.split_version)
        assigned, earlier = assignments.load(splits_file), PreviousExamples(previous)
        workers = workers.for_update() if previous else workers
        overview = survey(self.listing, self.data, assigned, workers, earlier, folder)
        if folder is None:
            return Manifest.of(overview, self.listing.items)
        manifest = store(self.listing, self.data, overview, folder, workers.for_copying(), earlier)
        assignments.save(splits_file, assigned)
        return manifest


def survey(
    listing: Listing,
    data: Data,
    assigned: Assignments | None,
    workers: Workers,
    earlier: PreviousExamples = NO_EXAMPLES,
    folder: str | None = None,
    rendering: Rendering | None = None,
) -> Overview:
    """Checks, corrects and splits the listing's items. It writes only previews, into `folder`.

    With no `assigned` splits, all of them are test examples. A `rendering` is a model's, and
    stands whatever these images hold.
    """
    items = listing.items
    guess = rendering or pixels.first_guess(data, earlier.rendering)
    reader = replace(
        Reader.of(listing, data), bit_depth=earlier.bit_depth, rendering=guess, examples=folder
    )
    _update(items, earlier.fill_in(items, reader), partial(check_all, reader), workers)
    reader = _settle_pixels(items, reader, rendering, workers)
    reviewed, unapplied = correcting.apply(listing.corrections, items, listing.root, data)
    duplicates.set_aside(items)
    used = [item for item in items if item.status == "used"]
    if assigned is None:
        for item in used:
            item.split = "test"
    elif used:
        splits.assign(used, data, assigned)
    used = _without_difficult_objects(used)
    for item in used:
        item.key = item.record_digest
    classes = sorted({label for item in used for label in item.labels} - {NO_CLASS})
    return Overview(
        format=listing.format,
        classes=classes,
        cuts_boxes=listing.cuts_boxes,
        class_names={c: listing.class_names[c] for c in classes if c in listing.class_names},
        features=_survey_of_columns(used if data.targets else []).features,
        bit_depth=reader.bit_depth,
        rendering=reader.rendering,
        is_rendered=any(item.rendered for item in used),
        voc_origin=0 if listing.format == "ilsvrc" else data.voc_origin,
        box_reading=BoxReading(
            form=listing.box_form if data.bbox == "auto" else data.bbox,
            frame=data.box_frame,
            columns=data.columns.box or (),
        ),
        rename=data.rename,
        labels_from=text.storable(listing.labels_from),
        splits_from=text.storable(listing.splits_from),
        reviewed=reviewed,
        slices=data.slice_names,
        doubts=listing.doubts
        + unapplied
        + yolo.doubts_of_names(listing, classes)
        + pixels.doubts(used, data, reader.bit_depth, reader.rendering),
    )


def _settle_pixels(
    items: list[Item], guessed: Reader, rendering: Rendering | None, workers: Workers
) -> Reader:
    """Chooses the bit depth and the rendering, and measures again the images that they change."""
    used = {place: item for place, item in enumerate(items) if item.status == "used"}
    rendering = rendering or pixels.choose_rendering(list(used.values()), guessed.data)
    bits = None if rendering.deep_range else pixels.choose_depth(list(used.values()), guessed.data)
    reader = replace(guessed, bit_depth=bits, rendering=rendering)
    changed = [
        place
        for place, item in used.items()
        if (item.peak is not None and bits != guessed.bit_depth)
        or pixels.is_changed(item, guessed.rendering, rendering)
    ]
    if changed:
        _update(items, changed, partial(measure_all, reader), workers)
    digest = digests.of_values(rendering.model_dump(mode="json"))
    for item in map(items.__getitem__, used):
        item.bit_depth = None if item.peak is None else bits
        item.rendered = "" if RENDERED.isdisjoint(item.repairs) else digest
    return reader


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
    earlier: PreviousExamples = NO_EXAMPLES,
) -> Manifest:
    """Writes the surveyed items' records and manifest."""
    tasks = []
    for split in SPLITS:
        members = [item for item in listing.items if item.split == split]
        for name, shard in sharding.plan(split, members, earlier.places):
            for position, item in enumerate(shard):
                item.shard, item.position = name, position
            if not earlier.link(name, folder):
                tasks.append([(item, earlier.place_of(item)) for item in shard])
    reader = replace(
        Reader.of(listing, data), bit_depth=overview.bit_depth, rendering=overview.rendering
    )
    write = partial(_write_shard, reader, folder)
    workers.map("Writing examples", write, tasks, list(map(len, tasks)))
    if data.keeps_unlabelled:
        unlabelled.store(listing, reader, folder, workers)
    manifest = Manifest.of(overview, listing.items)
    manifest.save(folder)
    return manifest


def _write_shard(
    reader: Reader, folder: str, members: list[tuple[Item, records.Place | None]]
) -> None:
    def each() -> Iterator[bytes]:
        copies = records.RecordCopier()
        for item, place in members:
            yield from copies.at(place) or [_record(reader, item)]

    records.write(files.join(folder, str(members[0][0].shard)), each())


def _record(reader: Reader, item: Item) -> bytes:
    try:
        data, _ = reader.read(item)
    except UnusableFileError:
        data = b""
    if digests.of_bytes(data) != item.digest:
        raise ChangedFileError(
            f"{reader.full(item.path)} changed or vanished during the run. "
            "Run the same command again."
        )
    image = data if item.servable else reader.picture(data).as_servable()
    record = SourceRecord(image, item.path, item.digest, item.label, item.boxes, item.targets or {})
    return record.serialize()
