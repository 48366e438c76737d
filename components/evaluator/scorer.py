"""Scores models on the held-out examples, computing only the predictions that aren't known."""

import heapq
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from components.core.artifacts import embeddings
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Embeddings
from components.core.artifacts.manifest import Manifest
from components.core.inference import predictions, scoring
from components.core.inference.held_out import KINDS
from components.core.inference.predictions import ByExample
from components.core.inference.scoring import Scored
from components.core.progress import log
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers
from components.core.storage import files

PARITY_SAMPLE = 4
_CANDIDATES = 64  # For that sample.
# Two float32 implementations of a backbone differ by about 1e-5 here, and int8 by 1e-2.
_TOLERANCE = 1e-3


@dataclass
class Scorer:
    examples: str
    manifest: Manifest
    candidate: str  # Its SavedModel.
    workers: Workers
    embedded: str | None = None  # The Embedder's artifact.
    folder: str | None = None  # The evaluation's artifact, which keeps the predictions.
    # The keys of the examples that went through the candidate's backbone here.
    through_backbone: set[str] = field(default_factory=set)

    def score(self, model: str) -> Scored:
        card, split = ModelCard.load(model), str(self.manifest.held_out)
        known = self._kept(card)
        if self.embedded and card.embeddings == Embeddings.load(self.embedded).backbone:
            from_head = predictions.from_embeddings(model, self._index.key.tolist(), self._vectors)
            # Kept predictions are those of the served model, so they can stand in for the sample.
            if _are_close(known, from_head) or self._sample_agrees(model, from_head):
                known = from_head | known
        candidate = ModelCard.load(self.candidate)
        scored = scoring.score(
            self.examples, self.manifest, split, model, candidate, self.workers, known=known
        )
        if card.embeddings and model == self.candidate:
            self.through_backbone |= scored.raw.keys() - known.keys()
        if self.folder:
            predictions.save(self.folder, card, scored.raw)
        return scored

    def _kept(self, card: ModelCard) -> ByExample:
        earlier = Previous.beside(self.folder) if self.folder else ()
        holding = (artifact for artifact in earlier if artifact.has(predictions.file_of(card)))
        return next((predictions.load(artifact.folder, card) for artifact in holding), {})

    @cached_property
    def _index(self) -> pd.DataFrame:
        index = embeddings.read_index(str(self.embedded))
        return index[index.split == self.manifest.held_out]

    @cached_property
    def _vectors(self) -> embeddings.Vectors:
        return embeddings.read_vectors(str(self.embedded), self._index)

    def _sample_agrees(self, model: str, from_head: ByExample) -> bool:
        """Checks a sample through the SavedModel: the least confident of the first examples."""
        from components.core.inference import served
        from components.core.models import gpu_setup

        card, kind = ModelCard.load(model), KINDS["images"]
        shard = files.join(self.examples, self.manifest.shards(str(self.manifest.held_out))[0])
        # Where a probability is near 1, a wrong embedding would hardly change it.
        first = islice(kind.examples(shard, ModelCard.load(self.candidate)), _CANDIDATES)
        sample = heapq.nsmallest(
            PARITY_SAMPLE, first, lambda e: from_head[e.key][card.heads[0].name].max()
        )
        keys = [example.key for example in sample]
        self.through_backbone.update(keys)
        with gpu_setup.exact_float32():
            actual = predictions.by_example(keys, kind.predict(served.shared(model), sample))
        if _are_close(actual, from_head):
            return True
        log.warning(
            "The exported model doesn't give the answers that its head gives on the stored "
            "embeddings, so every example is scored through the exported model."
        )
        return False


def _are_close(first: ByExample, second: ByExample) -> bool:
    """Says whether they share any example, and agree on all that they share."""
    if not (keys := first.keys() & second.keys()):
        return False
    ours, theirs = (predictions.as_batch([side[key] for key in keys]) for side in (first, second))
    return all(np.allclose(ours[n].rows, theirs[n].rows, _TOLERANCE, _TOLERANCE) for n in ours)
