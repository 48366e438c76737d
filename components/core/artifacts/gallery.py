"""A model's training examples and their embeddings, among which it finds an image's nearest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from components.core.artifacts.card import extra
from components.core.artifacts.embeddings import Vectors
from components.core.storage import files, parquet

FILE = "gallery.parquet"
MOST_EXAMPLES = 10_000


class Gallery(NamedTuple):
    """Its first rows, however many are taken, hold about as many examples of each class."""

    rows: pd.DataFrame  # `path`, `label`, and `number`, its place among its image's boxes.
    vectors: Vectors  # Of unit length.

    def save(self, model: str) -> None:
        stored = [vector.astype("<f2").tobytes() for vector in self.vectors]
        table = pa.Table.from_pandas(self.rows[["path", "label", "number"]], preserve_index=False)
        parquet.write(files.join(extra(model), FILE), table.append_column("vector", [stored]))

    @classmethod
    def load(cls, model: str) -> "Gallery | None":
        if not files.info(path := files.join(extra(model), FILE)):
            return None
        rows = parquet.read(path).to_pandas()
        vectors = np.frombuffer(b"".join(rows.pop("vector")), "<f2").reshape(len(rows), -1)
        return cls(rows, vectors.astype(np.float32))


def classes_in_turn(labels: Sequence[str], digests: Sequence[str]) -> NDArray[Any]:
    """Orders examples so that the classes take turns. Within a class, their digests decide."""
    rows = pd.DataFrame({"label": labels, "digest": digests}).sort_values("digest", kind="stable")
    return np.asarray(rows.groupby("label").cumcount().sort_values(kind="stable").index)
