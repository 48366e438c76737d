"""One record's features as NumPy holds them, and as a stored `tf.Example` does.

A feature is stored flat under its name. A ragged one adds `<name>/row_lengths_1`, and so on.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from components.core.storage import records

DType = Literal["float32", "int64", "string"]
Shape = tuple[int | None, ...]

# What ExampleGen adds to each record: where it came from, and the digest of its features.
PLACE = "cropline/place"
DIGEST = "cropline/digest"
GROUP = "cropline/group"
COLUMNS = "cropline/columns"  # Its slices and its excluded features, as a JSON object of text.


class Feature(BaseModel):
    """A feature's type and shape in one record. None is a size that varies."""

    model_config = ConfigDict(frozen=True)

    dtype: DType
    shape: Shape

    @property
    def varying(self) -> int:
        """How many dimensions vary. They come first."""
        return self.shape.count(None)

    @property
    def item_shape(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size is not None)

    def __str__(self) -> str:
        return f"{self.dtype} {shown(self.shape)}"


def shown(shape: Shape) -> str:
    """Formats a shape as the recipe writes it."""
    return "[" + ", ".join("null" if size is None else str(size) for size in shape) + "]"


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each feature's name to one that a signature and a Keras model accept."""
    found: dict[str, str] = {}
    for name in names:
        safe = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))
        while safe.lower() in map(str.lower, found.values()):
            safe += "_"
        found[name] = safe
    return found


def lengths_key(name: str, level: int) -> str:
    return f"{name}/row_lengths_{level}"


class Value(NamedTuple):
    flat: NDArray[Any]  # All of a dense value; the items of a ragged one, along the first axis.
    row_lengths: tuple[NDArray[np.int64], ...] = ()  # Outermost first.

    @property
    def dtype(self) -> DType:
        kind = self.flat.dtype.kind
        return "float32" if kind == "f" else "int64" if kind == "i" else "string"

    @property
    def shape(self) -> Shape:
        if not self.row_lengths:
            return self.flat.shape
        return (len(self.row_lengths[0]), *[None] * len(self.row_lengths), *self.flat.shape[1:])

    @classmethod
    def of(cls, given: Any, ragged: int = 0) -> "Value":
        """Converts an array, a tensor, or lists of rows that are nested `ragged` deep."""
        if hasattr(given, "nested_row_lengths"):
            lengths = tuple(np.asarray(level, np.int64) for level in given.nested_row_lengths())
            return cls(_typed(given.flat_values), lengths)
        levels = []
        for _ in range(ragged):
            levels.append(np.array([len(row) for row in given], np.int64))
            given = [item for row in given for item in row]
        return cls(_typed(given), tuple(levels))

    def as_python(self) -> Any:
        """Returns an array or, for a ragged value, a list of rows."""
        rows: Any = self.flat
        for lengths in reversed(self.row_lengths):
            ends = np.cumsum(lengths)
            rows = [rows[end - size : end] for size, end in zip(lengths, ends, strict=True)]
        return rows


def _typed(given: Any) -> NDArray[Any]:
    array = np.asarray(given)
    if array.dtype.kind in "biu":
        return array.astype(np.int64, copy=False)
    if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
        return array.astype(np.float32, copy=False)
    # From the original, since NumPy's own strings lose their trailing zero bytes.
    texts = np.array(given, object)
    if not all(isinstance(text, str | bytes) for text in texts.flat):
        raise ValueError("it holds something that is neither a number nor text")
    encoded = [text.encode() if isinstance(text, str) else text for text in texts.flat]
    return np.array(encoded, object).reshape(texts.shape)


def flattened(features: Mapping[str, Value]) -> dict[str, records.Values]:
    """Returns the features as flat lists for `records.serialize`, sorted by name."""
    lists: dict[str, records.Values] = {}
    for name, value in sorted(features.items()):
        lists[name] = value.flat.ravel().tolist()
        for level, lengths in enumerate(value.row_lengths, 1):
            lists[lengths_key(name, level)] = lengths.tolist()
    return lists


def items_of(parsed: Mapping[str, list[Any]], name: str, feature: Feature) -> NDArray[Any]:
    """Returns a stored feature with a row for each item. A fixed shape is one item."""
    dtype = object if feature.dtype == "string" else feature.dtype
    return np.array(parsed.get(name, []), dtype).reshape(-1, *feature.item_shape)
