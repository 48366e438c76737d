"""The Trainer's work: from transformed examples to a trained and exported classifier."""

from dataclasses import dataclass
from functools import cached_property

import keras

from components import digests, files
from components.errors import InputError, nearest
from components.files import text
from components.progress import log
from components.recipe.schema import Running, Training
from components.recipe.training import Named
from components.trainer import feeds, user_code
from components.trainer.export.card import ModelCard
from components.trainer.export.saved_model import export
from components.trainer.input import preview
from components.trainer.input.batches import ImageInput
from components.trainer.loop import devices as finding
from components.trainer.loop import tracking
from components.trainer.loop.feed import Share
from components.trainer.loop.fitting import Course, Loop
from components.trainer.loop.objective import Output
from components.trainer.models import classifier
from components.trainer.summary import TrainingSummary
from components.transform.transformed import Transformed
from components.validator.balance import is_skewed

# Raise it when the same data and settings give another model, or checkpoints change their form.
CODE_VERSION = 1
_HEAD = "head"


@dataclass
class Job:
    examples: str  # Transform's artifact.
    settings: Training
    running: Running
    workspace: str

    @cached_property
    def source(self) -> ImageInput:
        return ImageInput(
            self.examples, Transformed.load(self.examples), self.settings, self.running.resources
        )

    @property
    def checkpoints(self) -> str:
        """The folder of this data and of the settings that shape the model."""
        settings = self.settings.model_copy(update={"train": self.settings.train.shaping})
        shaping = settings.model_dump(mode="json")
        code = user_code.digest(settings, self.running.code_folder)
        key = digests.of_values(
            CODE_VERSION, self.source.data.digest, self.source.data.classes, shaping, code
        )
        return files.join(self.workspace, "checkpoints", key[:16])

    @cached_property
    def devices(self) -> finding.Devices:
        found = finding.find(self.running.resources)
        Share(0, found.replicas).of(self.settings.train.batch_size)
        return found

    @cached_property
    def built(self) -> classifier.Classifier:
        with self.devices.strategy.scope():
            return classifier.build(self.settings, self.source.data, self.running.code_folder)

    def course(self, head_only: bool = False) -> Course:
        settings, built = self.settings, self.built
        skewed = is_skewed(self.source.data.class_counts["train"].values())
        metrics = (Named(name="accuracy"), Named(name="balanced_accuracy"), *settings.train.metrics)
        return Course(
            model=built.head if head_only else built.model,
            outputs={"": Output(settings.train.loss, 1.0, metrics, self._class_weights(skewed))},
            train=settings.train,
            epochs=settings.epochs,
            checkpoints=files.join(self.checkpoints, _HEAD) if head_only else self.checkpoints,
            running=self.running,
            monitor="balanced_accuracy" if skewed else "accuracy",
            backbone=built.backbone,
            head_epochs=settings.model.head_epochs,
            whole_model=built.model if head_only else None,
            description=settings.model_dump(mode="json"),
        )

    def _class_weights(self, skewed: bool) -> list[float] | None:
        wanted, classes = self.settings.train.class_weights, self.source.data.classes
        if isinstance(wanted, dict):
            given = {text.name(name): weight for name, weight in wanted.items()}
            for name in given.keys() - set(classes):
                raise InputError(
                    f"train.class_weights has no class {name}. {nearest(name, classes)}"
                )
            return [given.get(name, 1.0) for name in classes]
        if wanted == "none" or (wanted == "auto" and not skewed):
            return None
        counts = self.source.data.class_counts["train"]
        mean = sum(counts.values()) / len(counts)
        return [mean / counts[name] if name in counts else 1.0 for name in classes]

    def _keeps_features(self) -> bool:
        """Decided by the free memory at the first start, and by the checkpoints from then on."""
        if not self.settings.has_fixed_features:
            return False
        begun = files.names(self.checkpoints)
        fits = _HEAD in begun if begun else feeds.features_fit(self.source, self.built.features)
        return not self.devices.anyone(not fits)[0]

    def train(self) -> Loop:
        """Every worker calls it. The best weights end in `built.model`."""
        built = self.built
        head_only = self._keeps_features()
        feed = (
            feeds.of_features(self.source, built.features)
            if head_only
            else feeds.of_images(self.source)
        )
        loop = Loop(self.course(head_only), feed, self.devices)
        log.info("%s", _layer_table(built.model))
        part = "the head of " if self.settings.model.frozen else ""
        log.info("Training %s%s on %s.", part, self.settings.model.backbone, self.devices.name)
        loop.run()
        return loop

    def publish(self, loop: Loop, saved_model: str, model_run: str) -> ModelCard:
        state = loop.state
        tracking.write_csv(model_run, state.history)
        TrainingSummary(
            history=state.history,
            monitor=loop.monitor.name,
            best_epoch=state.best_epoch,
            stopped_early=state.stopped,
            samples=preview.samples(self.source),
        ).save(model_run)
        return export(self._plain_model(), self.settings.image, self.source.data, saved_model)

    def _plain_model(self) -> keras.Model:
        """The trained weights in float32 on one device, which is what every CPU can serve."""
        if self.settings.train.precision == "float32" and self.devices.replicas == 1:
            return self.built.model
        train = self.settings.train.model_copy(update={"precision": "float32"})
        settings = self.settings.model_copy(update={"train": train})
        model = classifier.build(settings, self.source.data, self.running.code_folder).model
        model.set_weights(self.built.model.get_weights())
        return model


def _layer_table(model: keras.Model) -> str:
    rows = [("layer", "output", "weights", "")]
    for layer in model.layers:
        # The newest call: a nested model's own `output` may have no fixed size.
        shape = " x ".join(map(str, layer._inbound_nodes[-1].output_tensors[0].shape[1:]))
        frozen = "frozen" if layer.weights and not layer.trainable else ""
        rows.append((layer.name, shape, f"{layer.count_params():,}", frozen))
    name, output, weights, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        f"{a:{name}}  {b:{output}}  {c:>{weights}}  {d}".rstrip() for a, b, c, d in rows
    )
