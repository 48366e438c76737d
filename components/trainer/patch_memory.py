"""Chooses the patches of good parts that a model remembers, and measures examples against them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core import progress
from components.core.artifacts.embeddings import Vectors
from components.core.inference.statistics import fence
from components.core.models.patch_distances import distances_in_numpy, strangeness_in_numpy

_MOST_PATCHES = 8192
_MOST_NUMBERS = 6 << 20  # 25 MB of the model.
_MOST_PARTS = 2000  # From which the patches are chosen.
_FIRST_SHARE = 0.25  # The size of the random memory that the choice starts from.
# A patch's chance grows with this power of its distance from that memory. So what is rare in a good
# part, such as its lettering, isn't crowded out by the background.
_POWER = 4
_FENCE = 1.5  # Tukey's, in interquartile ranges. A part beyond it may be a bad one.

# From rows of examples to each one's patches, in order: for each depth, [patches, channels].
Read = Callable[[pd.DataFrame], Iterable[list[Vectors]]]


@dataclass(frozen=True)
class PatchMemory:
    vectors: list[Vectors]  # For each depth, the patches as columns. Zeros fill it to a fixed size.
    groups: NDArray[Any]  # Of the example that each patch comes from.

    @classmethod
    def of(cls, good: pd.DataFrame, read: Read) -> "PatchMemory":
        """`good` has each example's `digest` and `group`. The time grows at most linearly."""
        good = good.sort_values("digest", kind="stable")[:_MOST_PARTS]
        [example] = read(good[:1])
        size = min(_MOST_PATCHES, _MOST_NUMBERS // sum(depth.shape[1] for depth in example))
        evenly = np.ones((len(good), len(example[0])))
        first = cls._drawn(good, read, evenly, int(size * _FIRST_SHARE))
        distances = np.stack(first._distances(good, read, "Choosing good patches"))
        # Each depth counts alike, whatever its scale.
        distances = (distances / distances.mean(axis=(0, 2), keepdims=True).clip(1e-6)).mean(axis=1)
        scores = strangeness_in_numpy(distances)
        is_usual = scores <= fence(scores, _FENCE)
        chances = (distances[is_usual] + 1e-3) ** _POWER
        return cls._drawn(good[is_usual], read, chances, size)

    @classmethod
    def _drawn(
        cls, rows: pd.DataFrame, read: Read, chances: NDArray[Any], size: int
    ) -> "PatchMemory":
        """Draws patches without replacement. `chances` has a row for each example."""
        shares = chances.ravel() / chances.sum(dtype=float)
        drawn = np.random.default_rng(0).choice(
            chances.size, min(size, chances.size), replace=False, p=shares
        )
        is_drawn = np.isin(np.arange(chances.size), drawn).reshape(chances.shape)
        pairs = zip(read(rows), is_drawn, strict=True)
        by_example = [[depth[own] for depth in example] for example, own in pairs]
        filling = [(0, size - len(drawn)), (0, 0)]
        by_depth = (np.pad(np.vstack(own), filling) for own in zip(*by_example, strict=True))
        vectors = [np.ascontiguousarray(depth.T) for depth in by_depth]
        return cls(vectors, rows.group.to_numpy().repeat(is_drawn.sum(axis=1)))

    def strangeness(self, rows: pd.DataFrame, read: Read) -> Vectors:
        """Returns what the model gives at each depth, if it had no patch of the example's group."""
        maps = self._distances(rows, read, "Comparing with good patches")
        return np.stack([strangeness_in_numpy(own) for own in maps])

    def _distances(self, rows: pd.DataFrame, read: Read, title: str) -> list[Vectors]:
        """Returns [depths, patches] for each example."""
        columns, maps = pd.Series(self.groups).groupby(self.groups).indices, []
        with progress.track(title, len(rows)) as advance:
            for example, group in zip(read(rows), rows.group, strict=True):
                pairs = zip(example, self.vectors, strict=True)
                maps.append(np.stack([distances_in_numpy(*p, columns.get(group)) for p in pairs]))
                advance(len(maps))
        return maps
