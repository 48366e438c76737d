"""The Trainer's work on images."""

from dataclasses import replace
from functools import cached_property

import keras

from components.core.artifacts.card import ModelCard
from components.core.artifacts.summary import Sample
from components.core.models import classifier, image_signatures, internals, saved_model
from components.core.models.classifier import Classifier
from components.core.progress import aligned, log
from components.core.recipe.schema import Training
from components.core.storage import files
from components.trainer import feeds
from components.trainer.input import preview
from components.trainer.input.batches import ImageInput
from components.trainer.loop.feed import Feed
from components.trainer.loop.fitting import TrainingPlan
from components.trainer.training import Job

_HEAD = "head"


class ImageJob(Job[Classifier]):
    @cached_property
    def source(self) -> ImageInput:
        return ImageInput(self.examples, self.data, self.settings, self.running.resources)

    def build(self, settings: Training) -> Classifier:
        return classifier.build(settings, self.data, self.running.code_folder)

    def feed(self, prefetch: bool = True) -> Feed:
        return feeds.of_images(self.source, prefetch)

    def plan(self) -> tuple[TrainingPlan, Feed]:
        built, chosen = self.built, self.settings.model
        plan = replace(self.base_plan(), backbone=built.backbone, head_epochs=chosen.head_epochs)
        log.info("%s", _layer_table(built.model))
        part = "the head of " if chosen.frozen else ""
        log.info("Training %s%s on %s.", part, chosen.backbone, self.devices.name)
        if not self._keeps_features():
            return plan, self.feed()
        checkpoints = files.join(self.checkpoints, _HEAD)
        plan = replace(plan, model=built.head, whole_model=built.model, checkpoints=checkpoints)
        return plan, feeds.of_features(self.source, built.features)

    def _keeps_features(self) -> bool:
        """Says whether features are computed once. A resumed training keeps its choice."""
        if not self.settings.has_fixed_features:
            return False
        begun = files.names(self.checkpoints)
        fits = _HEAD in begun if begun else feeds.features_fit(self.source, self.built.features)
        return not self.devices.any_worker(not fits)[0]

    def samples(self) -> list[Sample]:
        return preview.samples(self.source)

    def export(self, built: Classifier, card: ModelCard, folder: str) -> ModelCard:
        facts = self.data.model_dump(include={"class_names", "short_side", "cuts_boxes"})
        card = card.model_copy(update={"image": self.settings.image, **facts})
        signatures = image_signatures.signatures(built.model, card)
        card = saved_model.save(built.model, card, signatures, folder)
        saved_model.save_layers(built.model, folder)
        return card


def _layer_table(model: keras.Model) -> str:
    rows = [("layer", "output", "weights", "")]
    for layer in model.layers:
        shape = " x ".join(map(str, internals.last_output_shape(layer)[1:]))
        frozen = "frozen" if layer.weights and not layer.trainable else ""
        rows.append((layer.name, shape, f"{layer.count_params():,}", frozen))
    return "\n".join(aligned(rows, right=[2]))
