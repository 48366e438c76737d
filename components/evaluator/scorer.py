"""Scores models on the held-out examples, computing only the predictions that aren't known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from components.core.artifacts import embeddings
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Embeddings
from components.core.artifacts.explanations import Explanations
from components.core.artifacts.gallery import Gallery
from components.core.artifacts.manifest import Manifest
from components.core.inference import explaining, predictions, scoring
from components.core.inference.held_out import KINDS, Example
from components.core.inference.predictions import ByExample
from components.core.inference.scoring import Scored
from components.core.inference.tasks import TASKS
from components.core.progress import log
from components.core.stage.sealing import Previous
from components.core.stage.workers import Workers

EXPLAINED = 6  # The worst mistakes that get a heat map and their nearest training examples.
PARITY_SAMPLE = 8  # It includes those, so that no further example goes through the backbone.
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
    all_splits: bool = False  # Not only the one that the gate judges.
    # The keys of the examples that went through the candidate's backbone here.
    through_backbone: set[str] = field(default_factory=set)

    def score(self, model: str) -> Scored:
        card, candidate = ModelCard.load(model), ModelCard.load(self.candidate)
        given = self.examples, self.manifest, self._split, model, candidate, self.workers
        known, scored = self._kept(card), None
        if self.embedded and card.embeddings == Embeddings.load(self.embedded).backbone:
            from_head = predictions.from_embeddings(model, self._index.key.tolist(), self._vectors)
            scored = scoring.score(*given, known=from_head | known)
            # Kept predictions are those of the served model, so they can stand in for the sample.
            if _are_close(known, from_head) or self._sample_agrees(model, scored, from_head):
                known = from_head | known
            else:
                scored = None
        scored = scored or scoring.score(*given, known=known)
        if card.embeddings and model == self.candidate:
            self.through_backbone |= scored.raw.keys() - known.keys()
        if self.folder:
            predictions.save(self.folder, card, scored.raw)
        return scored

    @property
    def _split(self) -> str | None:
        return None if self.all_splits else self.manifest.held_out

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

    def _examples(self, numbers: Sequence[int]) -> list[Example]:
        card = ModelCard.load(self.candidate)
        return scoring.examples_at(self.examples, self.manifest, self._split, card, numbers)

    def explanations(self, scored: Scored) -> Explanations:
        """Explains the candidate's worst mistakes."""
        from components.core.inference import loading

        if scored.card.kind != "images" or not (numbers := _worst_mistakes(scored)):
            return Explanations()
        examples, gallery = self._examples(numbers), Gallery.load(self.candidate)
        self.through_backbone.update(example.key for example in examples if scored.card.embeddings)
        explained = explaining.explain(loading.shared(self.candidate), gallery, examples)
        return Explanations(by_example=dict(zip(numbers, explained, strict=True)))

    def _sample_agrees(self, model: str, scored: Scored, from_head: ByExample) -> bool:
        """Checks a sample through the SavedModel: the worst mistakes and the least sure answers."""
        from components.core.inference import loading

        rows, kind = next(iter(scored.tables.values())), KINDS["images"]
        # Where a probability is near 1, a wrong embedding would hardly change it.
        unsure = rows.nsmallest(PARITY_SAMPLE, "score") if "score" in rows else rows
        numbers = dict.fromkeys([*_worst_mistakes(scored), *unsure.example.unique().tolist()])
        sample = self._examples(list(numbers)[:PARITY_SAMPLE])
        keys = [example.key for example in sample]
        self.through_backbone.update(keys)
        actual = predictions.by_example(keys, kind.predict(loading.shared(model), sample))
        if _are_close(actual, from_head):
            return True
        log.warning(
            "The exported model doesn't give the answers that its head gives on the stored "
            "embeddings, so every example is scored through the exported model."
        )
        return False


def _worst_mistakes(scored: Scored) -> list[int]:
    """Returns the numbers of the examples that the first output gets most wrong."""
    if (head := scored.card.heads[0]).name not in scored.tables:
        return []
    return list(
        TASKS[head.task].mistakes(head, scored.unseen(head)).example.unique()[:EXPLAINED].tolist()
    )


def _are_close(first: ByExample, second: ByExample) -> bool:
    """Says whether they share any example, and agree on all that they share."""
    if not (keys := first.keys() & second.keys()):
        return False
    ours, theirs = (predictions.as_batch([side[key] for key in keys]) for side in (first, second))
    return all(np.allclose(ours[n].rows, theirs[n].rows, _TOLERANCE, _TOLERANCE) for n in ours)
