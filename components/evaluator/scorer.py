"""Scores models on the held-out examples, computing only the predictions that aren't known.

Each evaluation keeps the answers of every model that it scored. A head that was solved on
embeddings is applied to the stored ones, and a few examples through the served model check that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from components.core.artifacts import embeddings
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Embeddings
from components.core.artifacts.explanations import Explanation
from components.core.artifacts.fast_engine import FastEngine
from components.core.artifacts.gallery import Gallery
from components.core.inference import explaining, loading, pass_or_fail, predictions, scoring
from components.core.inference.example_set import ExampleSet
from components.core.inference.held_out import Example
from components.core.inference.numpy_head import NumpyHead
from components.core.inference.predictions import ByExample
from components.core.inference.preprocessing import Preprocessing
from components.core.inference.scoring import Scored
from components.core.inference.served import PIXELS, predictions_of
from components.core.inference.tasks import TASKS
from components.core.progress import log
from components.core.stage.sealing import SealedArtifact
from components.core.stage.workers import Workers

EXPLAINED = 6  # The worst mistakes that get a heat map and their nearest training examples.
PARITY_SAMPLE = 8  # It includes those, so that no further example goes through the backbone.
# Two float32 implementations of a backbone differ by about 1e-5 here, and int8 by 1e-2.
_TOLERANCE = 1e-3
# Patches are stored in float16, and their score is in standard deviations of the good parts.
_PATCH_TOLERANCE = 0.05


@dataclass
class Scorer:
    examples: ExampleSet  # Its model is the candidate.
    workers: Workers
    embedded: str | None = None  # The Embedder's artifact.
    folder: str | None = None  # The evaluation's artifact, which keeps the predictions.
    # The keys of the examples that went through the candidate's backbone here.
    through_backbone: set[str] = field(default_factory=set)

    def score(self, model: str) -> Scored:
        card, given = ModelCard.load(model), (self.examples, model, self.workers)
        is_int8 = loading.engine_of(model).endswith("int8")
        known, scored = self._kept(card, is_int8), None
        if stored := self._embeddings_of(card, is_int8):
            from_head = self.from_head(model, stored.patches)
            # Every answer is known, so there is no work for Beam.
            scored = scoring.score(self.examples, model, Workers(), known=from_head | known)
            # Kept predictions are those of the served model, so they can stand in for the sample.
            if are_close(known, from_head, card) or self._sample_agrees(model, scored, from_head):
                known = from_head | known
            else:
                scored = None
        scored = scored or scoring.score(*given, known=known)
        if card.embeddings and model == self.examples.model:
            self.through_backbone |= scored.raw.keys() - known.keys()
        self.keep(scored, is_int8)
        return scored

    def from_head(self, model: str, shapes: Sequence[embeddings.Shape] = ()) -> ByExample:
        """Applies a model's head to the stored embeddings, and to any patches of these shapes."""
        patches = embeddings.read_patches(str(self.embedded), self._index, shapes)
        batch = NumpyHead(model).predict(self._vectors, patches)
        return predictions.by_example(self._index.key.tolist(), batch)

    def keep(self, scored: Scored, is_int8: bool) -> None:
        if self.folder:
            predictions.save(self.folder, scored.card, is_int8, scored.raw)

    def _kept(self, card: ModelCard, is_int8: bool) -> ByExample:
        earlier = SealedArtifact.beside(self.folder) if self.folder else ()
        holding = (own.folder for own in earlier if own.has(predictions.file_of(card, is_int8)))
        return next((predictions.load(folder, card, is_int8) for folder in holding), {})

    def _embeddings_of(self, card: ModelCard, is_int8: bool) -> Embeddings | None:
        """Returns the stored embeddings, if they are those that this model computes."""
        if not self.embedded:
            return None
        stored, engine = Embeddings.load(self.embedded), FastEngine.within(self.embedded)
        is_same = card.embeddings == stored.backbone and is_int8 == bool(engine and engine.is_int8)
        return stored if is_same else None

    @cached_property
    def _index(self) -> pd.DataFrame:
        index = embeddings.read_index(str(self.embedded))
        return index[index.split == self.examples.split]

    @cached_property
    def _vectors(self) -> embeddings.Vectors:
        return embeddings.read_vectors(str(self.embedded), self._index)

    def explanations(self, scored: Scored) -> dict[int, Explanation]:
        """Explains the candidate's worst mistakes, by their examples' numbers."""
        if scored.card.kind != "images" or not (numbers := _worst_mistakes(scored)):
            return {}
        examples, model = self.examples.at(numbers), self.examples.model
        self.through_backbone.update(example.key for example in examples if scored.card.embeddings)
        explained = explaining.explain(loading.shared(model), Gallery.load(model), examples)
        return dict(zip(numbers, explained, strict=True))

    def sample(
        self, scored: Scored, size: int = PARITY_SAMPLE, also: Sequence[int] = ()
    ) -> list[Example]:
        """Returns examples to check an engine by: the worst mistakes, least sure and `also`."""
        rows = next(iter(scored.tables.values()))
        # Where a probability is near 1, a wrong embedding would hardly change it.
        unsure = rows.nsmallest(size, "score") if "score" in rows else rows
        numbers = dict.fromkeys([*_worst_mistakes(scored), *unsure.example.unique().tolist()])
        sample = self.examples.at(list(dict.fromkeys([*list(numbers)[:size], *also])))
        self.through_backbone.update(example.key for example in sample if scored.card.embeddings)
        return sample

    def _sample_agrees(self, model: str, scored: Scored, from_head: ByExample) -> bool:
        """Checks a sample through the model's network, from the pixels that the Embedder saw."""
        sample, card = self.sample(scored), scored.card
        images, boxes = [e.content for e in sample], [e.box for e in sample if e.box]
        outputs = loading.shared(model).call(PIXELS, {PIXELS: Preprocessing(card)(images, boxes)})
        actual = predictions.by_example([e.key for e in sample], predictions_of(outputs, card))
        if are_close(actual, from_head, scored.card):
            return True
        log.warning(
            "The exported model doesn't give the answers that its head gives on the stored "
            "embeddings, so every example is scored through the exported model."
        )
        return False


def _worst_mistakes(scored: Scored) -> list[int]:
    """Returns the numbers of the examples that the first output gets most wrong.

    For a model that passes or fails parts, they are the missed defects and then the false alarms.
    """
    if passing := scored.card.passing:
        rows = scored.unseen(scored.head(passing.output))
        missed, alarms = pass_or_fail.missed(rows).example, pass_or_fail.false_alarms(rows).example
        return [*missed.tolist()[:EXPLAINED], *alarms.tolist()][:PARITY_SAMPLE]
    if (head := scored.card.heads[0]).name not in scored.tables:
        return []
    return list(
        TASKS[head.task].mistakes(head, scored.unseen(head)).example.unique()[:EXPLAINED].tolist()
    )


def are_close(first: ByExample, second: ByExample, card: ModelCard) -> bool:
    """Says whether they share any example, and agree on all that they share."""
    if not (keys := first.keys() & second.keys()):
        return False
    ours, theirs = (predictions.as_batch([side[key] for key in keys]) for side in (first, second))
    slack = dict.fromkeys(ours, _TOLERANCE)
    slack |= {predictions.DEFECT_SCORE: _PATCH_TOLERANCE} if card.patch_score else {}
    return all(np.allclose(ours[n].rows, theirs[n].rows, _TOLERANCE, slack[n]) for n in ours)
