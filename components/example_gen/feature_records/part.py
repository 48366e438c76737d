"""One TFRecord file, saved dataset or table, and what its reader gives."""

from typing import Literal, NamedTuple

from components.core.features.values import Value
from components.core.recipe.data import Data
from components.core.storage.files import FileInfo


class Part(NamedTuple):
    path: str  # Relative to the source's root, and empty where it is the root.
    files: dict[str, FileInfo]
    split: str | None = None


class RawRecord(NamedTuple):
    """A record as its file has it, before the recipe's `data.features` and hooks apply."""

    features: dict[str, Value]
    varies: dict[str, bool]  # What the format itself says of each feature's first dimension.
    split: str | None = None  # From a table's column of splits.
    fault: str = ""  # Why a row of a table can't be read, with its place.


Kind = Literal["float32", "int64", "string", "tags"]


class Columns(NamedTuple):
    """What the cells of a table's columns hold, which its text doesn't say. Others ignore it."""

    kinds: dict[str, Kind]
    data: Data  # Its `features` say how each column is written.
