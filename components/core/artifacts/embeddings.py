"""The Embedder's artifact: shards of embeddings, and an index with a row for each example.

A shard is a TFRecord file. Its first record lists its examples' keys as JSON, and each further
record is one embedding as little-endian float32.
"""

import json
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts.statistics import ChannelStatistics
from components.core.images.geometry import Box
from components.core.storage import files, parquet, records
from components.core.storage.json_file import JsonFile

STORE = "embeddings"  # In a workspace: a folder of shards for each backbone.
# A row for each example, in the order of Transform's shards. `key`, `split`, `group`, `path`,
# `digest` and `box` describe it. It is record `number` of Transform's shard `source`, and its
# embedding is `row` of `shard`. `is_new` says that the run which made the artifact computed it.
INDEX = "index.parquet"
# An artifact's property: how many more examples its stage sent through the backbone in that run.
EMBEDDED = "embedded"

# `served` is float32 from the original image, as the exported model computes it. The others are
# from Transform's smaller copy.
Precision = Literal["served", "float32", "int8"]
Vectors = NDArray[np.float32]


class Embeddings(JsonFile):
    FILE = "embeddings.json"

    backbone: str  # The digest of all that an embedding depends on, but for image and precision.
    width: int
    # Those that the backbone normalises by. They stay as they were at its first use.
    statistics: ChannelStatistics | None = None
    run: str = ""  # The run that made the artifact.


def unit_length(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def example_key(digest: str, box: Box | None) -> str:
    """Identifies an example by its content: its file's digest, and its box as records hold it."""
    corners = np.array(box.corners if box else (), "<f4")
    return digests.of_bytes(digest.encode() + corners.tobytes())


def write_shard(folder: str, precision: Precision, keys: Sequence[str], vectors: Vectors) -> None:
    name = f"{precision}-{digests.of_values(keys)[:16]}.tfrecord"
    header = json.dumps({"keys": keys, "width": vectors.shape[1]}).encode()
    rows = (vector.astype("<f4").tobytes() for vector in vectors)
    records.write(files.join(folder, name), [header, *rows])


def read_header(path: str) -> dict[str, Any] | None:
    """Returns a shard's `keys` and `width`, or None if it is damaged or cut short."""
    try:
        with closing(records.read(path)) as stream:
            first = next(stream)
    except (records.DamagedRecordError, StopIteration):
        return None
    header: dict[str, Any] = json.loads(first)
    size = len(first) + records.FRAME_BYTES
    size += len(header["keys"]) * (4 * header["width"] + records.FRAME_BYTES)
    return header if (info := files.info(path)) and info.size == size else None


def read_index(folder: str) -> pd.DataFrame:
    return parquet.read(files.join(folder, INDEX)).to_pandas()


def read_vectors(folder: str, rows: pd.DataFrame) -> Vectors:
    """Returns the embeddings of some rows of the index. It reads one shard at a time."""
    into: Vectors | None = None
    for shard, members in rows.reset_index(drop=True).groupby("shard"):
        _, *stored = records.read(files.join(folder, shard))
        vectors = np.frombuffer(b"".join(stored), "<f4").reshape(len(stored), -1)
        into = np.empty((len(rows), vectors.shape[1]), np.float32) if into is None else into
        into[members.index] = vectors[members.row]
    if into is None:
        raise ValueError("No rows were given.")
    return into
