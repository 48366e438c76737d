"""What a model has seen: the files of its data, and the digests of what it was trained on.

Transform writes both, the exported model carries them, and the Validator and the gate read them.
"""

import io
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from components import files
from components.example_gen.manifest import Manifest

FILES = "seen.parquet"
TRAINED_ON = "trained_on"  # A folder of .npy files.
Hashes = NDArray[np.uint64]


def files_of(manifest: Manifest) -> pa.Table:
    """A row per image. `labels` has its class, or the class of each of its boxes."""
    used = manifest.table.filter(pc.field("status") == "used").combine_chunks()
    boxes = used["boxes"].combine_chunks()
    own = pa.ListArray.from_arrays(np.arange(len(used) + 1), used["label"].combine_chunks())
    of_boxes = pa.ListArray.from_arrays(boxes.offsets, boxes.values.field("label"))
    kept = used.select(["path", "digest", "split", "width", "height", "brightness"])
    labels = pc.if_else(used["label"].is_null(), of_boxes, own)
    return kept.append_column("labels", labels).replace_schema_metadata(None)


def save_files(folder: str, manifest: Manifest) -> None:
    with files.writing(files.join(folder, FILES)) as file:
        pq.write_table(files_of(manifest), file, compression="zstd")


def load_files(folder: str) -> pa.Table | None:
    path = files.join(folder, FILES)
    return pq.read_table(pa.BufferReader(files.read(path))) if files.info(path) else None


def hashes(digests: Iterable[str]) -> Hashes:
    return np.fromiter((int(digest[:16], 16) for digest in digests), np.uint64)


def save_trained_on(folder: str, values: Hashes, name: str = "all") -> None:
    with files.writing(files.join(folder, TRAINED_ON, f"{name}.npy")) as file:
        np.save(file, np.unique(values))


def load_trained_on(*folders: str) -> Hashes:
    found = [np.empty(0, np.uint64)]
    for folder in (files.join(folder, TRAINED_ON) for folder in folders):
        names = (name for name in files.names(folder) if name.endswith(".npy"))
        found += [np.load(io.BytesIO(files.read(files.join(folder, name)))) for name in names]
    return np.unique(np.concatenate(found))
