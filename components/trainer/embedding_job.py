"""The Trainer's work on images whose embeddings the Embedder has stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts import gallery, linear_heads
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import (
    Embeddings,
    FeatureGroup,
    Vectors,
    read_index,
    read_vectors,
)
from components.core.artifacts.linear_heads import LinearHead
from components.core.artifacts.summary import TrainingSummary
from components.core.artifacts.transformed import Transformed
from components.core.models import classifier, internals, saved_model
from components.core.models.outputs import Outputs, fitted_arrays
from components.core.progress import log
from components.core.stage import sealing
from components.core.stage.model_folder import saved_model_in
from components.core.storage import files
from components.trainer import copies, identity, learning_curves
from components.trainer.decisions.evidence import Evidence
from components.trainer.head_solving import SAMPLE, HeadSolver
from components.trainer.image_job import ImageJob

# In a Model artifact: the digest of all that its graph depends on.
_GRAPH = "graph.txt"
_GRAPH_VERSION = 3  # Raise it when the signatures change.


@dataclass
class EmbeddingJob(ImageJob):
    embeddings: str  # The Embedder's artifact.

    @cached_property
    def _stored(self) -> Embeddings:
        return Embeddings.load(self.embeddings)

    @cached_property
    def data(self) -> Transformed:
        data = Transformed.load(self.examples)
        return data.model_copy(update={"statistics": self._stored.statistics or data.statistics})

    @cached_property
    def groups(self) -> list[FeatureGroup]:
        return self._stored.groups or [FeatureGroup(width=self._stored.width)]

    @cached_property
    def _parent_id(self) -> str | None:
        return None  # A linear head has one best solution, so a warm start can't improve it.

    @cached_property
    def loop_data(self) -> Transformed:
        return self.data  # There are no epochs to choose between, so nothing is set aside.

    @cached_property
    def _index(self) -> pd.DataFrame:
        return read_index(self.embeddings)

    def _vectors(self, split: str, numbers: NDArray[Any], width: int | None = None) -> Vectors:
        rows = self._index[self._index.split == split].iloc[numbers]
        return read_vectors(self.embeddings, rows, width)

    def copies_in_a_sample(self) -> list[tuple[str, str]]:
        """Searches for cropped copies where the label audit, which searches all, couldn't run."""
        own = partial(self._vectors, width=self._stored.own_width)
        return copies.find(self.examples, self.data, own)

    def run(self, model: str, model_run: str) -> ModelCard:
        self.settings.check_solvable()
        self.devices  # noqa: B018  (It sets TensorFlow up, which has to come first.)
        self.say_what_it_sees()
        train = self.describe(self.data, "train")
        solver = self.solver_for(train, partial(self._vectors, "train"), self.groups)
        heads = solver.solved()
        penalties = ", ".join(f"{penalty:g}" for penalty in solver.penalties.values())
        chosen = "" if self.settings.model.regularization else ", chosen by cross-validation"
        log.info("Solved the head, with an L2 penalty of %s%s.", penalties, chosen)
        TrainingSummary(
            regularization=solver.penalties,
            samples=self.samples(),
            learning_curves=learning_curves.by_output(solver),
        ).save(model_run)
        card, evidence = self.with_decisions(self.card(), lambda: self._evidence(heads, solver))
        card = self._export(heads, card, evidence.references, model)
        self.record_origin(saved_model_in(model), evidence)
        return card

    def _evidence(self, heads: Mapping[str, LinearHead], solver: HeadSolver) -> Evidence:
        # With more examples than the sample, val has enough of its own, unless the gate needs it.
        is_worth_it = len(solver.rows) <= SAMPLE or "test" not in self.data.shards
        return self.evidence_from(self._vectors, gallery.MOST_EXAMPLES).gather(
            lambda vectors: {name: vectors @ h.kernel + h.bias for name, h in heads.items()},
            (solver.sample.index, solver.out_of_fold_logits()) if is_worth_it else None,
            uses_val="test" in self.data.shards,
        )

    def _export(
        self,
        heads: Mapping[str, LinearHead],
        card: ModelCard,
        references: Vectors | None,
        model: str,
    ) -> ModelCard:
        folder = saved_model_in(model)
        card = card.model_copy(update={"embeddings": self._stored.backbone})
        facts = card.model_dump(mode="json", exclude={"data", "examples", "settings", "decisions"})
        facts |= {"good": [self.good.output, self.good.good]} if self.good else {}
        shapes = [array.shape for array in fitted_arrays(card, references)]
        graph = digests.of_values(identity.CODE_VERSION, _GRAPH_VERSION, facts, shapes)
        earlier = () if self.running.fresh else sealing.SealedArtifact.beside(model)
        if template := _with_graph(earlier, graph):
            layout = ModelCard.load(template).model_dump(include={"architecture", "head_weights"})
            card = saved_model.save_with_new_heads(
                template, heads, card.model_copy(update=layout), references, folder
            )
        else:
            for name, head in heads.items():
                self.built.dense[name].set_weights(head)
            card = self.export(
                self.built, self.with_layout(card), Outputs(card, references), folder
            )
        linear_heads.save(folder, heads)
        files.write(files.join(model, _GRAPH), graph.encode())
        return card

    @cached_property
    def built(self) -> classifier.Classifier:
        """The model to export: the backbone, and a dense layer for each output and nothing else."""
        settings = self.settings
        outputs = {n: o.model_copy(update={"scale": False}) for n, o in settings.outputs.items()}
        with internals.own_seeds(settings.seed):  # As in the Embedder.
            return self.build(settings.model_copy(update={"outputs": outputs}))


def _with_graph(artifacts: Iterable[sealing.SealedArtifact], graph: str) -> str | None:
    """Returns an earlier SavedModel that differs from the new one only in its heads' weights."""
    for artifact in artifacts:
        is_same = artifact.has(_GRAPH) and files.read(artifact.path(_GRAPH)) == graph.encode()
        if is_same and sealing.is_intact(artifact.folder):
            return saved_model_in(artifact.folder)
    return None
