"""The files in a model's data set, and the digests of the examples that it was trained on.

Transform writes both, the exported model carries them, and the Validator and the gate read them.
"""

import io
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from components.core.artifacts.manifest import Manifest
from components.core.storage import files, parquet

FILES = "seen.parquet"
TRAINED_ON = "trained_on"  # A folder of .npy files.
COPIES = "copies"  # One of those: the held-out images that have a cropped copy in train.
UNLABELLED = "unlabelled"  # Another: the images without a label that taught a small model.
SET_ASIDE = "set_aside"  # Another: the part of train on which the loop only validated.
Hashes = NDArray[np.uint64]
_COLUMNS = "path digest split group width height brightness thumbnail".split()


def files_of(manifest: Manifest) -> pa.Table:
    """Returns a row for each image. `labels` has its class, or that of each of its boxes."""
    used = manifest.table.filter(pc.field("status") == "used").combine_chunks()
    boxes = used["boxes"].combine_chunks()
    own = pa.ListArray.from_arrays(np.arange(len(used) + 1), used["label"].combine_chunks())
    of_boxes = pa.ListArray.from_arrays(boxes.offsets, boxes.values.field("label"))
    kept = used.select([name for name in used.column_names if name in _COLUMNS])
    labels = pc.if_else(used["label"].is_null(), of_boxes, own)
    return kept.append_column("labels", labels).replace_schema_metadata(None)


def save_files(folder: str, manifest: Manifest) -> None:
    parquet.write(files.join(folder, FILES), files_of(manifest), "zstd")


def load_files(folder: str) -> pa.Table | None:
    path = files.join(folder, FILES)
    return parquet.read(path) if files.info(path) else None


def hashes(digests: Iterable[str]) -> Hashes:
    return np.fromiter((int(digest[:16], 16) for digest in digests), np.uint64)


def save_trained_on(folder: str, values: Hashes, name: str = "all") -> None:
    with files.writing(files.join(folder, TRAINED_ON, f"{name}.npy")) as file:
        np.save(file, np.unique(values))


def load_part(folder: str, name: str) -> Hashes:
    path = files.join(folder, TRAINED_ON, f"{name}.npy")
    return np.load(io.BytesIO(files.read(path))) if files.info(path) else np.empty(0, np.uint64)


def load_trained_on(*folders: str, only_labelled: bool = False) -> Hashes:
    parts = [np.empty(0, np.uint64)]
    for folder in folders:
        names = {name.removesuffix(".npy") for name in files.names(files.join(folder, TRAINED_ON))}
        names -= {UNLABELLED} if only_labelled else set()
        parts += [load_part(folder, name) for name in names]
    return np.unique(np.concatenate(parts))
