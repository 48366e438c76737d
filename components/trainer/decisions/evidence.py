"""A model's outputs for examples that it wasn't trained on. The test split is never among them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core.artifacts.embeddings import Vectors, unit_length
from components.core.artifacts.gallery import Gallery
from components.core.models import deciding

_BLOCK = 1024


class Outcomes(NamedTuple):
    """One output's logits and targets, with a row for each item."""

    logits: Vectors
    targets: Vectors
    groups: NDArray[Any]
    familiarity: Vectors | None = None
    strangeness: Vectors | None = None  # The distance from good patches, at each depth.
    paths: NDArray[Any] | None = None

    @classmethod
    def joined(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        """Joins the parts, without the rows that have no prediction."""
        columns = [None if c[0] is None else np.concatenate(c) for c in zip(*parts, strict=True)]
        is_known = ~np.isnan(np.asarray(columns[0])).all(axis=1)
        return cls(*(None if c is None else c[is_known] for c in columns))  # type: ignore[arg-type]


@dataclass
class Evidence:
    splits: list[str] = field(default_factory=list)
    outcomes: Mapping[str, Outcomes] = field(default_factory=dict)  # By output.
    gallery: Gallery | None = None
    familiarity: Vectors | None = None  # Of ordinary images.
    # Of the gallery's own images, where a small val is all the rest.
    train_familiarity: Vectors | None = None
    memory: Sequence[Vectors] = ()  # Of good patches, for each depth.
    labelled_defects: int = 0  # The independent ones in train, for a model with such a memory.

    @property
    def references(self) -> deciding.References:
        images = deciding.references_of(self.gallery.vectors) if self.gallery else None
        return deciding.References(images, self.memory)


def familiarity(gallery: Gallery, vectors: Vectors, groups: Sequence[str]) -> Vectors:
    """Returns what the model gives for these embeddings, if it had none of their own groups."""
    references = deciding.references_of(gallery.vectors)
    known = gallery.rows.group[: references.shape[1]].tolist()
    theirs, own = np.split(pd.factorize(np.array([*known, *groups]))[0], [len(known)])
    parts, vectors = [], vectors[:, : len(references)]
    for start in range(0, len(vectors), _BLOCK):
        similar = unit_length(vectors[start : start + _BLOCK]) @ references
        similar[:, : len(known)][own[start : start + _BLOCK, np.newaxis] == theirs] = 0
        parts.append(deciding.familiarity_of(similar))
    return np.concatenate(parts)
