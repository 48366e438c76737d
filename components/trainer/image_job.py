"""The Trainer's work on images.

A fine-tuning with `model.solved_start` has these steps:

- The head is solved on the frozen backbone, and made fit to be trained (solved_start.py).
- The backbone is trained. A head on several depths learns slowly, as it has thousands of inputs.
- For a convolutional network, the last epoch ends by solving the head again.

The frozen model is a candidate too. An epoch is chosen only if it is at least as accurate on val
and has a lower Brier score, which on a small val is steadier than accuracy. Failing that, the last
epoch is chosen if it is more accurate. With several outputs, tags or numbers, the loss decides.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import keras
import numpy as np

from components.core import progress
from components.core.artifacts import transformed
from components.core.artifacts.card import ModelCard
from components.core.artifacts.embeddings import FeatureGroup, Vectors, own_width
from components.core.artifacts.summary import Sample
from components.core.artifacts.transformed import Transformed
from components.core.errors import count
from components.core.images.geometry import Box, whole
from components.core.inference import embedding
from components.core.inference.preprocessing import Preprocessing
from components.core.models import (
    blocks,
    classifier,
    image_signatures,
    internals,
    patches,
    saved_model,
    transformers,
)
from components.core.models.classifier import Classifier, FrozenBackboneModel
from components.core.models.heads import label_spans
from components.core.models.outputs import Outputs
from components.core.progress import aligned, log
from components.core.recipe.schema import Training
from components.core.recipe.training import Named, Train
from components.core.stage.memory import free_memory
from components.core.storage import files
from components.trainer import copies, fast_engine, feeds
from components.trainer.base_job import BaseImageJob
from components.trainer.decisions import images
from components.trainer.decisions.evidence import Evidence
from components.trainer.head_solving import SAMPLE, HeadSolver
from components.trainer.input import preview
from components.trainer.input.batches import ImageInput
from components.trainer.loop.feed import Feed
from components.trainer.loop.plan import TrainingPlan
from components.trainer.solved_start import SolvedStart
from components.trainer.training import Job

_HEAD = "head"
# On a small val, accuracy jumps by chance. The loss rises when a model only grows too sure.
# The exported model is calibrated, so an epoch is scored at the temperature that suits it.
_STEADY = Named(name="brier", args={"temperatures": [2 ** (n / 3) for n in range(-9, 7)]})
# Adam moves every weight by about the rate. Over thousands of features that aren't centred, one
# step at the full rate would move a logit by more than its spread.
_WIDE_HEAD_RATE = 0.01
_FEW = (1, 2, 3)  # Of a transformer's blocks.
_STATISTICS_SAMPLE = 64  # Images, from which each batch normalisation's statistics are taken.
_CHECK_SAMPLE = 8  # Images on which int8 is compared with float32.
_GALLERY = 2048  # So many training examples go through the trained network once more.


@dataclass
class ImageJob(BaseImageJob, Job[Classifier]):
    """A training of a network on images, with the Keras loop."""

    @cached_property
    def groups(self) -> list[FeatureGroup]:
        """What an embedding consists of."""
        return self.built.groups

    @cached_property
    def source(self) -> ImageInput:
        return ImageInput(self.examples, self.loop_data, self.settings, self.running.resources)

    def embedder(
        self,
        built: Classifier,
        purpose: str,
        data: Transformed | None = None,
        width: int | None = None,
    ) -> images.Embed:
        """Returns a function that embeds examples of `data`, by default of the loop's.

        With `width`, it keeps only so many of an embedding's numbers.
        """
        features = keras.Model(built.features.input, built.features.output[:, :width])
        return self._through(embedding.in_tensorflow(features), purpose, data)

    def _through(
        self, network: embedding.Network, purpose: str, data: Transformed | None = None
    ) -> images.Embed:
        def jpegs(split: str, numbers: set[int]) -> Iterator[tuple[bytes, Box]]:
            records = (data or self.loop_data).read_records(self.examples, split)
            stored = enumerate(islice(records, max(numbers) + 1))
            wanted = (record[transformed.IMAGE][0] for n, record in stored if n in numbers)
            with progress.track(f"{purpose} on {split}", len(numbers)) as advance:
                for done, jpeg in enumerate(wanted, 1):
                    yield jpeg, whole("")
                    advance(done)

        preprocess = Preprocessing(self.data.model_card(self.settings.image))
        return lambda split, rows: embedding.embed(jpegs(split, set(rows)), preprocess, network)

    def build(self, settings: Training) -> Classifier:
        return classifier.build(settings, self.data, self.running.code_folder)

    def feed(self, prefetch: bool = True) -> Feed:
        return feeds.of_images(self.source, prefetch)

    def plan(self) -> tuple[TrainingPlan, Feed]:
        built, chosen = self.built, self.settings.model
        plan = replace(self.base_plan(), backbone=built.backbone, head_epochs=chosen.head_epochs)
        for line in _layer_table(built.model):
            log.info("%s", line)
        part = f"the last {count(chosen.train_blocks, 'block')} of " if chosen.train_blocks else ""
        part = "the head of " if chosen.frozen else part
        mixed = f", in {plan.train.precision}" * (plan.train.precision != "float32")
        log.info("Training %s%s on %s%s.", part, chosen.backbone, self.devices.name, mixed)
        if self._keeps_features():
            checkpoints = files.join(self.checkpoints, _HEAD)
            plan = replace(plan, model=built.head, checkpoints=checkpoints, is_brief=True)
            return plan, feeds.of_features(self.source, self.embedder(built, "Computing features"))
        if not chosen.frozen:
            return self._fine_tuning(plan), self.feed()
        with self.devices.strategy.scope():
            plan = replace(plan, model=FrozenBackboneModel(built))
        return plan, self.feed()

    def _fine_tuning(self, plan: TrainingPlan) -> TrainingPlan:
        if plan.train.layer_decay < 1:
            factors = blocks.rate_factors(self.built.backbone, plan.train.layer_decay)
            plan = replace(plan, rate_factors=factors)
        if self.settings.model.is_pretrained and self.settings.model.solved_start:
            if not all(group.is_own for group in self.groups):
                slow = dict.fromkeys(map(id, self.built.head.weights), _WIDE_HEAD_RATE)
                plan = replace(plan, rate_factors={**plan.rate_factors, **slow})
            plan = replace(plan, start=self._solved_start(), solves_again=self._solves_again())
        if plan.start and "val" in self.loop_data.shards and plan.monitor != "loss":
            [(key, output)] = plan.outputs.items()
            output = replace(output, metrics=(*output.metrics, _STEADY))
            plan = replace(
                plan, outputs={key: output}, monitor=_STEADY.name, safeguard=plan.monitor
            )
        return self._with_safe_rate(plan)

    def _solves_again(self) -> bool:
        """Says whether the head is also solved after the last epoch.

        That gains nothing with a transformer, for most of an epoch's time. And the solver would
        forget the examples beyond its sample, and a loss of the user's own.
        """
        has_own_loss = any(key.endswith(".loss") for key in self.settings.loop_only_keys)
        is_large = self.loop_data.examples["train"] > SAMPLE
        return not (blocks.attention_layers(self.built.backbone) or has_own_loss or is_large)

    def _solved_start(self) -> SolvedStart:
        embed = self.embedder(self.built, "Solving the head")
        shuffled = self.describe(self.loop_data, "train").sample(frac=1, random_state=0)

        def solver() -> HeadSolver:
            rows = shuffled.iloc[:SAMPLE].sort_index()
            vectors = embed("train", rows.index.to_numpy())
            return self.solver_for(rows.reset_index(drop=True), vectors.__getitem__, self.groups)

        def some_images() -> Vectors:
            read = self._through(lambda pixels: pixels, "Measuring the batch statistics")
            return read("train", shuffled.index[:_STATISTICS_SAMPLE].to_numpy())

        spans = label_spans(self.settings, self.data, by_default=True)
        return SolvedStart(self.built, solver, some_images, spans, self.devices)

    def _with_safe_rate(self, plan: TrainingPlan) -> TrainingPlan:
        """Lowers the default learning rate, which would wreck a pretrained transformer."""
        train, rate = plan.train, plan.train.transformer_learning_rate
        is_transformer = transformers.is_pretrained_transformer(
            self.settings.model, self.built.backbone
        )
        if not is_transformer or train.learning_rate != Train().learning_rate:
            return plan
        if rate == Train().transformer_learning_rate and self.settings.model.train_blocks in _FEW:
            rate *= 3  # A few blocks can undo less of the pretraining, and have further to go.
        log.info("The learning rate is %g. See train.transformer_learning_rate.", rate)
        lowered = train.model_copy(update={"learning_rate": rate})
        return replace(plan, train=lowered, head_learning_rate=train.learning_rate)

    def _keeps_features(self) -> bool:
        """Says whether features are computed once. A resumed training keeps its choice."""
        if not self.settings.has_fixed_features:
            return False
        begun = files.names(self.checkpoints)
        size = 4 * sum(self.data.examples.values()) * self.built.features.output_shape[-1]
        fits = _HEAD in begun if begun else size < free_memory() / 3
        return not self.devices.any_worker(not fits)[0]

    def run(self, model: str, model_run: str) -> ModelCard:
        self.say_what_it_sees()
        return super().run(model, model_run)

    def samples(self) -> list[Sample]:
        return preview.samples(self.source)

    def evidence(self, built: Classifier) -> Evidence:
        def logits_of(vectors: Vectors) -> dict[str, Vectors]:
            return {name: np.asarray(layer(vectors)) for name, layer in built.dense.items()}

        embed = self.embedder(built, "Fitting the decisions")
        return self.evidence_from(self.loop_data, embed, _GALLERY, self.groups).gather(logits_of)

    def find_copies(self, built: Classifier) -> None:
        embed = self.embedder(built, "Looking for copies", self.data, own_width(self.groups))
        self.cropped_copies = copies.find(self.examples, self.data, embed)

    def export(
        self, built: Classifier, card: ModelCard, outputs: Outputs, folder: str
    ) -> ModelCard:
        signatures = image_signatures.signatures(built, card, outputs)
        card = saved_model.save(built.model, card, signatures, outputs, folder)
        network = built.model
        if card.patch_score:  # `cropline export` needs the patches too.
            network = keras.Model(network.input, [network.output, patches.of(built.grids)])
        saved_model.save_layers(network, folder)
        if not card.embeddings:  # Such a model shares the Embedder's.
            # What a GPU has trained stays float32, so that it gives the same answers on a CPU.
            is_exact = self.devices.has_gpus or self.settings.model.embeddings == "float32"
            fast_engine.add(folder, built, not (is_exact or card.passing), self._some_views)
        return card

    def _some_views(self) -> Vectors:
        read = self._through(lambda pixels: pixels, "Checking int8", self.data)
        return read("train", np.arange(min(_CHECK_SAMPLE, self.data.examples["train"])))


def _layer_table(model: keras.Model) -> list[str]:
    rows = [("layer", "output", "weights", "")]
    for layer in model.layers:
        shape = " x ".join(map(str, internals.last_output_shape(layer)[1:]))
        frozen = "frozen" if layer.weights and not layer.trainable else ""
        rows.append((layer.name, shape, f"{layer.count_params():,}", frozen))
    return aligned(rows, right=[2])
