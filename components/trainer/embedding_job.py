"""The Trainer's work on images whose embeddings the Embedder has stored.

Where an earlier model has the same backbone and classes, its graph and its backbone's weights are
linked, and only the new head is written. That needs no TensorFlow.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts import fast_engine, gallery, linear_heads, transformed
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import (
    Embeddings,
    FeatureGroup,
    Vectors,
    read_index,
    read_patches,
    read_vectors,
)
from components.core.artifacts.linear_heads import LinearHead
from components.core.artifacts.summary import Sample, TrainingSummary
from components.core.artifacts.transformed import Transformed
from components.core.errors import count
from components.core.features.heads import target_array
from components.core.images.geometry import whole
from components.core.inference.preprocessing import Preprocessing
from components.core.models import gpu_setup, weights
from components.core.models.deciding import References
from components.core.progress import log
from components.core.stage import sealing
from components.core.stage.memory import free_memory
from components.core.stage.model_folder import saved_model_in
from components.core.storage import files
from components.core.storage.variables import DamagedVariablesError
from components.trainer import copies, identity, learning_curves
from components.trainer.base_job import BaseImageJob
from components.trainer.decisions.evidence import Evidence
from components.trainer.head_solving import SAMPLE, HeadSolver
from components.trainer.patch_memory import PatchMemory

# In a Model artifact: the digest of all that its graph depends on.
_GRAPH = "graph.txt"
_GRAPH_VERSION = 3  # Raise it when the signatures change.


@dataclass
class EmbeddingJob(BaseImageJob):
    """Solves a linear head. That has one best solution, so there is no warm start and no epoch."""

    embeddings: str  # The Embedder's artifact.

    @cached_property
    def _stored(self) -> Embeddings:
        return Embeddings.load(self.embeddings)

    @cached_property
    def data(self) -> Transformed:
        data = Transformed.load(self.examples)
        return data.model_copy(update={"statistics": self._stored.statistics or data.statistics})

    @property
    def groups(self) -> list[FeatureGroup]:
        return self._stored.groups

    @cached_property
    def _index(self) -> pd.DataFrame:
        return read_index(self.embeddings)

    def _vectors(self, split: str, numbers: NDArray[Any], width: int | None = None) -> Vectors:
        rows = self._index[self._index.split == split].iloc[numbers]
        if self._all_vectors is None:
            return read_vectors(self.embeddings, rows, width)
        return self._all_vectors[rows.index.to_numpy(), :width]

    @cached_property
    def _all_vectors(self) -> Vectors | None:
        """They are needed several times, so they are kept if they take little of the memory."""
        fits = 4 * len(self._index) * self._stored.width < free_memory() / 16
        return read_vectors(self.embeddings, self._index) if fits else None

    def copies_in_a_sample(self) -> list[tuple[str, str]]:
        """Searches for cropped copies where the label audit, which searches all, couldn't run."""
        own = partial(self._vectors, width=self._stored.own_width)
        return copies.find(self.examples, self.data, own)

    def run(self, model: str, model_run: str) -> ModelCard:
        self.settings.check_solvable()
        gpu_setup.require(self.running.resources)
        self.say_what_it_sees()
        # Sorted by content, so that the head doesn't depend on when each example was added.
        train = self.describe(self.data, "train").sort_values(["digest", "path"], kind="stable")
        memory = self._memory_of(train)
        solver = self.solver_for(train, partial(self._vectors, "train"), self.groups)
        heads = solver.solved()
        penalties = ", ".join(f"{penalty:g}" for penalty in solver.penalties.values())
        chosen = "" if self.settings.model.regularization else ", chosen by cross-validation"
        if not self.has_one_class:
            log.info("Solved the head, with an L2 penalty of %s%s.", penalties, chosen)
        TrainingSummary(
            regularization=solver.penalties,
            samples=self._samples(),
            learning_curves={} if self.has_one_class else learning_curves.by_output(solver),
        ).save(model_run)
        card, evidence = self.with_decisions(
            self.card(), lambda: self._evidence(heads, solver, memory)
        )
        card = self._export(heads, card, evidence.references, model)
        self.record_origin(saved_model_in(model), evidence)
        return card

    def _samples(self) -> list[Sample]:
        """Returns a few training images as the model sees them, for the report."""
        stored = list(islice(self.data.read_records(self.examples, "train"), Sample.SHOWN))
        preprocess = Preprocessing(self.data.model_card(self.settings.image))
        views = preprocess([own[transformed.IMAGE][0] for own in stored], [whole("")] * len(stored))
        names = (own.get(transformed.LABEL, [b""])[0].decode() for own in stored)
        return [
            Sample.of(view.astype(np.uint8), {name if name in self.data.classes else "": 1.0})
            for view, name in zip(views, names, strict=True)
        ]

    def _patches(self, split: str, rows: pd.DataFrame) -> Iterator[list[Vectors]]:
        places = self._index[self._index.split == split].iloc[rows.index]
        return read_patches(self.embeddings, places, self._stored.patches)

    def _is_good(self, rows: pd.DataFrame) -> NDArray[np.bool_]:
        if self.good is None:
            return np.zeros(len(rows), bool)
        head = self.good.head_among(self.heads)
        return self.good.are_good(head, target_array(rows.labels.tolist(), head))

    def _memory_of(self, train: pd.DataFrame) -> PatchMemory | None:
        """Returns the memory of good patches, for a model that passes or fails parts."""
        good = train[self._is_good(train)]
        # Each good part is measured against the others.
        if self._stored.patches and good.group.nunique() > 1:
            memory = PatchMemory.of(good, partial(self._patches, "train"))
            sizes = count(len(memory.groups), "patch", "patches"), count(len(good), "good part")
            log.info("Remembering %s of %s.", *sizes)
            return memory
        if self.has_one_class and not self.good:
            raise self.one_class_error("decision.good must name it")
        if self.has_one_class and not self._stored.patches:
            raise self.one_class_error("model.backbone must give its features before pooling")
        if self.has_one_class:
            raise self.one_class_error("train needs several that aren't copies or of one group")
        return None

    def _evidence(
        self, heads: Mapping[str, LinearHead], solver: HeadSolver, memory: PatchMemory | None
    ) -> Evidence:
        # With more examples than the sample, val has enough of its own, unless the gate needs it.
        is_worth_it = len(solver.rows) <= SAMPLE or "test" not in self.data.shards or memory
        source = self.evidence_from(self.data, self._vectors, gallery.MOST_EXAMPLES, self.groups)
        if memory:
            source.strangeness = lambda split, rows: memory.strangeness(
                rows, partial(self._patches, split)
            )
        evidence = source.gather(
            lambda vectors: {name: vectors @ h.kernel + h.bias for name, h in heads.items()},
            (solver.sample.index, solver.out_of_fold_logits()) if is_worth_it else None,
            uses_val="test" in self.data.shards,
        )
        if memory:
            defects = solver.rows[~self._is_good(solver.rows)]
            evidence.memory, evidence.labelled_defects = memory.vectors, defects.group.nunique()
        return evidence

    def _export(
        self,
        heads: Mapping[str, LinearHead],
        card: ModelCard,
        references: References,
        model: str,
    ) -> ModelCard:
        folder = saved_model_in(model)
        card = card.model_copy(update={"embeddings": self._stored.backbone})
        facts = card.model_dump(mode="json", exclude={"data", "examples", "settings", "decisions"})
        facts |= {"good": [self.good.output, self.good.good]} if self.good else {}
        shapes = [array.shape for array in weights.fitted_arrays(card, references)]
        graph = digests.of_values(identity.CODE_VERSION, _GRAPH_VERSION, facts, shapes)
        earlier = () if self.running.fresh else sealing.SealedArtifact.beside(model)
        template, given = _with_graph(earlier, graph), (heads, card, references, folder)
        card = (template and _export_like(template, *given)) or self._export_with_backbone(*given)
        linear_heads.save(folder, heads)
        fast_engine.link(self.embeddings, folder)
        files.write(files.join(model, _GRAPH), graph.encode())
        return card

    def _export_with_backbone(
        self, heads: Mapping[str, LinearHead], card: ModelCard, references: References, folder: str
    ) -> ModelCard:
        """Builds and traces the backbone, with a dense layer for each output and nothing else."""
        from components.core.models import internals
        from components.core.models.outputs import Outputs
        from components.trainer.image_job import ImageJob

        settings = self.settings
        job = ImageJob(self.examples, settings, self.running, self.workspace)
        job.data = self.data
        with internals.own_seeds(settings.seed):  # As in the Embedder.
            job.built = job.build(settings.unscaled)
        for name, head in heads.items():
            job.built.dense[name].set_weights(head)
        return job.export(job.built, job.with_layout(card), Outputs(card, references), folder)


def _export_like(
    template: str,
    heads: Mapping[str, LinearHead],
    card: ModelCard,
    references: References,
    folder: str,
) -> ModelCard | None:
    """Exports only the heads. It returns None, and leaves nothing, if the template is damaged."""
    layout = ModelCard.load(template).model_dump(include={"architecture", "head_weights"})
    try:
        return weights.save_with_new_heads(
            template, heads, card.model_copy(update=layout), references, folder
        )
    except DamagedVariablesError:
        log.warning("The weights in %s are damaged, so the backbone is exported anew.", template)
        files.remove(folder)
        return None


def _with_graph(artifacts: Iterable[sealing.SealedArtifact], graph: str) -> str | None:
    """Returns an earlier SavedModel that differs from the new one only in its heads' weights."""
    for artifact in artifacts:
        is_same = artifact.has(_GRAPH) and files.read(artifact.path(_GRAPH)) == graph.encode()
        if is_same and sealing.is_intact(artifact.folder):
            return saved_model_in(artifact.folder)
    return None
