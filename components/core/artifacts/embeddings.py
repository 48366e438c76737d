"""The Embedder's artifact: shards of embeddings, and an index with a row for each example.

A shard is a TFRecord file. Its first record lists its examples' keys as JSON, and each further
record is one embedding, as little-endian float32 unless that JSON gives another `dtype`.
For a model that passes or fails parts, each shard has a second beside it, with the same examples'
patches in float16: one depth after the other, and in each one patch after the other.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from components.core import digests
from components.core.artifacts.statistics import ChannelStatistics
from components.core.images.geometry import Box
from components.core.storage import files, parquet, records
from components.core.storage.json_file import JsonFile

if TYPE_CHECKING:  # An unchanged run imports this module, and has no use for pandas.
    import pandas as pd

STORE = "embeddings"  # In a workspace: a folder of shards for each backbone.
# A row for each example, in the order of Transform's shards. `key`, `split`, `group`, `path`,
# `digest` and `box` describe it. It is record `number` of Transform's shard `source`, and its
# embedding is `row` of `shard`. `is_new` says that the run which made the artifact computed it.
INDEX = "index.parquet"

# `served` is float32 from the original image, as the served model computes it, and `served_int8` is
# the same for a model that is served in int8. The others are from Transform's smaller copy.
Precision = Literal["served", "served_int8", "float32", "int8"]
Vectors = NDArray[np.float32]
PATCHES = "patches-"  # Before a shard's name, it names the shard of its patches.
Shape = tuple[int, int]  # Of one example's patches at one depth: their number, and their channels.
Pool = Literal["token", "mean", "max", "min", "deviation"]


class FeatureGroup(BaseModel):
    """A run of an embedding's numbers: one depth of the backbone, pooled in one way."""

    depth: int = 0  # Counted back from the last.
    pool: Pool = "mean"
    width: int
    # The backbone's own embedding comes first. It alone says which images are alike.
    is_own: bool = True


def own_width(groups: Sequence[FeatureGroup]) -> int:
    return sum(group.width for group in groups if group.is_own)


class Embeddings(JsonFile):
    FILE = "embeddings.json"

    backbone: str  # The digest of all that an embedding depends on, but for image and precision.
    width: int
    groups: list[FeatureGroup] = []  # Empty in an earlier release's, which only `prune` reads.
    patches: list[Shape] = []  # By depth. Empty if none are stored.
    # Those that the backbone normalises by. They stay as they were at its first use.
    statistics: ChannelStatistics | None = None
    run: str = ""  # The run that made the artifact.

    @property
    def own_width(self) -> int:
        return own_width(self.groups)


def unit_length(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def example_key(digest: str, box: Box | None) -> str:
    """Identifies an example by its content: its file's digest, and its box as records hold it."""
    corners = np.array(box.corners if box else (), "<f4")
    return digests.of_bytes(digest.encode() + corners.tobytes())


def write_shard(
    folder: str,
    precision: Precision,
    keys: Sequence[str],
    vectors: Vectors,
    patches: Vectors | None = None,
) -> None:
    name = f"{precision}-{digests.of_values(keys)[:16]}.tfrecord"
    if patches is not None:  # First, so that a kill leaves no embeddings without them.
        _write(files.join(folder, PATCHES + name), keys, patches, "<f2")
    # int8's own errors are far larger than float16's, unless the values are out of its range.
    is_halved = precision == "int8" and 1e-2 < np.abs(vectors).max() < 6e4
    _write(files.join(folder, name), keys, vectors, "<f2" if is_halved else "<f4")


def _write(path: str, keys: Sequence[str], vectors: Vectors, dtype: str) -> None:
    header = json.dumps({"keys": keys, "width": vectors.shape[1], "dtype": dtype}).encode()
    rows = (vector.astype(dtype).tobytes() for vector in vectors)
    records.write(path, [header, *rows])


def read_header(path: str) -> dict[str, Any] | None:
    """Returns a shard's `keys` and `width`, or None if it is damaged or cut short."""
    try:
        with closing(records.read(path)) as stream:
            first = next(stream)
    except (records.DamagedRecordError, StopIteration):
        return None
    header: dict[str, Any] = json.loads(first)
    size = len(first) + records.FRAME_BYTES
    size += len(header["keys"]) * (_dtype(header).itemsize * header["width"] + records.FRAME_BYTES)
    return header if (info := files.info(path)) and info.size == size else None


def _dtype(header: dict[str, Any]) -> np.dtype[Any]:
    return np.dtype(str(header.get("dtype", "<f4")))


def read_index(folder: str) -> "pd.DataFrame":
    return parquet.read(files.join(folder, INDEX)).to_pandas()


def read_vectors(folder: str, rows: "pd.DataFrame", width: int | None = None) -> Vectors:
    """Returns the embeddings of some rows of the index, or their first `width` numbers.

    It reads one shard at a time.
    """
    into: Vectors | None = None
    for shard, members in rows.reset_index(drop=True).groupby("shard"):
        header, *stored = records.read(files.join(folder, shard))
        wanted = b"".join(stored[row] for row in members.row)
        vectors = np.frombuffer(wanted, _dtype(json.loads(header))).reshape(len(members), -1)
        vectors = vectors[:, :width]
        into = np.empty((len(rows), vectors.shape[1]), np.float32) if into is None else into
        into[members.index] = vectors
    if into is None:
        raise ValueError("No rows were given.")
    return into


def read_patches(
    folder: str, rows: "pd.DataFrame", shapes: Sequence[Shape]
) -> Iterator[list[Vectors]]:
    """Yields the patches of some rows of the index, in their order, as an array for each depth."""
    stored = records.RecordSeeker()
    ends = np.cumsum([number * channels for number, channels in shapes])
    for shard, row in zip(rows.shard, rows.row, strict=True):
        record = stored.at(files.join(folder, PATCHES + shard), 1 + row)
        values = np.frombuffer(record, "<f2").astype(np.float32)
        # float16 changes a patch's length, which would swamp the small distances of plain parts.
        yield list(map(unit_length, map(np.reshape, np.split(values, ends[:-1]), shapes)))
