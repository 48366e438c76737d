"""One TFRecord file or one saved dataset, and what its reader gives."""

from typing import NamedTuple

from components.core.features.values import Value
from components.core.storage.files import FileInfo


class Part(NamedTuple):
    path: str  # Relative to the source's root, and empty where it is the root.
    files: dict[str, FileInfo]
    split: str | None = None


class Read(NamedTuple):
    features: dict[str, Value]
    varies: dict[str, bool]  # What the format itself says of each feature's first dimension.
