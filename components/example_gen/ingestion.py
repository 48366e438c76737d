"""ExampleGen's work: from a listing to checked, split and stored examples."""

from collections.abc import Iterator
from functools import partial

from components import digests, files, records
from components.errors import CroplineError, UnusableFileError
from components.example_gen import duplicates, splits
from components.example_gen.assignments import Assignments
from components.example_gen.checking import Source, check_all
from components.example_gen.item import Item
from components.example_gen.manifest import Manifest, Overview
from components.example_gen.source_record import SourceRecord
from components.example_gen.sources.listing import Listing
from components.images.picture import servable
from components.recipe.data import SPLITS, Data
from components.stage.workers import Workers, in_chunks

_SHARD_BYTES = 128 << 20


def _source(listing: Listing, data: Data) -> Source:
    return Source(listing.root, data, listing.one_class_per_image, listing.record_keys)


def survey(listing: Listing, data: Data, earlier: Assignments, workers: Workers) -> Overview:
    """Checks and splits the listing's items. Nothing is written."""
    chunks = in_chunks(listing.items)
    checked = workers.map(
        "Checking images",
        partial(check_all, _source(listing, data)),
        chunks,
        list(map(len, chunks)),
    )
    listing.items = [item for chunk in checked for item in chunk]
    duplicates.settle(listing.items)
    used = [item for item in listing.items if item.status == "used"]
    if used:
        splits.assign(used, data, earlier)
    classes = sorted({label for item in used for label in item.labels})
    names = {label: listing.class_names[label] for label in classes if label in listing.class_names}
    return Overview(listing.format, classes, listing.cuts_boxes, names)


def store(
    listing: Listing, data: Data, overview: Overview, folder: str, workers: Workers
) -> Manifest:
    """Writes the surveyed items' records and manifest."""
    shards = []
    for split in SPLITS:
        # In the order of their digests, which mixes the classes.
        members = sorted(
            (i for i in listing.items if i.split == split), key=lambda i: i.digest or ""
        )
        for shard in _shards(members):
            name = digests.of_values([(item.path, item.digest) for item in shard])[:16]
            for item in shard:
                item.shard = f"Split-{split}/{name}.tfrecord"
            shards.append(shard)
    write = partial(_write_shard, _source(listing, data), folder)
    workers.map("Writing examples", write, shards, list(map(len, shards)))
    manifest = Manifest.of(overview, listing.items)
    manifest.save(folder)
    return manifest


def _shards(items: list[Item]) -> Iterator[list[Item]]:
    for chunk in in_chunks(items):
        shard: list[Item] = []
        size = 0
        for item in chunk:
            if shard and size + item.size > _SHARD_BYTES:
                yield shard
                shard, size = [], 0
            shard.append(item)
            size += item.size
        yield shard


def _write_shard(source: Source, folder: str, items: list[Item]) -> None:
    records.write(
        files.join(folder, str(items[0].shard)), (_record(source, item) for item in items)
    )


def _record(source: Source, item: Item) -> bytes:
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
    return SourceRecord(image, item.path, item.digest, item.label, item.boxes).serialize()
