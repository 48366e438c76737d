"""The split that a workspace has assigned to each image or record so far. This is never pruned."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from components.core.errors import CroplineError
from components.core.progress import log
from components.core.storage import files, parquet, text
from components.example_gen.item import Item

_SCHEMA = pa.schema([("by", pa.string()), ("key", pa.string()), ("split", pa.string())])


@dataclass
class Assignments:
    digest: dict[str, str] = field(default_factory=dict)
    # A record has no path. The digest of its inputs stands in, which a new label leaves the same.
    path: dict[str, str] = field(default_factory=dict)
    group: dict[str, str] = field(default_factory=dict)

    def add(self, new: "Assignments") -> None:
        for by, splits in vars(new).items():
            getattr(self, by).update(splits)

    def of(self, item: Item) -> str | None:
        return self.digest.get(item.digest or "") or self.path.get(text.storable(item.path))

    def record(self, items: Iterable[Item], split: str) -> None:
        for item in items:
            self.digest[item.digest or ""] = self.path[text.storable(item.path)] = split
            if item.group is not None:
                self.group[item.group] = split


def location(workspace: str, version: int) -> str:
    return files.join(workspace, "splits", f"{version}.parquet")


def warn_if_gone(workspace: str, version: int) -> None:
    """Warns if the splits of this version are missing. Call it only where they once were."""
    if not files.info(path := files.absolute(location(workspace, version))):
        log.warning(
            "%s is gone, so the examples' earlier splits are unknown. When the data changes they "
            "are assigned afresh, and an example that earlier models were trained on may then be "
            "held out. Restore the file from a backup if you can.",
            path,
        )


def load(path: str) -> Assignments:
    splits = Assignments()
    if not files.info(path):
        return splits
    try:
        table = parquet.read(path).cast(_SCHEMA)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CroplineError(
            f"{path} is damaged, so the examples' earlier splits are unknown. Restore it, or "
            "assign them afresh with a new data.split_version."
        ) from error
    for batch in table.to_batches(1 << 16):
        for by, key, split in zip(*map(parquet.values, batch.columns), strict=True):
            getattr(splits, by)[key] = split
    return splits


@lru_cache(maxsize=1)
def shared(path: str, _version: files.FileInfo | None) -> Assignments:
    """Loads a version of the file once for all the tasks of a process, which only read it."""
    return load(path)


def save(path: str, assignments: Assignments) -> None:
    with files.writing(path) as file, pq.ParquetWriter(file, _SCHEMA) as writer:
        for by, splits in vars(assignments).items():
            columns = [[by] * len(splits), list(splits), list(splits.values())]
            writer.write_table(pa.table(columns, schema=_SCHEMA))
