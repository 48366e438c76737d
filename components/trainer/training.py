"""The Trainer's work: from transformed examples to a trained and exported model."""

from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from components.core import digests
from components.core.artifacts.card import ModelCard, extra
from components.core.artifacts.summary import CHECKPOINTS, EXPORTED, Sample, TrainingSummary
from components.core.artifacts.transformed import Transformed
from components.core.errors import count
from components.core.features.heads import Head
from components.core.models import record_model
from components.core.models.classifier import Classifier
from components.core.models.outputs import Outputs
from components.core.progress import log
from components.core.recipe.schema import Training
from components.core.recipe.training import Named, Train
from components.core.registry import seen, serving
from components.core.stage.model_folder import saved_model_in
from components.core.storage import files
from components.trainer import class_weights, identity, own_val, warm_start
from components.trainer.base_job import BaseJob
from components.trainer.decisions.evidence import Evidence
from components.trainer.loop import precision, tracking
from components.trainer.loop.devices import Devices, find_devices
from components.trainer.loop.feed import ONE_WORKER, Feed, WorkerShard
from components.trainer.loop.fitting import Loop
from components.trainer.loop.objective import Output
from components.trainer.loop.plan import TrainingPlan

Built = TypeVar("Built", bound=Classifier | record_model.RecordNetwork)


class Answers(NamedTuple):
    """One output's logits and targets for a split, with a row for each item."""

    logits: NDArray[Any]
    targets: NDArray[Any]
    owners: NDArray[Any]  # Each item's example. A record may have many items.


@dataclass
class Job(BaseJob, Generic[Built]):
    """A training with the Keras loop, on any kind of examples."""

    @abstractmethod
    def build(self, settings: Training) -> Built: ...

    @abstractmethod
    def describe(self, data: Transformed, split: str) -> pd.DataFrame:
        """Returns a row for each example of a split, with its `path`, `digest` and `group`."""

    @abstractmethod
    def feed(self, prefetch: bool = True) -> Feed: ...

    @abstractmethod
    def evidence(self, built: Built) -> Evidence:
        """Returns the trained model's outputs for examples that it wasn't trained on."""

    @abstractmethod
    def export(self, built: Built, card: ModelCard, outputs: Outputs, folder: str) -> ModelCard: ...

    @abstractmethod
    def plan(self) -> tuple[TrainingPlan, Feed]:
        """Returns what the loop trains and its data, and tells the user."""

    def fed_model(self, built: Built) -> keras.Model:
        """Returns the model that takes `feed`'s batches."""
        return built.model

    def find_copies(self, built: Built) -> None:
        """Looks for the copies that only the trained network can show."""

    def samples(self) -> list[Sample]:
        return []

    def layout(self) -> object:
        """Returns what else must match for a warm start, beside the weights' shapes."""
        return None

    @cached_property
    def loop_data(self) -> Transformed:
        """The examples that the loop reads. Its val is never the split that the gate judges."""
        if not own_val.is_needed(self.data):
            return self.data
        # That is the parent, or else this very training, whose parent may be gone.
        earlier = self._in_service.folder if self._in_service and self._parent_id else None
        return own_val.divided(self.data, self.describe(self.data, "train"), earlier)

    @cached_property
    def devices(self) -> Devices:
        devices = find_devices(self.running.resources)
        WorkerShard(0, devices.replicas).of(self.settings.train.batch_size)
        return devices

    @cached_property
    def built(self) -> Built:
        with self.devices.strategy.scope():
            return self.build(self.settings.model_copy(update={"train": self._train}))

    @cached_property
    def _train(self) -> Train:
        return precision.resolved(self.settings.train, self.devices.has_gpus)

    @property
    def architecture(self) -> str:
        model, built = self.settings.model, self.built
        shapes = [list(weight.shape) for weight in warm_start.trunk(built.model, built.dense)]
        # Where the last layers aren't ours, their columns can't be matched to classes.
        classes = [(head.name, head.classes) for head in self.heads if head.name not in built.dense]
        named = [model.backbone, model.args, model.normalize]
        if model.is_ready_made and self.data.kind == "images":
            named.append("as trained")  # Earlier releases could pool and normalise in another way.
        if self.data.kind == "images" and self.settings.depths > 1:
            named.append(f"{self.settings.depths} depths")
        return digests.of_values(self.data.kind, named, shapes, classes, self.layout())

    @cached_property
    def _in_service(self) -> serving.Version | None:
        return serving.baseline(self._serving) if self.running.warm_start else None

    @cached_property
    def _parent_id(self) -> str | None:
        if (version := self._in_service) is None:
            return None
        # The model in service is this very training, so its checkpoints are taken up again.
        if (version.card.data, version.card.settings) == (self.data.source, self._settings_digest):
            return version.card.warm_start
        if version.card.architecture != self.architecture:
            log.warning(
                "The architecture is not that of version %d, so this training starts afresh.",
                version.number,
            )
            return None
        return version.card.id

    @property
    def _serving(self) -> str:
        return files.join(self.workspace, serving.FOLDER)

    @cached_property
    def parent(self) -> serving.Version | None:
        """The version that a warm start begins from."""
        versions = serving.not_withdrawn(self._serving) if self._parent_id else ()
        return next((v for v in versions if v.card.id == self._parent_id and v.is_intact), None)

    @property
    def ancestors(self) -> list[str]:
        return [self.parent.folder] if self.parent else []

    @property
    def checkpoints(self) -> str:
        """The checkpoints' folder, named by the data and the settings that affect the model."""
        settings = self.settings.model_copy(update={"train": self.settings.train.for_checkpoints})
        key = digests.of_values(
            identity.CODE_VERSION,
            self.data.digest,
            [head.classes for head in self.heads],
            identity.of_settings(settings, self.data, self.running.code_folder),
            self._parent_id,
        )
        return files.join(self.workspace, CHECKPOINTS, key[:16])

    def base_plan(self) -> TrainingPlan:
        """Returns the plan that trains all of `fed_model`."""
        first, *others = self.heads
        monitor = "loss"
        if not others and first.task == "classification":
            monitor = class_weights.accuracy_metric(first, self.data)
        return TrainingPlan(
            model=self.fed_model(self.built),
            whole_model=self.built.model,
            outputs={head.key: self._output(head) for head in self.heads},
            train=self._train,
            epochs=self.settings.epochs(self.data.kind),
            checkpoints=self.checkpoints,
            running=self.running,
            monitor=monitor,
            description=self.settings.model_dump(mode="json"),
        )

    def _output(self, head: Head) -> Output:
        given = self.settings.all_outputs[head.name]
        metrics = given.metrics
        if head.task == "classification":
            metrics = (Named(name="accuracy"), Named(name="balanced_accuracy"), *metrics)
        weights = self.class_weights[head.name]
        return Output(given.loss_function, given.weight, metrics, weights, head.width)

    def train(self) -> Loop:
        """Trains, on every worker. The best weights end in `built.model`."""
        if self.parent:
            log.info("Starting from the weights of version %d.", self.parent.number)
            with self.devices.strategy.scope():
                built = self.built
                warm_start.take_weights(built.model, built.dense, self.heads, self.parent.folder)
        files.remove(files.join(self.checkpoints, EXPORTED))
        loop = Loop(*self.plan(), self.devices)
        self._say_what_is_left_out()
        loop.run()
        return loop

    def _say_what_is_left_out(self) -> None:
        if own_val.is_needed(self.data):
            log.info(
                "There is no test split, so only the gate sees val. The loop validates on %s that "
                "it sets aside from train.",
                count(self.loop_data.examples.get("val", 0), "example"),
            )
        root = files.join(self.workspace, CHECKPOINTS)
        for name in () if files.names(self.checkpoints) else files.names(root):
            if (held := files.names(files.join(root, name))) and EXPORTED not in held:
                log.info(
                    "Passing over the unfinished training in %s, which is of other data, other "
                    "settings or an earlier release. This one starts anew.",
                    files.join(root, name),
                )

    def answers(self, built: Built) -> dict[str, Answers]:
        """Returns a trained model's answers for the loop's val, by output."""
        model, val, parts = self.fed_model(built), self.feed().val, defaultdict(list)
        predict = tf.function(lambda inputs: model(inputs, training=False), reduce_retracing=True)
        for step, (inputs, targets, weights) in enumerate(val(ONE_WORKER) if val else ()):
            logits, size = predict(inputs), len(weights)
            for head in self.heads:
                pair = [values[head.key] if head.key else values for values in (logits, targets)]
                owners = pair[1].value_rowids().numpy() if head.per_item else np.arange(size)
                rows = (np.asarray(v.flat_values if head.per_item else v, np.float32) for v in pair)
                columns = *(own.reshape(len(owners), -1) for own in rows), step * size + owners
                is_real = weights.numpy()[owners] > 0
                parts[head.name].append([column[is_real] for column in columns])
        return {
            name: Answers(*map(np.concatenate, zip(*batches, strict=True)))
            for name, batches in parts.items()
        }

    def run(self, model: str, model_run: str) -> ModelCard:
        return self.publish(self.train(), saved_model_in(model), model_run)

    def publish(self, loop: Loop, saved_model: str, model_run: str) -> ModelCard:
        state = loop.state
        tracking.write_csv(model_run, state.history)
        TrainingSummary(
            history=state.history,
            monitor=loop.monitor.name,
            best_epoch=state.best_epoch,
            stopped_early=state.stopped,
            start=state.start,
            checkpoints=self.checkpoints.rpartition("/")[2],
            warm_start=self.parent.number if self.parent else None,
            samples=self.samples(),
        ).save(model_run)
        built = self.in_float32()
        self.find_copies(built)
        card, evidence = self.with_decisions(self.card(), lambda: self.evidence(built))
        if card.decisions and card.decisions.fitted_on and own_val.is_needed(self.data):
            card.decisions.fitted_on = ["a part of train that was set aside"]
        outputs = Outputs(card, evidence.references)
        card = self.export(built, self.with_layout(card), outputs, saved_model)
        self.record_origin(saved_model, evidence)
        if own_val.is_needed(self.data) and "val" in self.loop_data.shards:
            aside = seen.hashes(self.describe(self.loop_data, "val").digest)
            seen.save_trained_on(extra(saved_model), aside, seen.SET_ASIDE)
        files.write(files.join(self.checkpoints, EXPORTED), b"")
        return card

    def card(self) -> ModelCard:
        return super().card().model_copy(update={"warm_start": self._parent_id})

    def with_layout(self, card: ModelCard) -> ModelCard:
        places = warm_start.places(self.built.model, self.built.dense)
        return card.model_copy(update={"architecture": self.architecture, "head_weights": places})

    def in_float32(self) -> Built:
        """Returns the trained model in float32 on one device, which any CPU can serve."""
        if self._train.precision == "float32" and self.devices.replicas == 1:
            return self.built
        train = self.settings.train.model_copy(update={"precision": "float32"})
        built = self.build(self.settings.model_copy(update={"train": train}))
        built.model.set_weights(self.built.model.get_weights())
        return built
