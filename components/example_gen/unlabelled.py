"""Keeps the source's images that have no label, on which a small model is taught too."""

import io
from collections.abc import Iterator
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

_MOST = 4000  # The default backbone takes about a minute for them, on two cores.
_SHORT_SIDE = 512
_HELD_OUT = frozenset(("val", "test"))


def store(items: list[Item], reader: Reader, folder: str, workers: Workers) -> None:
    """Writes them into ExampleGen's artifact, but for those of a held-out split or group."""
    held_out = {item.group for item in items if item.split in _HELD_OUT and item.group}
    kept = [
        item
        for item in items
        if item.cause == UNLABELLED
        and item.group not in held_out
        and _HELD_OUT.isdisjoint((item.source_split, split_of_file(item.path)))
    ]
    kept.sort(key=lambda item: digests.of_values(ascii(item.path)))
    if chunks := in_chunks(kept[:_MOST]):
        write = partial(_write_shard, reader, files.join(folder, unlabelled.FOLDER))
        sizes = list(map(len, chunks))
        workers.map("Reading unlabelled images", write, list(enumerate(chunks)), sizes)


def _write_shard(reader: Reader, folder: str, task: tuple[int, list[Item]]) -> None:
    number, items = task

    def each() -> Iterator[bytes]:
        for item in items:
            try:
                yield _record(reader, item).serialize()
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
