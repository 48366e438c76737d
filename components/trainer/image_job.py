"""The Trainer's work on images."""

from dataclasses import replace
from functools import cached_property

import keras

from components import files
from components.progress import aligned, log
from components.recipe.schema import Training
from components.trainer import feeds
from components.trainer.export import image_signatures, saved_model
from components.trainer.export.card import ModelCard
from components.trainer.input import preview
from components.trainer.input.batches import ImageInput
from components.trainer.loop.feed import Feed
from components.trainer.loop.fitting import Course
from components.trainer.models import classifier
from components.trainer.models.classifier import Classifier
from components.trainer.summary import Sample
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

    def plan(self) -> tuple[Course, Feed]:
        built, chosen = self.built, self.settings.model
        course = replace(self.course(), backbone=built.backbone, head_epochs=chosen.head_epochs)
        log.info("%s", _layer_table(built.model))
        part = "the head of " if chosen.frozen else ""
        log.info("Training %s%s on %s.", part, chosen.backbone, self.devices.name)
        if not self._keeps_features():
            return course, self.feed()
        checkpoints = files.join(self.checkpoints, _HEAD)
        course = replace(course, model=built.head, whole_model=built.model, checkpoints=checkpoints)
        return course, feeds.of_features(self.source, built.features)

    def _keeps_features(self) -> bool:
        """Decided by the free memory at the first start, and by the checkpoints from then on."""
        if not self.settings.has_fixed_features:
            return False
        begun = files.names(self.checkpoints)
        fits = _HEAD in begun if begun else feeds.features_fit(self.source, self.built.features)
        return not self.devices.anyone(not fits)[0]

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
        # The newest call: a nested model's own `output` may have no fixed size.
        shape = " x ".join(map(str, layer._inbound_nodes[-1].output_tensors[0].shape[1:]))
        frozen = "frozen" if layer.weights and not layer.trainable else ""
        rows.append((layer.name, shape, f"{layer.count_params():,}", frozen))
    return "\n".join(aligned(rows, right=[2]))
