"""Keeps the source's images that have no label, on which a small model is taught too."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from PIL import Image

from components.core import digests
from components.core.artifacts import unlabelled
from components.core.artifacts.manifest import UNLABELLED
from components.core.artifacts.source_record import SourceRecord
from components.core.errors import UnusableFileError
from components.core.images.geometry import capped
from components.core.progress import log
from components.core.stage.workers import Workers, in_chunks
from components.core.storage import files, records
from components.example_gen.checking import Reader
from components.example_gen.folder.split_names import split_of_file
from components.example_gen.item import Item
from components.example_gen.listing import Listing

_MOST = 4000  # The default backbone takes about a minute for them, on two cores.
_SHORT_SIDE = 512
_HELD_OUT = frozenset(("val", "test"))


def store(listing: Listing, reader: Reader, folder: str, workers: Workers) -> None:
    """Writes them into ExampleGen's artifact, but for those of a held-out split or group."""
    bare = [item for item in listing.items if item.cause == UNLABELLED]
    held_out = _held_out_groups(listing.used, bare, reader)
    refused = [row for row in listing.corrections if row.decision == "leave_out" and not row.box]
    refused_paths = {row.path for row in refused if not row.digest}
    kept = [
        item
        for item in bare
        if item.group not in held_out
        and item.path not in refused_paths
        and _HELD_OUT.isdisjoint((item.source_split, split_of_file(item.path)))
    ]
    kept.sort(key=lambda item: digests.of_values(ascii(item.path)))
    if chunks := in_chunks(kept[:_MOST]):
        target = files.join(folder, unlabelled.FOLDER)
        write = partial(_write_shard, reader, target, {row.digest for row in refused})
        sizes = list(map(len, chunks))
        workers.map("Reading unlabelled images", write, list(enumerate(chunks)), sizes)


def _held_out_groups(used: list[Item], bare: list[Item], reader: Reader) -> set[str]:
    """A photo that was labelled in `review` has no group, but its unlabelled original may."""
    held_out = [item for item in used if item.split in _HELD_OUT]
    groups = {item.group for item in held_out if item.group}
    sizes, contents = {item.size for item in held_out}, {item.digest for item in held_out}
    for item in bare:
        with suppress(UnusableFileError):
            is_likely = item.size in sizes
            if item.group and is_likely and digests.of_bytes(reader.read(item)[0]) in contents:
                groups.add(item.group)
    return groups


def _write_shard(
    reader: Reader, folder: str, refused: set[str], task: tuple[int, list[Item]]
) -> None:
    """`refused` has the digests of the images that a person has left out."""
    number, items = task

    def each() -> Iterator[bytes]:
        for item in items:
            try:
                if (record := _record(reader, item)).digest not in refused:
                    yield record.serialize()
            except UnusableFileError as error:
                log.warning("The unlabelled image %s is passed over: it %s.", item.path, error)

    records.write(files.join(folder, f"{number:05}.tfrecord"), each())


def _record(reader: Reader, item: Item) -> SourceRecord:
    data, _ = reader.read(item)
    picture = reader.picture(data)
    size, image = capped(*picture.size, _SHORT_SIDE), data
    decoded, _ = picture.decode(size[0] / picture.size[0])
    if size != picture.size or not picture.is_servable:
        shrunk = decoded.resize(size, Image.Resampling.BILINEAR)
        shrunk.save(jpeg := io.BytesIO(), "JPEG", quality=95, subsampling="4:4:4")
        image = jpeg.getvalue()
    return SourceRecord(image, item.path, digests.of_bytes(data), None, ())
