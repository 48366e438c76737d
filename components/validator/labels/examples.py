"""The examples as the label audit sees them: an embedding, labels and neighbours for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts import embeddings
from components.core.artifacts.embeddings import Embeddings, Vectors
from components.core.artifacts.label_audit import TAG_SEPARATOR, Picture
from components.core.artifacts.transformed import Transformed
from components.core.features.heads import Head
from components.core.models.solver import Scaling
from components.core.recipe.schema import Training
from components.core.related import neighbours
from components.core.related.neighbours import Neighbours
from components.core.stage.memory import free_memory
from components.core.storage import records

_SCALING_SAMPLE = 10_000


@dataclass
class EmbeddedExamples:
    folder: str  # Transform's artifact.
    embedded: str  # The Embedder's.
    settings: Training

    @cached_property
    def data(self) -> Transformed:
        return Transformed.load(self.folder)

    @cached_property
    def index(self) -> pd.DataFrame:
        """A row for each example, with its `place` in Transform's shards.

        They are sorted by content, so that the findings don't depend on when each was added.
        """
        stored = embeddings.read_index(self.embedded)
        placed = stored.assign(place=np.arange(len(stored)))
        return placed.sort_values(["digest", "path"], kind="stable", ignore_index=True)

    @cached_property
    def heads(self) -> list[Head]:
        """The outputs whose labels can be checked: classes and tags."""
        return [head for head in self.data.heads(self.settings) if head.task != "regression"]

    @property
    def fit_in_memory(self) -> bool:
        numbers = 3 * self._width + 8 * sum(h.width for h in self.heads)
        return 4 * len(self.index) * numbers < 0.8 * free_memory()

    @cached_property
    def _width(self) -> int:
        return Embeddings.load(self.embedded).own_width

    @cached_property
    def scaling(self) -> Scaling:
        sample = self.index[:: len(self.index) // _SCALING_SAMPLE + 1]
        return Scaling.of(embeddings.read_vectors(self.embedded, sample, self._width))

    @cached_property
    def vectors(self) -> Vectors:
        """The backbone's own embeddings, standardised."""
        return self.scaling.applied(embeddings.read_vectors(self.embedded, self.index, self._width))

    @cached_property
    def neighbours(self) -> Neighbours:
        """Each example's nearest ones in other files."""
        files = pd.factorize(self.index.digest)[0]
        return neighbours.nearest(self.vectors, self.vectors, files, files)

    def strangeness(
        self, rows: NDArray[Any] | None = None, among: NDArray[Any] | None = None
    ) -> Vectors:
        """Returns examples' mean cosine distance to their nearest ones. By default both are all."""
        near = self.neighbours
        if rows is not None and among is not None:
            files = pd.factorize(self.index.digest)[0]
            near = neighbours.nearest(
                self.vectors[rows], self.vectors[among], files[rows], files[among]
            )
        return np.asarray(1 - near.similarities.mean(axis=1))

    @cached_property
    def _truths(self) -> dict[str, list[Any]]:
        stored = (
            labels
            for split in self.data.shards
            for labels in self.data.read_labels(self.folder, split)
        )
        truths: dict[str, list[Any]] = {head.name: [] for head in self.heads}
        for labels in map(records.parse, stored):
            for head in self.heads:
                truths[head.name] += head.truths(labels)
        return {name: [own[place] for place in self.index.place] for name, own in truths.items()}

    def targets(self, head: Head) -> Vectors:
        """Returns a row for each example, with a 1 for its class or for each of its tags."""
        column = {name: number for number, name in enumerate(head.classes)}
        targets = np.zeros((len(self.index), head.width), np.float32)
        for row, truth in enumerate(self._truths[head.name]):
            targets[
                row, [column[name] for name in ([truth] if isinstance(truth, str) else truth)]
            ] = 1
        return targets

    def label(self, row: int, head: Head | None = None) -> str | None:
        if (head := head or next(iter(self.heads), None)) is None:
            return None
        truth = self._truths[head.name][row]
        return truth if isinstance(truth, str) else TAG_SEPARATOR.join(sorted(truth))

    def picture(self, row: int, head: Head | None = None) -> Picture:
        path, digest, box = self._names[row]
        return Picture(path=path, digest=digest, box=box, label=self.label(row, head))

    @cached_property
    def _names(self) -> list[tuple[str, str, str]]:
        return list(zip(self.index.path, self.index.digest, self.index.box, strict=True))
