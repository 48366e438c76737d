"""The Trainer's work on images whose embeddings the Embedder has stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tfx.utils import path_utils

from components.core import digests
from components.core.artifacts import gallery, linear_heads
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import Embeddings, Vectors
from components.core.artifacts.linear_heads import LinearHead
from components.core.artifacts.summary import EXPORTED, TrainingSummary
from components.core.artifacts.transformed import Transformed
from components.core.errors import some
from components.core.models import classifier, internals, saved_model
from components.core.models.outputs import Outputs, fitted_arrays
from components.core.progress import log
from components.core.stage import sealing
from components.core.storage import files
from components.trainer import feeds, identity, learning_curves
from components.trainer.decisions.evidence import Evidence
from components.trainer.decisions.images import ImageEvidence
from components.trainer.head_fitting import HeadInTheLoop, StoredEmbeddings
from components.trainer.head_solving import SAMPLE, HeadSolver
from components.trainer.image_job import ImageJob
from components.trainer.loop.fitting import Loop

# In a Model artifact: the digest of all that its graph depends on.
_GRAPH = "graph.txt"
_GRAPH_VERSION = 2  # Raise it when the signatures change.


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
    def _parent_id(self) -> str | None:
        return None  # A linear head has one best solution, so a warm start can't improve it.

    @cached_property
    def solver(self) -> HeadSolver:
        stored = StoredEmbeddings(self.embeddings)
        groups = stored.index["train"].group
        return HeadSolver(self.source, self.heads, self.class_weights, stored.vectors, groups)

    def fitted_heads(self) -> tuple[dict[str, LinearHead], Loop | None]:
        """Returns each output's head, and the loop if they couldn't be solved."""
        self.devices  # noqa: B018  (It sets TensorFlow up, which has to come first.)
        fitting = HeadInTheLoop(self.solver, StoredEmbeddings(self.embeddings))
        reasons = self.settings.loop_only_keys
        if not reasons and fitting.is_too_large_to_solve:
            reasons = ["the embeddings' size"]
        if reasons:
            log.info("Training the head in the Keras loop, because of %s.", some(reasons))
            return self._in_the_loop(fitting)
        penalties = ", ".join(f"{penalty:g}" for penalty in self.solver.penalties.values())
        chosen = "" if self.settings.model.regularization else ", chosen by cross-validation"
        heads = self.solver.solved()
        log.info("Solved the head, with an L2 penalty of %s%s.", penalties, chosen)
        return heads, None

    def run(self, model: str, model_run: str) -> ModelCard:
        heads, loop = self.fitted_heads()
        summary = self.summary(loop, model_run) if loop else TrainingSummary()
        summary.regularization, summary.samples = self.solver.penalties, self.samples()
        summary.learning_curves = learning_curves.of(self.solver)
        summary.save(model_run)
        card, evidence = self.with_decisions(
            self.card(), lambda: self._evidence(heads, is_solved=not loop)
        )
        card = self._export(heads, card, evidence.references, model)
        self.record_origin(path_utils.serving_model_dir(model), evidence)
        if loop:
            files.write(files.join(self.checkpoints, EXPORTED), b"")
        return card

    def _in_the_loop(self, fitting: HeadInTheLoop) -> tuple[dict[str, LinearHead], Loop]:
        with self.devices.strategy.scope(), classifier.seeded_policy(self.settings.seed, "float32"):
            model, layers = fitting.keras_head()
        plan = self.base_plan(model)
        train = plan.train.model_copy(update={"precision": "float32"})
        checkpoints = files.join(self.checkpoints, "embeddings")
        files.remove(files.join(self.checkpoints, EXPORTED))
        plan = replace(plan, train=train, checkpoints=checkpoints, is_brief=True)
        loop = Loop(plan, feeds.of_rows(self.source, fitting.rows_of), self.devices)
        loop.run()
        unscaled = self.solver.unscaled
        return {h.name: unscaled(h, *layers[h.name].get_weights()) for h in self.heads}, loop

    def _evidence(self, heads: Mapping[str, LinearHead], is_solved: bool) -> Evidence:
        sources = ImageEvidence(self.source, self.heads, self.solver.embed, gallery.MOST_EXAMPLES)
        # With more examples than the sample, val has enough of its own.
        is_worth_it = is_solved and len(self.solver.groups) <= SAMPLE
        return sources.gather(
            lambda vectors: {name: vectors @ h.kernel + h.bias for name, h in heads.items()},
            self.solver.out_of_fold_logits() if is_worth_it else None,
        )

    def _export(
        self,
        heads: Mapping[str, LinearHead],
        card: ModelCard,
        references: Vectors | None,
        model: str,
    ) -> ModelCard:
        folder = path_utils.serving_model_dir(model)
        card = card.model_copy(update={"embeddings": self._stored.backbone})
        facts = card.model_dump(mode="json", exclude={"data", "examples", "settings", "decisions"})
        shapes = [array.shape for array in fitted_arrays(card, references)]
        graph = digests.of_values(identity.CODE_VERSION, _GRAPH_VERSION, facts, shapes)
        earlier = () if self.running.fresh else sealing.Previous.beside(model)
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
        changes = {
            "model": settings.model.model_copy(update={"dropout": 0.0}),
            "train": settings.train.model_copy(update={"precision": "float32"}),
            "outputs": {
                n: o.model_copy(update={"scale": False}) for n, o in settings.outputs.items()
            },
        }
        with internals.own_seeds(settings.seed):  # As in the Embedder.
            return self.build(settings.model_copy(update=changes))


def _with_graph(artifacts: Iterable[sealing.Previous], graph: str) -> str | None:
    """Returns an earlier SavedModel that differs from the new one only in its heads' weights."""
    for artifact in artifacts:
        is_same = artifact.has(_GRAPH) and files.read(artifact.path(_GRAPH)) == graph.encode()
        if is_same and sealing.is_intact(artifact.folder):
            return str(path_utils.serving_model_dir(artifact.folder))
    return None
