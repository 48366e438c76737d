"""The images without a label that ExampleGen keeps for a small model's teacher."""

from collections.abc import Iterator

from components.core.artifacts.source_record import SourceRecord
from components.core.storage import files, records

FOLDER = (
    "unlabelled"  # In ExampleGen's artifact: shards of source records. Large images are shrunk.
)


def read(examples: str) -> Iterator[SourceRecord]:
    for name in files.names(folder := files.join(examples, FOLDER)):
        yield from map(SourceRecord.parse, records.read(files.join(folder, name)))
